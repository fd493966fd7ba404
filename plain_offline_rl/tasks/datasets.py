"""From a file in any layout that we know to the columns of D4RL v2, and whether those fit a task."""

import math
import re
import warnings
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import numpy as np

from offline_tasks.no_simulator import NoSimulator, action_range, within_float32
from plain_offline_rl.contract import Arrays, Env, Row
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.memory import free_bytes
from plain_offline_rl.tasks.episode_ends import find_ends, time_limit
from plain_offline_rl.tasks.layouts import SPELLINGS, column_shape, find_keys, open_dataset

VECTORS = "observations", "actions", "next_observations"
FAULTS = OSError, InputError, zipfile.BadZipFile
FLAG_NAME = "(?i)term|done|trunc|time.?(out|limit)|mask|discount|start|ends?$|first|last|reset"
STATE_NAME = "(?i)next|obs|state"


def read_attributes(dataset: str | Path | None) -> Row:
    """What the converter stored beside the columns."""
    with suppress(OSError, TypeError), h5py.File(Path(dataset or "").expanduser()) as file:
        return {key: np.asarray(value).tolist() for key, value in file.attrs.items()}
    return {}


def without_simulator(dataset: str | Path | None) -> Env:
    """It has the file's spaces. Beyond the logged actions a log shows nothing, whatever its limits allow."""
    require(dataset, "needs --dataset FILE, and a script that does not learn by acting")
    path = Path(dataset or "").expanduser()
    with blame(f"cannot read {dataset}", (*FAULTS, ValueError, TypeError, AttributeError)), open_dataset(path) as file:
        keys = find_keys(file)
        shape = column_shape(file, keys["observations"])[1:]
        space = action_range(file[keys["actions"]][()])
    attributes = read_attributes(path)
    if "action_low" in attributes:
        limits = attributes["action_low"], attributes["action_high"]
        space = within_float32(space.low.clip(*limits), space.high.clip(*limits))
    return NoSimulator(shape[:1] if shape[1:] == (1,) else shape or (1,), space)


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


def usual_shape(name: str, column: Any, env: Env) -> tuple[int, ...]:
    """Of one row. A flag or a reward is a number, and a vector has one axis, however many of length 1 were stored."""
    shape = column.shape[1:]
    if name not in VECTORS:
        require(math.prod(shape) == 1, f"has shape {column.shape}, but needs one number for each row")
        return ()
    space = env.action_space if name == "actions" else env.observation_space
    return space.shape if space.shape in (shape[:-1] if shape[-1:] == (1,) else shape, (*shape, 1)) else shape


def keeps_type(name: str, column: Any, env: Env) -> bool:
    """An image's bytes and a discrete action do. All other numbers become float32."""
    is_image = name.endswith("observations") and column.ndim > 2 and column.shape[2:] != (1,)
    is_choice = name == "actions" and isinstance(env.action_space, gym.spaces.Discrete)
    return column.dtype.kind in "iu" and (is_image or is_choice)


def check_finite(name: str, column: np.ndarray) -> None:
    finite = np.isfinite(column)
    require(finite.all(), f"{name}: NaN or infinity in row {finite.argmin() * len(column) // max(finite.size, 1)}")


def check_room(rows: int, env: Env) -> None:
    sizes = {"actions": math.prod(env.action_space.shape), "observations": math.prod(env.observation_space.shape)}
    is_bytes = env.observation_space.dtype == np.uint8 and len(env.observation_space.shape) > 1
    needed = rows / 1e9 * (2 * (1 if is_bytes else 4) * sizes["observations"] + 4 * (sizes["actions"] + 3))
    free = free_bytes() / 1e9
    require(needed < free, f"its {rows:,} rows need {needed:,.1f} GB of memory, but {free:.1f} GB are free")


def read_file(path: Path, env: Env, others: list[str]) -> tuple[Arrays, dict[str, str], Arrays]:
    """The columns that we know, under our names, and the `others`. Also their keys, and any further flags."""
    columns: Arrays = {}
    with open_dataset(path) as stored:
        file = env.metadata["convert"](stored) if "convert" in env.metadata else stored
        keys = find_keys(file) | {name: name for name in others}
        counted = keys.get("rewards", keys["actions"])
        with blame(counted, Exception):
            rows = column_shape(file, counted)[0]
        require(rows, "has no rows")
        check_room(rows, env)
        for name, key in keys.items():
            require(key in file, f"no key '{key}' among {list(file)[:10]}")
            with blame(key, Exception), np.errstate(over="ignore"):
                column = file[key]
                require(column.shape[:1] == (rows,), f"has shape {column.shape}, but there are {rows} {counted}")
                require(
                    column.size * 4 < free_bytes() or name in others, f"has shape {column.shape}, which is too large"
                )
                shape = column.shape[1:] if name in others else usual_shape(name, column, env)
                kind = column.dtype if name in others or keeps_type(name, column, env) else np.float32
                column = column[()].astype(kind, order="C", casting="same_kind", copy=False)
            if name not in [*VECTORS, "rewards", *others]:
                check_finite(key, column)
            columns[name] = column.reshape(rows, *shape)
        unused = unused_columns(file, keys, FLAG_NAME, (rows,), (rows, 1))
        flags = {key: column == 1 for key, column in unused.items() if np.isin(column, (0, 1)).all()}
        if "next_observations" not in columns:
            states = unused_columns(file, keys, STATE_NAME, columns["observations"].shape)
            check_unused_states(states, columns["observations"])
    columns.setdefault("rewards", np.zeros(rows, np.float32))  # which only cloning accepts
    next_shape = columns.get("next_observations", columns["observations"]).shape
    require(
        next_shape == columns["observations"].shape,
        f"its next observations have shape {next_shape}, unlike its observations",
    )
    filled = any(columns[name][-1].any() for name in columns if name != "masks")
    require(filled, "ends in a row of zeros, as a buffer does that was saved with its unfilled rows. Cut those off")
    return columns, keys, flags


def read_columns(
    path: str | Path, env: Env, names: Collection[str], *, whole_episodes: bool = False, for_goals: bool = False
) -> Arrays:
    """The columns with these `names`, in file order, from a file in any layout that we know.

    D4RL v2's six, and `episode_ends`, are found under other keys too, or worked out. Any other name is a key of the
    file, and keeps its type. In a file without next observations, a row at a time limit is left out, unless the script
    needs `whole_episodes`. `for_goals` makes a termination's next observation its own, and not the next episode's.
    """
    others = [name for name in names if name not in [*SPELLINGS, "episode_ends"]]
    with blame(path, FAULTS):
        file, keys, unused_flags = read_file(Path(path), env, others)
        flat = {key: column.reshape(len(column), -1) if key in VECTORS else column for key, column in file.items()}
        terminals, timeouts, ends = find_ends(flat, keys, unused_flags, time_limit(env))
        del flat
    data = {key: file.pop(key) for key in ("observations", "actions", "rewards", *others)}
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

    data["timeouts"] = data["episode_ends"] & ~data["terminals"]
    data["episode_ends"][-1] = True
    return {name: data[name] for name in names}


def check_rows(data: Arrays, env: Env, path: Path) -> None:
    """Refuse columns that do not fit the task. `path` is the file that they were made from."""
    spaces = dict.fromkeys(["observations", "next_observations"], env.observation_space) | {"actions": env.action_space}
    with blame(path, FAULTS):
        for name in filter(data.__contains__, spaces):
            shape = data[name].shape[1:]
            require(
                shape == spaces[name].shape, f"{name}: a row has shape {shape}, but the task needs {spaces[name].shape}"
            )
        if not all(np.isfinite(column).all() for column in data.values()):
            file, keys, _ = read_file(path, env, [])  # whose own rows are the ones to mend
            for name, column in [*((keys[name], file[name]) for name in file), *data.items()]:
                check_finite(name, column)
        if isinstance(env.action_space, gym.spaces.Box):
            check_actions(data["actions"], env.action_space)


def load_dataset(path: str | Path, env: Env) -> Arrays:
    """For a command: what a script's own loader gives, checked."""
    data = read_columns(path, env, [*VECTORS, "rewards", "terminals", "episode_ends"])
    check_rows(data, env, Path(path))
    return data
