"""The part of a dataset on which policies are compared."""

from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np

import offline_tasks
from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import blame, require
from plain_offline_rl.logs.exploration import unexplained_shares
from plain_offline_rl.tasks.datasets import load_dataset

MIN_ROWS = 100
MAX_STARTS = 2000
MIN_EPISODES = 20  # with fewer, their first observations say little about a policy


@dataclass
class Log:
    rows: int  # of the whole file
    action_names: list[str]
    shares: np.ndarray  # of each action's variance, which the observations do not explain
    steps: Arrays  # a sample of the transitions, with the logger's `next_actions`
    starts: Arrays  # the `observations` that a value is averaged over, and the logger's `actions` there
    episodic: bool  # whether those are the first observations of episodes
    discount: float
    own_value: float  # the mean discounted return that followed them


def read_action_names(path: Path, count: int) -> list[str]:
    names = []
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            names = np.atleast_1d(file.attrs.get("action_names", [])).tolist()
    if len(names) != count:
        return [f"action {index}" for index in range(count)]
    return [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names]


def discounted_returns(data: Arrays, discount: float) -> np.ndarray:
    """From each row to the end of its episode."""
    returns = data["rewards"].tolist()
    for row in np.flatnonzero(~data["episode_ends"])[::-1].tolist():
        returns[row] += discount * returns[row + 1]
    return np.array(returns)


def at_most(count: int, rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:count]


def read_log(path: Path, discount: float, max_rows: int) -> Log:
    with blame(faults=gym.error.Error):
        env = offline_tasks.without_simulator(path)
    data = load_dataset(path, env)
    rows = len(data["rewards"])
    require(rows >= MIN_ROWS, f"{path} has {rows} rows, and an assessment needs at least {MIN_ROWS}")
    cut_short = data["episode_ends"] & ~data["terminals"]  # where the logger's next action is unknown
    require(cut_short.mean() <= 0.5, f"{path}: most rows end an episode, as in a shuffled file. Give them in order")

    sample = at_most(max_rows, np.flatnonzero(~cut_short))
    steps = {key: column[sample] for key, column in data.items()}
    steps["next_actions"] = data["actions"][(sample + 1) % rows]

    first_rows = np.flatnonzero(np.roll(data["episode_ends"], 1))
    episodic = len(first_rows) >= MIN_EPISODES
    starts = at_most(MAX_STARTS, first_rows if episodic else sample)
    return Log(
        rows=rows,
        action_names=read_action_names(path, data["actions"].shape[1]),
        shares=unexplained_shares(data["observations"], data["actions"]),
        steps=steps,
        starts={key: data[key][starts] for key in ("observations", "actions")},
        episodic=episodic,
        discount=discount,
        own_value=discounted_returns(data, discount)[starts].mean(),
    )
