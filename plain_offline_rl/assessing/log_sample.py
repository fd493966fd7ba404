"""The rows of a log on which policies are compared."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import require
from plain_offline_rl.files import sha256
from plain_offline_rl.logs.exploration import from_memory, unexplained_shares
from plain_offline_rl.tasks.datasets import load_dataset, read_attributes, without_simulator

MIN_ROWS = 100


@dataclass
class Log:
    sha256: str
    rows: int  # of the whole file
    action_names: list[str]
    shares: np.ndarray  # of each action's variance, which the observations do not explain
    from_memory: np.ndarray  # whether each action follows from earlier rows
    observations: np.ndarray  # of a sample of the rows, of which none is an episode's first
    actions: np.ndarray
    last_actions: np.ndarray  # of the rows before those


def read_rows(path: Path) -> Arrays:
    return load_dataset(path, without_simulator(path))


def read_log(path: Path, max_rows: int) -> Log:
    data = read_rows(path)
    observations, actions, ends = data["observations"], data["actions"], data["episode_ends"]
    require(len(actions) >= MIN_ROWS, f"{path} has {len(actions)} rows, and an assessment needs at least {MIN_ROWS}")
    require(ends.mean() <= 0.5, f"{path}: most rows end an episode, as in a shuffled file. Give them in order")
    sample = np.random.default_rng(0).permutation(np.flatnonzero(~ends[:-1]) + 1)[:max_rows]
    names = read_attributes(path).get("action_names", [])
    return Log(
        sha256=sha256(path),
        rows=len(actions),
        action_names=names if len(names) == actions.shape[1] else [f"action {i}" for i in range(actions.shape[1])],
        shares=unexplained_shares(observations, actions),
        from_memory=from_memory(observations, actions, ends, to_clone=False),
        observations=observations[sample],
        actions=actions[sample],
        last_actions=actions[sample - 1],
    )


def as_items(observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """One value for each row, which is equal only for equal rows."""
    rows = np.hstack([observations.reshape(len(actions), -1), actions])
    return np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel()


def held_out_rows(log: Log, checkpoints: list[Path]) -> np.ndarray:
    """Those of the sample that are in no run's dataset. A run whose dataset has gone is taken to have had others."""
    datasets = {}
    for checkpoint in map(read_checkpoint, checkpoints):
        datasets[checkpoint.get("dataset_sha256")] = checkpoint.get("dataset_path") or checkpoint["args"].get("dataset")
    held_out = np.full(len(log.actions), log.sha256 not in datasets)
    for digest, name in datasets.items():
        if name and Path(name).is_file() and sha256(name) == digest:
            data = read_rows(Path(name))
            held_out &= ~np.isin(
                as_items(log.observations, log.actions), as_items(data["observations"], data["actions"])
            )
        elif digest and held_out.any():
            print(f"\n{name} has moved or changed, so any rows that it shares with this log count as held out.")
    return np.flatnonzero(held_out)
