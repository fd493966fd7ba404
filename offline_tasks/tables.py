"""Small tasks that are given by a table, and their exact values. Their ids are `offline_tasks.tables:<name>-v0`.

A table is laid out as the `P` of Gymnasium's own: for each state and action, a list of outcomes.
"""

from typing import Any

import gymnasium as gym
import numpy as np

Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated
Table = dict[int, dict[int, list[Outcome]]]


class TableTask(gym.Env):
    """It starts in state 0."""

    def __init__(self, table: Table) -> None:
        self.P = table
        self.observation_space = gym.spaces.Discrete(len(table))
        self.action_space = gym.spaces.Discrete(len(table[0]))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: int) -> tuple:
        outcomes = self.P[self.state][int(action)]
        drawn = self.np_random.choice(len(outcomes), p=[outcome[0] for outcome in outcomes])
        _, self.state, reward, terminated = outcomes[drawn]
        return self.state, reward, terminated, False, {}


def as_arrays(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The probability of going on to each state, shaped (state, action, next state), and the mean rewards."""
    transitions = np.zeros((len(table), len(table[0]), len(table)))
    rewards = np.zeros(transitions.shape[:2])
    for state, action in np.ndindex(rewards.shape):
        for probability, next_state, reward, terminated in table[state][action]:
            transitions[state, action, next_state] += 0 if terminated else probability
            rewards[state, action] += probability * reward
    return transitions, rewards


def value_iteration(table: Table, discount: float, epsilon: float = 0) -> np.ndarray:
    """Q of the best ε-greedy policy. Q-learning converges to that for ε = 0, and SARSA to that for its own ε."""
    transitions, rewards = as_arrays(table)
    q = np.zeros_like(rewards)
    for _ in range(100_000):
        values = (1 - epsilon) * q.max(1) + epsilon * q.mean(1)
        previous = q
        q = rewards + discount * transitions @ values
        if abs(q - previous).max() < 1e-12:
            return q
    raise ValueError(f"the values do not converge with discount {discount}")


def river_swim(length: int = 6) -> Table:
    """Action 0 drifts down to a small reward, and action 1 swims up to a large one. As in Osband et al., 2013."""
    last = length - 1
    table: Table = {}
    for state in range(length):
        up = [(0.35, state + 1, 0.0, False), (0.6, state, 0.0, False), (0.05, state - 1, 0.0, False)]
        table[state] = {0: [(1.0, max(state - 1, 0), 0.005 if state == 0 else 0.0, False)], 1: up}
    table[0][1] = [(0.6, 1, 0.0, False), (0.4, 0, 0.0, False)]
    table[last][1] = [(0.6, last, 1.0, False), (0.4, last - 1, 0.0, False)]
    return table


def n_chain(length: int = 5) -> Table:
    """Action 0 goes on, for 10 at the end, and action 1 goes back, for 2. One in five is swapped. Strens, 2000."""
    last = length - 1
    table: Table = {}
    for state in range(length):
        on = min(state + 1, last), 10.0 if state == last else 0.0, False
        back = 0, 2.0, False
        table[state] = {0: [(0.8, *on), (0.2, *back)], 1: [(0.8, *back), (0.2, *on)]}
    return table


def deep_sea(size: int = 5) -> Table:
    """Each step sinks a row, to the left (0) or at a cost to the right (1). Only going right throughout pays 1.

    As in Osband et al., 2019, without the random meaning of each cell's actions.
    """
    table: Table = {}
    for row, column in np.ndindex(size, size):
        at_bottom = row == size - 1
        below = min(row + 1, size - 1) * size
        treasure = 1.0 if at_bottom and column == size - 1 else 0.0
        left = 1.0, below + max(column - 1, 0), 0.0, at_bottom
        right = 1.0, below + min(column + 1, size - 1), treasure - 0.01 / size, at_bottom
        table[row * size + column] = {0: [left], 1: [right]}
    return table


for _name, _table, _limit in [("RiverSwim", river_swim(), 20), ("NChain", n_chain(), 1000), ("DeepSea", deep_sea(), 5)]:
    gym.register(f"{_name}-v0", "offline_tasks.tables:TableTask", max_episode_steps=_limit, kwargs={"table": _table})
