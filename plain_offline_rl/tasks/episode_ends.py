"""Where a file's episodes end, and how. Anything is guessed only if nothing in the file contradicts it."""

import math
import warnings

import numpy as np

from plain_offline_rl.contract import Arrays, Env
from plain_offline_rl.errors import require

JUMP = 10  # times an ordinary step, between two observations that cannot be of one episode


def time_limit(env: Env) -> int:
    """In steps, or 0 if there is none."""
    return getattr(env.spec, "max_episode_steps", None) or 0


def check_masks(flags: Arrays, key: str) -> None:
    """Other tools use the name for valid rows, or for the ends themselves."""
    stops = flags["masks"]
    advice = "If it marks valid rows or ends, remove it, and mark the terminations in 'terminals'"
    require(stops.mean() <= 0.5, f"'{key}' is 0 in most rows, which would all be terminations. {advice}")
    if "terminals" not in flags:
        return
    ends = flags["terminals"] | flags.get("timeouts", False)
    if key == "mask":  # OGBench's `masks` may stop at a success, in the middle of a trajectory
        require(ends[stops].all(), f"'{key}' is 0 in row {(stops & ~ends).argmax()}, where no episode ends. {advice}")
    going_on = flags["terminals"] & ~stops & ~flags.get("timeouts", np.False_)
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    at_limit = (lengths == lengths.max(initial=0))[going_on[ends]][: -1 if going_on[-1] else None]
    agree = not going_on.any() or ("timeouts" not in flags and at_limit.all())
    require(agree, f"'{key}' goes on in row {going_on.argmax()}, where 'terminals' ends. {advice}")


def shared_longest(ends: np.ndarray) -> int:
    """The length at which two episodes or more end, and none goes on. That is a time limit. Otherwise it is 0."""
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    longest = max(lengths.max(initial=0), len(ends) - lengths.sum())
    return int(longest) if longest > 1 and (lengths == longest).sum() > 1 else 0


def count_time_limits(ends: np.ndarray, limit: int) -> np.ndarray:
    rows = np.arange(len(ends))
    starts = np.maximum.accumulate(rows * np.roll(ends, 1))
    return (rows + 1 - starts) % (limit or math.inf) == 0


def check_jumps(observations: np.ndarray, ends: np.ndarray) -> None:
    """A reset that the guessed time limits missed shows as a step that is far larger than the others."""
    squares = np.zeros(len(ends) - 1)
    for column in observations.T:
        column = column.astype(np.float32, copy=False)
        squares += (np.diff(column) / (column.std() or 1)) ** 2
    steps = np.sqrt(np.nan_to_num(squares)) * ~ends[:-1]
    ordinary = np.quantile(steps, 0.9) if len(steps) else 0
    if ordinary:
        complaint = f"the observations jump after row {steps.argmax()}, where no flag ends an episode"
        require(steps.max() < JUMP * ordinary, f"{complaint}. Add the key 'timeouts', even if it is all false")


def check_unused_flags(unused: Arrays, ends: np.ndarray) -> None:
    """One that marks only ends, or only starts, adds nothing."""
    for key, column in unused.items():
        marked = column if column.mean() <= 0.5 else ~column
        explained = ends[marked].all() or np.append(True, ends[:-1])[marked].all()
        complaint = f"the key '{key}' marks row {(marked & ~ends).argmax()}, where no known flag ends an episode"
        require(explained, f"{complaint}. Rename it to 'terminals' or 'timeouts', or remove it")


def find_ends(file: Arrays, keys: dict[str, str], unused: Arrays, limit: int) -> tuple[np.ndarray, ...]:
    """The rows that are terminations, that are time limits, and that end an episode in any way."""
    names = file.keys() & {"terminals", "dones", "timeouts", "episode_terminals"}
    flags = {name: file[name] != 0 for name in names}
    if "masks" in file:
        flags["masks"] = file["masks"] == 0
        check_masks(flags, keys["masks"])
    deciding = next(filter(flags.__contains__, ["masks", "terminals", "dones"]), "")
    require(deciding, "no key 'terminals', 'dones' or 'masks'")
    terminals = flags[deciding]
    ends = np.any([*flags.values()], 0)
    timeouts = flags.get("timeouts", False) | ends & ~terminals
    in_doubt = "timeouts" not in flags and (deciding == "dones" or not timeouts.any())
    if "next_observations" in file:
        in_doubt &= deciding == "dones"
        for end, start in zip(file["next_observations"].T, file["observations"].T, strict=True):  # takes little memory
            ends[:-1] |= abs(end[:-1] - start[1:]) > 1e-6
    if in_doubt:
        limit = limit or (shared_longest(ends) if deciding == "dones" else 0)
        timeouts = timeouts | count_time_limits(ends, limit)
    ends |= timeouts
    check_unused_flags(unused, np.append(ends[:-1], True))
    if in_doubt:
        if "next_observations" not in file and "episode_terminals" not in file:
            check_jumps(file["observations"], ends)
        guess = f"after {limit} steps" if limit else "never"
        warnings.warn(f"the dataset has no 'timeouts', so an episode is taken to reach its time limit {guess}")
    if deciding == "dones":
        terminals = terminals & ~timeouts
    return terminals, timeouts, ends
