"""Whether each number is one that the plant could have given."""

import shlex
from dataclasses import dataclass, field

import numpy as np

from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import require
from plain_offline_rl.logs.columns import Roles, match
from plain_offline_rl.logs.extremes import far_cells
from plain_offline_rl.logs.table import Places


@dataclass
class Ranges:
    action_low: list[float] | None = None  # the least that each actuator takes, in the order of --actions
    action_high: list[float] | None = None  # likewise the greatest
    real_extremes: list[str] = field(default_factory=list)  # the columns whose few far values are no faults


def action_limits(ranges: Ranges, names: list[str]) -> Arrays:
    """Empty if none were given."""
    if ranges.action_low is None and ranges.action_high is None:
        return {}
    low = np.array(ranges.action_low or [], np.float64)
    high = np.array(ranges.action_high or [], np.float64)
    require(len(low) == len(high) == len(names), f"--action-low and --action-high each need a number for {names}")
    require((abs(np.r_[low, high]) <= np.finfo(np.float32).max).all(), "the limits of the actions must be finite")
    for name, least, greatest in zip(names, low, high, strict=True):
        require(least < greatest, f"--action-low must be below --action-high, but is not for {name!r}")
    return {"action_low": low, "action_high": high}


def refuse_value(places: Places, bad: np.ndarray, name: str, column: np.ndarray, complaint: str) -> None:
    places.refuse(bad, name, f"{column[bad.argmax()]!s} {complaint}")


def check_limits(actions: np.ndarray, names: list[str], limits: Arrays, places: Places) -> None:
    for name, column, low, high in zip(names, actions.T, limits["action_low"], limits["action_high"], strict=True):
        outside = (column < np.float32(low)) | (column > np.float32(high))  # rounded as the actions were
        refuse_value(places, outside, name, column, f"is outside the action's limits, {low:.8g} to {high:.8g}")


def real_components(patterns: list[str], names: Roles) -> set[str]:
    """The name of a column of lists stands for all its components."""
    components = [name for group in names.values() for name in group]
    real = set()
    for pattern in patterns:
        found = match(components, pattern) or match(components, f"{pattern}[[]*]")
        require(found, f"--real-extremes {pattern} is none of the observations, actions and reward")
        real |= {name.casefold() for name in found}
    return real


def check_extremes(rows: Arrays, names: Roles, ranges: Ranges, places: Places, terminals: np.ndarray) -> None:
    """A termination's reward is the episode's outcome, and may be of any size."""
    real = real_components(ranges.real_extremes, names)
    for role in names:
        for name, column in zip(names[role], rows[role].T, strict=True):
            if name.casefold() in real or (role == "actions" and ranges.action_low):
                continue
            far = far_cells(column, ~terminals if role == "reward" else None)
            rest = column[~np.isnan(column) & ~far]
            if far.any():
                complaint = f"lies far outside the rest, which is from {rest.min():.6g} to {rest.max():.6g}"
                advice = f"If such values ({far.sum():,} in all) are real, pass --real-extremes {shlex.quote(name)}"
                advice += ". Otherwise mend or delete those rows"
                refuse_value(places, far, name, column, f"{complaint}. {advice}")
