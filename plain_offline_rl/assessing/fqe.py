"""Fitted Q evaluation (Le, Voloshin and Yue, https://arxiv.org/abs/1903.08738), of several policies at once.

For a fixed policy π, Q(s, a) is regressed on r + discount * Q'(s', π(s')). The estimate is the mean of Q(s, π(s)).
"""

import copy
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from plain_offline_rl.assessing.candidates import Candidate
from plain_offline_rl.assessing.log_sample import Log

WIDTH = 64
BATCH = 128
SEEDS = 3
LEARNING_RATE = 1e-3
TAU = 0.05
READINGS = 5  # of the estimate, over the last quarter of the fit


@dataclass
class Estimate:
    value: float  # the mean over the seeds, at the end of the fit
    low: float  # the least and the greatest of all seeds' readings
    high: float


class Critics(nn.Module):
    """A network for each seed and policy. Those of one seed start from the same weights."""

    def __init__(self, inputs: int, policies: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for fan_in, fan_out in [(inputs, WIDTH), (WIDTH, WIDTH), (WIDTH, 1)]:
            bound = fan_in**-0.5
            weight = torch.empty(SEEDS, fan_in, fan_out).uniform_(-bound, bound)
            bias = torch.empty(SEEDS, 1, fan_out).uniform_(-bound, bound)
            self.weights.append(weight.repeat(policies, 1, 1))
            self.biases.append(bias.repeat(policies, 1, 1))

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        """From (seeds, rows, size) and (policies, seeds, rows, size) to (policies, seeds, rows)."""
        x = torch.cat([observations.expand(len(actions), -1, -1, -1), actions], -1).flatten(0, 1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer > 0:
                x = F.layer_norm(x, (WIDTH,)).relu()
            x = torch.baddbmm(bias, x, weight)
        return x.view(actions.shape[:3])


def standardised(values: np.ndarray | list[np.ndarray], like: np.ndarray) -> Tensor:
    std = np.where(np.ptp(like, axis=0) > 0, like.std(0, dtype=float), np.inf)
    return torch.tensor((np.asarray(values) - like.mean(0, dtype=float)) / std, dtype=torch.float32)


def reward_scaling(log: Log) -> tuple[float, float]:
    """A shift and a unit that bring Q to about 1. Where episodes terminate, a shift would change which is best."""
    rewards = log.steps["rewards"].astype(float)
    shift = 0.0 if log.steps["terminals"].any() else rewards.mean()
    size = max(rewards.std(), abs(rewards.mean() - shift) / 5) or 1.0
    return shift, size / (1 - log.discount)


def default_updates(discount: float) -> int:
    """Five times as many as the level of Q takes to settle, and enough to learn its shape."""
    return max(5000, round(5 / (TAU * (1 - discount))))


@torch.random.fork_rng(devices=[])
def estimate(candidates: list[Candidate], log: Log, updates: int) -> dict[str, Estimate]:
    """Each policy's discounted return from the log's starts."""
    torch.default_generator.manual_seed(0)
    steps = log.steps
    obs = standardised(steps["observations"], steps["observations"])
    next_obs = standardised(steps["next_observations"], steps["observations"])
    first_obs = standardised(log.starts["observations"], steps["observations"])
    actions = standardised(steps["actions"], steps["actions"])
    next_actions = standardised([each.next_actions for each in candidates], steps["actions"])
    first_actions = standardised([each.first_actions for each in candidates], steps["actions"])
    first_obs = first_obs.expand(SEEDS, -1, -1)
    first_actions = first_actions[:, None].expand(-1, SEEDS, -1, -1)

    shift, unit = reward_scaling(log)
    rewards = torch.tensor((steps["rewards"] - shift) / unit, dtype=torch.float32)
    discounts = torch.tensor(log.discount * ~steps["terminals"], dtype=torch.float32)
    least = min(rewards.min().item(), 0) / (1 - log.discount)
    greatest = max(rewards.max().item(), 0) / (1 - log.discount)

    critics = Critics(obs.shape[1] + actions.shape[1], len(candidates))
    targets = copy.deepcopy(critics).requires_grad_(False)
    optimizer = torch.optim.Adam(critics.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    reading_steps = np.linspace(0.75 * updates, updates, READINGS).round().tolist()
    readings = []
    for step in trange(1, updates + 1, disable=None, leave=False):
        rows = torch.randint(len(obs), (SEEDS, BATCH))
        wanted = rewards[rows] + discounts[rows] * targets(next_obs[rows], next_actions[:, rows])
        q = critics(obs[rows], actions[rows].expand(len(candidates), -1, -1, -1))
        optimizer.zero_grad()
        (q - wanted.clamp(least, greatest)).square().mean(2).sum().backward()
        optimizer.step()
        schedule.step()
        for target, live in zip(targets.parameters(), critics.parameters(), strict=True):
            target.lerp_(live.detach(), TAU)
        if step in reading_steps:
            readings.append(targets(first_obs, first_actions).mean(2))

    values = torch.stack(readings, 1).double().numpy() * unit + shift / (1 - log.discount)
    pairs = zip(candidates, values, strict=True)
    return {each.name: Estimate(own[-1].mean(), own.min(), own.max()) for each, own in pairs}
