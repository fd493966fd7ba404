"""From a file in any layout that we know to checked transitions."""

import math
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401, as importing it teaches h5py zstd, Blosc and other compressions
import numpy as np

from plain_offline_rl.aliases import Arrays, Env
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.memory import free_bytes
from plain_offline_rl.tasks.envs import time_limit

SPELLINGS = {  # each column that we read, and its keys in other tools' files
    "observations": "",
    "actions": "",
    "rewards": "",
    "next_observations": "next_observation next_obs next_states",
    "masks": "mask not_dones not_done",  # 0 exactly where bootstrapping stops
    "terminals": "terminal terminations terminated",
    "dones": "done",  # which may include time limits
    "timeouts": "timeout truncations truncated",
    "episode_terminals": "dones_float",  # an end of either kind
}
TELLING = "(?i)term|done|trunc|time.?(out|limit)|mask|discount|start|end|first|last|next|obs|state"  # in a key's name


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
    for key in sorted({*file} - {*keys.values()}):
        if re.search(TELLING, key):
            warnings.warn(f"the dataset's key '{key}' is not used. If it should be, rename it to one of {[*SPELLINGS]}")
    return keys


def read_columns(path: Path, env: Env) -> Arrays:
    """The columns that we know, under our names, as checked float32 arrays."""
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
    filled = any(columns[name][-1].any() for name in columns if name != "masks")
    require(filled, "ends in a row of zeros, as a buffer does that was saved with its unfilled rows. Cut those off")
    return columns


def find_ends(file: Arrays, limit: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that are terminations, that are time limits, and that end an episode in any way."""
    names = file.keys() & {"terminals", "dones", "timeouts", "episode_terminals"}
    flags = {name: file[name] != 0 for name in names}
    if "masks" in file:
        flags["masks"] = file["masks"] == 0
    deciding = next(filter(flags.__contains__, ["masks", "terminals", "dones"]), "")
    require(deciding, "no key 'terminals', 'dones' or 'masks'")
    terminals = flags[deciding]
    ends = np.any([*flags.values()], 0)
    timeouts = flags.get("timeouts", False) | ends & ~terminals
    in_doubt = "timeouts" not in flags and not timeouts.any()
    if "next_observations" in file:
        in_doubt &= deciding == "dones"
        for end, start in zip(file["next_observations"].T, file["observations"].T, strict=True):  # takes little memory
            ends[:-1] |= abs(end[:-1] - start[1:]) > 1e-6
    if in_doubt:
        guess = f"after the task's {limit} steps" if limit else "never"
        warnings.warn(f"the dataset has no 'timeouts', so an episode is taken to reach its time limit {guess}")
        rows = np.arange(len(ends))
        starts = np.maximum.accumulate(rows * np.roll(ends, 1))
        timeouts = (rows + 1 - starts) % (limit or math.inf) == 0
    if deciding == "dones":
        terminals = terminals & ~timeouts
    return terminals, timeouts, ends | timeouts


def load_dataset(path: str | Path, env: Env) -> Arrays:
    """A file's transitions in file order, before any normalisation. `terminals` never marks a time limit."""
    with blame(path, (OSError, InputError, zipfile.BadZipFile)):
        file = read_columns(Path(path), env)
        terminals, timeouts, ends = find_ends(file, time_limit(env))
    data = {key: file.pop(key) for key in ("observations", "actions", "rewards")}
    data["terminals"] = terminals
    data["episode_ends"] = ends
    if "next_observations" in file:
        data["next_observations"] = file["next_observations"]
    else:  # the following row has the next observation, except after a time limit
        rows = np.flatnonzero(~timeouts[:-1])
        require(len(rows), f"{path}: no row has a next observation")
        data["episode_ends"][:-1] |= timeouts[1:]
        following = data["observations"][rows + 1]
        data = {key: data.pop(key)[rows] for key in list(data)}
        data["next_observations"] = following

    data["episode_ends"][-1] = True
    outside = (data["actions"] < env.action_space.low) | (data["actions"] > env.action_space.high)
    if outside.any():
        warnings.warn(f"{path} has actions outside the task's range; they are left as they are")
    return data


def check_dataset(path: str | Path, env: Env) -> None:
    """For a file that the script then reads by itself."""
    load_dataset(path, env)
