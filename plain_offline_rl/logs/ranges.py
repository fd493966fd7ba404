"""Whether each number is one that the plant could have given."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plain_offline_rl.errors import InputError, require
from plain_offline_rl.logs.episodes import Columns
from plain_offline_rl.logs.extremes import far_cells
from plain_offline_rl.logs.table import Log


@dataclass
class Ranges:
    action_low: list[float] | None = None  # the least that each actuator takes, in the order of --actions
    action_high: list[float] | None = None  # the greatest
    real_extremes: list[str] = field(default_factory=list)  # columns whose few far values are real


def components(logs: list[Log], patterns: list[str]) -> dict[str, np.ndarray]:
    found = {}
    for name in logs[0].match(patterns):
        values = np.concatenate([log.numbers(name) for log in logs])
        for index, column in enumerate(values.T):
            found[name if values.shape[1] == 1 else f"{name}[{index}]"] = column
    return found


def check_ranges(logs: list[Log], columns: Columns, ranges: Ranges) -> dict[str, Any]:
    """The attributes of the dataset."""

    def refuse(bad: np.ndarray, name: str, column: np.ndarray, complaint: str) -> None:
        if bad.any():
            path, row = [(log.path, row) for log in logs for row in log.rows][bad.argmax()]
            raise InputError(f"{path}, row {row}, column {name!r}: {column[bad.argmax()]:g} {complaint}")

    observations = components(logs, columns.observations)
    actions = components(logs, columns.actions)
    attributes: dict[str, Any] = {"observation_names": list(observations), "action_names": list(actions)}
    judged = observations | components(logs, [columns.reward, *(columns.next_observations or [])])
    if ranges.action_low is None and ranges.action_high is None:
        judged |= actions
    else:
        lows, highs = np.array(ranges.action_low or [], float), np.array(ranges.action_high or [], float)
        require(len(lows) == len(highs) == len(actions), "--action-low and --action-high need a number for each action")
        for (name, column), low, high in zip(actions.items(), lows, highs, strict=True):
            outside = (column < np.float32(low)) | (column > np.float32(high))
            refuse(outside, name, column, f"is outside the limits, {low:g} to {high:g}")
        attributes |= {"action_low": lows, "action_high": highs}
    for name, column in judged.items():
        if name not in ranges.real_extremes:
            refuse(
                far_cells(column), name, column, f"is far outside the rest. If it is real, pass --real-extremes {name}"
            )
    return attributes | {"checked": True}
