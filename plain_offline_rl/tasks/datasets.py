"""From a file in any layout that we know to checked transitions."""

import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401, as importing it teaches h5py zstd, Blosc and other compressions
import numpy as np

from plain_offline_rl.aliases import Arrays, Env
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.memory import free_bytes
from plain_offline_rl.tasks.envs import time_limit
from plain_offline_rl.tasks.episode_ends import find_ends

SPELLINGS = {  # each column that we read, and its keys in other tools' files
    "observations": "",
    "actions": "",
    "rewards": "",
    "next_observations": "next_observation next_obs next_states",
    "masks": "mask not_dones not_done",  # 0 exactly where bootstrapping stops
    "terminals": "terminal terminations termination terminated",
    "dones": "done",  # which may include time limits
    "timeouts": "timeout truncations truncation truncated",
    "episode_terminals": "dones_float",  # an end of either kind
}
FLAG_NAME = "(?i)term|done|trunc|time.?(out|limit)|mask|discount|start|ends?$|first|last|reset"
STATE_NAME = "(?i)next|obs|state"


def open_dataset(path: Path) -> Any:
    """Neither reader unpickles."""
    advice = "make it a dataset with tools/convert.py, which is also `plain-offline-rl convert`"
    require(path.suffix.lower() not in (".csv", ".parquet"), f"is a table: {advice}")
    reader: Any = np.lib.npyio.NpzFile if path.suffix.lower() == ".npz" else h5py.File
    return reader(path)


def find_keys(file: Any) -> dict[str, str]:
    """The key of each column that the file has."""
    keys: dict[str, str] = {}
    for name, others in SPELLINGS.items():
        for key in filter(file.__contains__, [name, *others.split()]):
            keys.setdefault(name, key)
    for name in ("observations", "actions", "rewards"):
        require(name in keys, f"no key '{name}' among {list(file)[:10]}")
    return keys


def unused_columns(file: Any, keys: dict[str, str], name: str, *shapes: tuple[int, ...]) -> Arrays:
    """Those that we do not know, but whose name and shape suggest that they matter."""
    columns = {}
    for key in sorted({*file} - {*keys.values()}):
        if re.search(name, key):
            with suppress(AttributeError, ValueError, TypeError):  # a group, or no numbers
                if file[key].shape in shapes:
                    columns[key] = file[key][()].astype(np.float32).reshape(shapes[0])
    return columns


def check_unused_states(unused: Arrays, observations: np.ndarray) -> None:
    """Without next observations, each row is taken to lead to the following one."""
    for key, column in unused.items():
        follows = np.isclose(column[:-1], observations[1:]).all(1)
        repeats = np.isclose(column, observations).all()
        complaint = f"the key '{key}' looks like next observations that are not the following rows"
        require(
            repeats or 2 * follows.sum() >= len(follows), f"{complaint}. Rename it to 'next_observations', or remove it"
        )


def check_actions(actions: np.ndarray, space: Any) -> None:
    """Some outside the range are normal where a policy's noise was logged before the task clipped it."""
    rounding = np.spacing(np.maximum(abs(space.low), abs(space.high)).astype(np.float32))
    outside = (actions < space.low - rounding) | (actions > space.high + rounding)
    width = space.high - space.low
    far = (actions < space.low - width / 2) | (actions > space.high + width / 2)
    complaint = f"{outside.mean():.0%} of the actions are outside the task's range, {space}. Are they in other units?"
    require(outside.mean() <= 0.5 and far.mean(0).max() <= 0.5, complaint)
    if outside.any():
        warnings.warn("the dataset has actions outside the task's range; they are left as they are")


def read_columns(path: Path, env: Env) -> tuple[Arrays, dict[str, str], Arrays]:
    """The columns that we know, under our names, as checked float32 arrays. Also their keys, and any other flags."""
    vectors = {
        "observations": env.observation_space.shape,
        "next_observations": env.observation_space.shape,
        "actions": env.action_space.shape,
    }
    columns: Arrays = {}
    with open_dataset(path) as stored:
        file = env.metadata["convert"](stored) if "convert" in env.metadata else stored
        keys = find_keys(file)
        with blame("rewards", Exception):
            rows = len(file["rewards"])
        require(rows, "has no rows")
        row_bytes = 4 * (np.sum([*vectors.values()]) + 3)
        needed = rows / 1e9 * row_bytes
        free = free_bytes() / 1e9
        require(needed < free, f"its {rows:,} rows need {needed:,.1f} GB of memory, but {free:.1f} GB are free")
        for name, key in keys.items():
            shape = rows, *vectors.get(name, ())
            with blame(key, Exception), np.errstate(over="ignore"):
                column = file[key]
                fits = column.shape in (shape, (*shape, 1)) or (*column.shape, 1) == shape
                require(fits, f"has shape {column.shape}, but the task needs {shape} for {rows} rewards")
                column = column[()].astype(np.float32, order="C", casting="same_kind", copy=False)
            finite = np.isfinite(column)
            require(finite.all(), f"{key}: NaN or infinity in row {finite.argmin() * rows // finite.size}")
            columns[name] = column.reshape(shape)
        others = unused_columns(file, keys, FLAG_NAME, (rows,), (rows, 1))
        flags = {key: column == 1 for key, column in others.items() if np.isin(column, (0, 1)).all()}
        if "next_observations" not in columns:
            states = unused_columns(file, keys, STATE_NAME, columns["observations"].shape)
            check_unused_states(states, columns["observations"])
    filled = any(columns[name][-1].any() for name in columns if name != "masks")
    require(filled, "ends in a row of zeros, as a buffer does that was saved with its unfilled rows. Cut those off")
    return columns, keys, flags


def load_dataset(path: str | Path, env: Env, for_goals: bool = False, whole_episodes: bool = False) -> Arrays:
    """A file's transitions in file order, before any normalisation. `terminals` never marks a time limit."""
    with blame(path, (OSError, InputError, zipfile.BadZipFile)):
        file, keys, unused_flags = read_columns(Path(path), env)
        terminals, timeouts, ends = find_ends(file, keys, unused_flags, time_limit(env))
        check_actions(file["actions"], env.action_space)
    data = {key: file.pop(key) for key in ("observations", "actions", "rewards")}
    data["terminals"] = terminals
    data["episode_ends"] = ends
    if "next_observations" in file:
        data["next_observations"] = file["next_observations"]
    elif whole_episodes:  # every row stays, and an episode's last has its own observation as the next
        ends[-1] = True
        data["next_observations"] = data["observations"][np.arange(len(ends)) + ~ends]
    else:  # the following row has the next observation, except after a time limit
        rows = np.flatnonzero(~timeouts[:-1])
        require(len(rows), f"{path}: no row has a next observation")
        data["episode_ends"][:-1] |= timeouts[1:]
        stays = terminals[rows] & for_goals  # goals bootstrap past a termination, and must not reach the next episode
        following = data["observations"][rows + ~stays]
        data = {key: data.pop(key)[rows] for key in list(data)}
        data["next_observations"] = following

    data["episode_ends"][-1] = True
    return data


def check_dataset(path: str | Path, env: Env) -> None:
    """For a file that the script then reads by itself."""
    load_dataset(path, env)
