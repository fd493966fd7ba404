"""What a log's actions follow from: its observations, its earlier rows, or neither."""

import numpy as np
import torch
from torch import Tensor, nn

ENOUGH = 0.15  # the least unexplained share from which a policy may depart from the log
EARLIER_ROWS = 3  # a PID controller needs two
# Of what the observations leave unexplained, the least that the earlier rows must leave too:
LEFT_BY_JUMPS = 0.04  # where that comes in jumps. A signal that is held for 20 steps leaves 0.1
LEFT_TO_CLONE = 0.1  # otherwise, to copy the log. A person's smooth motions leave more
LEFT_TO_IMPROVE = 0.5  # or to depart from it
NEGLIGIBLE = 0.01  # a share that the observations leave, and that may be the fit's own error
LEAST_HELD_OUT = 10  # on fewer rows, a fit can be right by chance
MAX_ROWS = 50_000
UPDATES = 2000


def standardised(values: Tensor) -> Tensor:
    std, mean = torch.std_mean(values, 0, correction=0)
    return (values - mean) / std.where(std > 0, 1)


def network_errors(inputs: Tensor, targets: Tensor, held_out: int) -> Tensor:
    """A small network's squared errors on the first rows, after it has learnt from the others."""
    updates = min(UPDATES, len(inputs))
    net = nn.Sequential(nn.Linear(inputs.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
    net.append(nn.Linear(64, targets.shape[1]))
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, updates + 10)
    errors = targets[:held_out].square()
    for step in range(1, updates + 1):
        batch = torch.randint(held_out, len(inputs), (256,))
        optimizer.zero_grad()
        (net(inputs[batch]) - targets[batch]).square().mean().backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0 or step == updates:  # the least error counts, as a small log is soon overfitted
            new = (net(inputs[:held_out]) - targets[:held_out]).detach().square()
            errors = new.where(new.mean(0) < errors.mean(0), errors)
    return errors


@torch.random.fork_rng(devices=[])
def prediction_errors(inputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Those of a linear fit with a network on top, on new rows. They are squared, and shares of each action's variance.

    The rows must be in random order.
    """
    held_out = max(LEAST_HELD_OUT, len(inputs) // 5)
    if len(inputs) <= held_out:
        return np.ones(actions.shape)
    torch.default_generator.manual_seed(0)
    features = standardised(torch.tensor(inputs, dtype=torch.float64).flatten(1))
    targets = standardised(torch.tensor(actions, dtype=torch.float64))
    linear = torch.cat([features, torch.ones(len(features), 1)], 1)
    weights = torch.linalg.lstsq(linear[held_out:], targets[held_out:], driver="gelsd").solution
    rest = targets - linear @ weights
    size = rest.square().mean(0).sqrt().clamp(min=1e-12)
    errors = size**2 * network_errors(features.float(), (rest / size).float(), held_out)
    return (errors / targets[:held_out].var(0, correction=0)).nan_to_num(1, 1).numpy()


def some_of(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:MAX_ROWS]


def unexplained_shares(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The share of each action's variance that the observations do not predict.

    It is NaN for an action that never changes, as a policy's range holds no other value for it.
    """
    rows = some_of(np.arange(len(actions)))
    shares = prediction_errors(observations[rows], actions[rows]).mean(0).clip(max=1)
    return np.where(np.ptp(actions, axis=0) > 0, shares, np.nan)


def rows_with_a_past(actions: np.ndarray, episode_ends: np.ndarray) -> np.ndarray:
    """Those that have enough earlier rows in their episode, with no action at a limit, which would hide an integral."""
    at_limit = ((actions == actions.min(0)) != (actions == actions.max(0))).any(1)
    usable = ~at_limit
    for back in range(1, EARLIER_ROWS + 1):
        usable[:back] = False
        usable[back:] &= (~at_limit & (episode_ends == 0))[:-back]
    return np.flatnonzero(usable)


def from_memory(observations: np.ndarray, actions: np.ndarray, episode_ends: np.ndarray, to_clone: bool) -> np.ndarray:
    """Whether each action follows from earlier rows, in a way that its own observation does not show."""
    rows = some_of(rows_with_a_past(actions, episode_ends))
    if len(rows) < 100 or observations.ndim > 2:  # a shuffled file has no earlier rows
        return np.zeros(actions.shape[1], bool)
    earlier = [column[rows - back] for back in range(1, EARLIER_ROWS + 1) for column in (observations, actions)]
    errors = prediction_errors(np.hstack([observations[rows], *earlier]), actions[rows])
    left = errors.mean(0)
    in_jumps = np.median(errors, 0) < 0.2 * left  # for normal errors it is 0.45
    least = np.where(in_jumps, LEFT_BY_JUMPS, LEFT_TO_CLONE if to_clone else LEFT_TO_IMPROVE)
    unexplained = prediction_errors(observations[rows], actions[rows]).mean(0)
    return (unexplained > NEGLIGIBLE) & (left < least * unexplained)
