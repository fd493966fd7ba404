"""From a log's rows, in any order, to episodes in D4RL's layout."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from plain_offline_rl.aliases import Arrays
from plain_offline_rl.errors import InputError
from plain_offline_rl.logs.table import Log

VECTORS = "observations", "actions", "next_observations"


@dataclass(kw_only=True)
class Columns:
    observations: list[str]  # names, or patterns such as 'sensor_*', in the order that the policy will take them
    actions: list[str]  # likewise
    reward: str  # the reward for the row's action
    next_observations: list[str] | None = None  # if not given, those of the episode's following row
    episode: str | None = None  # tells the episodes apart; if not given, each ends at a flag or with its file
    time: str | None = None  # orders an episode's rows; if not given, they must be in order
    terminated: str | None = None  # true where the task itself ended, so that nothing could follow
    truncated: str | None = None  # true where an episode was cut short, as by a time limit
    done: str | None = None  # true at an end of either kind
    other_ends: Literal["terminated", "truncated"] | None = None  # the kind of an end that neither flag explains
    episode_ids: Literal["shared", "per-file"] | None = None  # whether an id in two files is one episode or two


def read_vectors(logs: list[Log], patterns: list[str]) -> np.ndarray:
    """The first file decides the order of the columns."""
    names = logs[0].match(patterns)
    print("Columns ", ", ".join(names))
    parts = [np.hstack([log.numbers(name) for name in names]) for log in logs]
    for log in logs:
        if sorted(log.match(patterns)) != sorted(set(names)):
            raise InputError(f"{log.path}: {patterns} must match the same columns in every file, and each only once")
    if len({part.shape[1] for part in parts}) > 1:
        raise InputError(f"the lists in {names} are not equally long in every file")
    return np.concatenate(parts)


def read_rows(logs: list[Log], columns: Columns) -> Arrays:
    rows = {key: read_vectors(logs, getattr(columns, key)) for key in VECTORS if getattr(columns, key)}
    rewards = read_vectors(logs, [columns.reward])
    if rewards.shape[1] != 1:
        raise InputError(f"--reward {columns.reward} must be one number in each row")
    if rows.get("next_observations", rows["observations"]).shape != rows["observations"].shape:
        raise InputError("--next-observations must name as many columns as --observations")
    rows["rewards"] = rewards[:, 0]
    for key in ("terminated", "truncated", "done"):
        name = getattr(columns, key)
        rows[key] = np.concatenate([log.flags(name) if name else np.zeros(len(log.rows), bool) for log in logs])
    rows["file"] = np.concatenate([np.full(len(log.rows), index) for index, log in enumerate(logs)])
    rows["row"] = np.concatenate([log.rows for log in logs])
    return rows


def number_episodes(logs: list[Log], files: np.ndarray, columns: Columns) -> np.ndarray:
    """By the order of their ids, so that the order of the rows does not matter."""
    if not columns.episode:
        return files
    table = pl.DataFrame({"file": files, "id": pl.concat(log.labels(columns.episode) for log in logs)})
    repeated = table.filter(pl.col("file").n_unique().over("id") > 1)
    if len(repeated) and not columns.episode_ids:
        raise InputError(f"episode {repeated['id'][0]!r} is in several files: pass --episode-ids shared or per-file")
    file = pl.col("file") * (columns.episode_ids == "per-file")
    number = pl.col("id").cast(pl.Float64, strict=False).alias("number")
    return table.select(pl.struct(file, number, "id").rank("dense")).to_series().to_numpy()


def arrange(logs: list[Log], columns: Columns) -> Arrays:
    """The rows of one episode after those of another, with `terminals` and `timeouts`."""
    rows = read_rows(logs, columns)
    rows["episode"] = number_episodes(logs, rows["file"], columns)
    rows["time"] = np.arange(len(rows["file"]))
    if columns.time:
        times = [log.times(columns.time).to_frame("time") for log in logs]
        rows["time"] = pl.concat(times, how="vertical_relaxed")["time"].to_numpy()
    order = np.lexsort([rows["time"], rows["episode"]])
    rows = {key: column[order] for key, column in rows.items()}

    def refuse(bad: np.ndarray, name: str | None, complaint: str) -> None:
        if bad.any():
            first = bad.argmax()
            place = f"{logs[rows['file'][first]].path}, row {rows['row'][first]}"
            raise InputError(f"{place}, column {name!r}: {complaint}" if name else f"{place}: {complaint}")

    last = np.append(rows["episode"][1:] != rows["episode"][:-1], True)
    same_time = ~last & (rows["time"] == np.roll(rows["time"], -1))
    refuse(
        same_time, columns.time, "another row of the episode has the same time. Is it repeated, or --episode missing?"
    )
    for key in ("terminated", "truncated", "done"):
        if columns.episode:
            refuse(rows[key] & ~last, getattr(columns, key), "the episode ends, but has later rows. Check --time")
        last |= rows[key]

    if columns.done and columns.truncated:
        rows["terminated"] |= rows["done"] & ~rows["truncated"]
    unexplained = last & ~rows["terminated"] & ~rows["truncated"]
    if columns.done:  # where it is false the log just stops, and beside --terminated it can only be a truncation
        unexplained &= rows["done"] & (not columns.terminated)
    if not columns.other_ends:
        advice = "Name the flags with --terminated and --truncated, or pass --other-ends terminated or truncated"
        refuse(unexplained, columns.episode or columns.done, f"an episode ends, and no flag says how. {advice}")
    rows["terminals"] = rows["terminated"] | unexplained & (columns.other_ends == "terminated")
    rows["timeouts"] = last & ~rows["terminals"]
    return {key: rows[key] for key in (*VECTORS, "rewards", "terminals", "timeouts") if key in rows}


def with_next_observations(rows: Arrays) -> Arrays:
    """If they were not logged, the last row of a truncated episode supplies one and is dropped itself."""
    if "next_observations" in rows:
        return rows
    following = np.roll(rows["observations"], -1, 0)
    following[rows["terminals"]] = rows["observations"][rows["terminals"]]  # nothing follows, and none is used
    kept = ~rows["timeouts"]
    if not kept.any():
        raise InputError("no row has a next observation, as every episode is one row long")
    timeouts = np.roll(rows["timeouts"], -1) & ~rows["terminals"]
    return {
        key: column[kept] for key, column in (rows | {"next_observations": following, "timeouts": timeouts}).items()
    }
