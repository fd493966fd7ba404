"""Whether a log shows what other actions than its controller's would do."""

import numpy as np
import torch
from torch import nn

ENOUGH = 0.15  # the least unexplained share from which a policy may depart from the log
MAX_ROWS = 50_000
UPDATES = 2000


def standardised(columns: np.ndarray) -> torch.Tensor:
    values = torch.tensor(columns, dtype=torch.float64)
    std, mean = torch.std_mean(values, 0, correction=0)
    return ((values - mean) / std.where(std > 0, 1)).float()


@torch.random.fork_rng(devices=[])
def unexplained_shares(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The share of each action's variance that a small network cannot predict from the observations of new rows.

    It is NaN for an action that never changes, as a policy's range holds no other value for it.
    """
    torch.default_generator.manual_seed(0)
    rows = torch.randperm(len(actions))[:MAX_ROWS].numpy()
    inputs = standardised(observations[rows])
    targets = standardised(actions[rows])
    held_out = max(1, len(rows) // 5)
    updates = min(UPDATES, len(rows))

    net = nn.Sequential(nn.Linear(inputs.shape[1], 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
    net.append(nn.Linear(64, targets.shape[1]))
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, updates + 10)
    shares = torch.ones(targets.shape[1])
    for step in range(1, updates + 1):
        batch = torch.randint(min(held_out, len(rows) - 1), len(rows), (256,))
        optimizer.zero_grad()
        (net(inputs[batch]) - targets[batch]).square().mean().backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0 or step == updates:  # the least error counts, as a small log is soon overfitted
            errors = (net(inputs[:held_out]) - targets[:held_out]).detach().square()
            shares = shares.fmin(errors.mean(0) / targets[:held_out].var(0, correction=0))
    return np.where(np.ptp(actions, axis=0) > 0, shares.numpy(), np.nan)
