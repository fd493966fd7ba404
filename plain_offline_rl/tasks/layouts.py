"""A dataset file as one table of columns, whatever its tool calls them and however it keeps its episodes apart."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401, as importing it teaches h5py zstd, Blosc and other compressions
import numpy as np

from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import blame, require
from plain_offline_rl.memory import require_memory

SPELLINGS = {  # each column that we read, and its keys in other tools' files
    "observations": "observation obs states",
    "actions": "action acts",
    "rewards": "reward rews",
    "next_observations": "next_observation next_obs next_states",
    "masks": "mask not_dones not_done",  # 0 exactly where bootstrapping stops
    "terminals": "terminal terminations termination terminated",
    "dones": "done",  # which may include time limits
    "timeouts": "timeout truncations truncation truncated",
    "episode_terminals": "dones_float",  # an end of either kind
}
ENDS = "masks", "terminals", "dones"
Episode = dict[str, Any]  # its columns, which are not read yet


def known_keys(file: Any) -> dict[str, str]:
    """The key of each column that the file has."""
    keys: dict[str, str] = {}
    for name, others in SPELLINGS.items():
        for key in filter(file.__contains__, [name, *others.split()]):
            keys.setdefault(name, key)
    return keys


def find_keys(file: Any) -> dict[str, str]:
    keys = known_keys(file)
    for name in ("observations", "actions"):
        require(
            name in keys, f"no key '{name}' among {list(file)[:20]}. docs/datasets.md lists the layouts that we read"
        )
    return keys


def column_shape(file: Any, key: str) -> tuple[int, ...]:
    """Without reading the column, which may be too large for that."""
    if isinstance(file, np.lib.npyio.NpzFile):
        with file.zip.open(f"{key}.npy") as stored:  # type: ignore[union-attr]
            np.lib.format.read_magic(stored)
            return np.lib.format.read_array_header_1_0(stored)[0]
    return file[key].shape


def numbered(names: Any, pattern: str) -> list[str]:
    """The names that have the pattern and then a number, in the order of those numbers."""
    matches = [re.fullmatch(rf"{pattern}(\d+)", name) for name in names]
    return [match[0] for match in sorted(filter(None, matches), key=lambda match: int(match[1]))]


def find_episodes(file: Any) -> list[Episode]:
    """Minari and robomimic have a group for each, and d3rlpy 2 numbers each one's keys."""
    if isinstance(file, h5py.File):
        home = file["data"] if isinstance(file.get("data"), h5py.Group) else file
        groups = [home[name] for name in numbered(home, r"[A-Za-z_-]*")]
        if groups and all(isinstance(group, h5py.Group) for group in groups):
            return [dict(group) for group in groups]
    numbers = [name.removeprefix("actions") for name in numbered(file, "actions_")]
    names = [name.removesuffix(numbers[0]) for name in file if numbers and name.endswith(numbers[0])]
    return [{name: file[name + number] for name in names} for number in numbers]


def split_at_indices(file: Any, keys: dict[str, str]) -> list[Episode]:
    """The library imitation stores one more observation for each episode, and whether it was `done`."""
    starts = file["indices"][()]
    parts: dict[str, list[Any]] = {}
    parts |= {name: np.split(file[keys[name]][()], starts) for name in ("actions", "rewards") if name in keys}
    parts["observations"] = np.split(file[keys["observations"]][()], starts + np.arange(1, len(starts) + 1))
    parts["dones"] = list(file["terminal"][()])
    return [dict(zip(parts, columns, strict=True)) for columns in zip(*parts.values(), strict=True)]


def leaves(column: Any) -> list[Any]:
    """A dictionary of observations has several, in the alphabetical order of their keys."""
    if isinstance(column, h5py.Group):
        return [leaf for key in sorted(column) for leaf in leaves(column[key])]
    return [column]


def read_whole(column: Any) -> np.ndarray:
    if not isinstance(column, h5py.Group):
        return np.asarray(column[()])
    for leaf in leaves(column):
        require(leaf.ndim < 4, f"{leaf.name} has shape {leaf.shape}, as images do, and only vectors can be joined")
    return np.hstack([leaf[()].reshape(len(leaf), -1) for leaf in leaves(column)])


def episode_rows(episode: Episode) -> Arrays:
    """It may have one more observation than actions, and one flag for how it ended."""
    keys = find_keys(episode)
    rows = {name: read_whole(episode[key]) for name, key in keys.items()}
    length = len(rows["actions"])
    last = np.arange(length) == length - 1
    if len(rows["observations"]) == length + 1:
        rows["next_observations"] = rows["observations"][1:]
        rows["observations"] = rows["observations"][:-1]
    for name in rows.keys() & {"terminals", "dones", "timeouts"}:
        rows[name] = last & (rows[name] != 0) if rows[name].ndim == 0 else rows[name].reshape(-1) != 0
    for name, column in rows.items():
        require(len(column) == length, f"has {length} actions, but {len(column)} {keys.get(name, name)}")
    if not rows.keys() & {*ENDS}:
        rows["dones"] = last
    if "dones" not in rows or "timeouts" in rows:  # or else the time limits are still to be told from the terminations
        stops = rows.get("terminals", rows.get("dones", False))
        rows["timeouts"] = rows.get("timeouts", False) | last & np.logical_not(stops)
    return rows | {"episode_terminals": last}


def join(episodes: list[Episode]) -> Arrays:
    columns = [episode[key] for episode in episodes for key in known_keys(episode).values()]
    size = sum(leaf.size * leaf.dtype.itemsize for column in columns for leaf in leaves(column))
    require_memory(3 * size, f"joining its {len(episodes):,} episodes", "Use fewer of them")
    tables = []
    for number, episode in enumerate(episodes):
        with blame(f"episode {number}", (ValueError, TypeError)):
            tables.append(episode_rows(episode))
            require(tables[-1].keys() == tables[0].keys(), f"has {list(tables[-1])}, but the first {list(tables[0])}")
    with blame("its episodes", ValueError):
        return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def as_table(file: Any) -> Any:
    keys = known_keys(file)
    if "actions" not in keys:
        with blame("its episodes", KeyError):
            episodes = find_episodes(file)
        return join(episodes) if episodes else file
    if {"indices", "terminal"} <= {*file} and "observations" in keys:
        with blame("its indices", (ValueError, TypeError)):
            return join(split_at_indices(file, keys))
    if "episode_starts" in file and not keys.keys() & {*ENDS}:  # as Stable Baselines records them
        ends = np.append(file["episode_starts"][()].reshape(-1)[1:], False)
        return {key: file[key] for key in keys.values()} | {"dones": ends}
    return file


@contextmanager
def open_dataset(path: Path) -> Iterator[Any]:
    """Neither reader unpickles."""
    advice = "make it a dataset with `plain-offline-rl convert`"
    require(path.suffix.lower() not in (".csv", ".parquet"), f"is a table: {advice}")
    reader: Any = np.lib.npyio.NpzFile if path.suffix.lower() == ".npz" else h5py.File
    with reader(path) as file:
        yield as_table(file)
