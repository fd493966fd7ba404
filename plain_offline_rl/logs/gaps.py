"""Where rows are missing from an episode."""

import numpy as np

from plain_offline_rl.logs.table import Places

LONG = 1.5  # times the usual step: halfway to one missing row
SHORT = 0.5
MOST_LONG = 1 / 3  # of the steps of a regular log
MOST_SHORT = 0.05


def longest_step(steps: np.ndarray, joined: np.ndarray, places: Places, name: str) -> float:
    """The longest that is no gap. `steps` holds the time to the next row, which counts only where it is `joined`."""
    if not joined.any():
        return np.inf
    usual = float(np.quantile(steps[joined], 0.5, method="lower"))
    long = joined & (steps > LONG * usual)
    short = joined & (steps <= SHORT * usual)
    advice = "If steps are irregular on purpose, pass the longest that is no gap as --max-step, or --max-step inf"
    for odd, most, kind in (long, MOST_LONG, "longer"), (short, MOST_SHORT, "shorter"):
        if odd.sum() > most * joined.sum():
            counts = f"{odd.sum():,} of {joined.sum():,} steps are much {kind} than the usual {usual:g}"
            places.refuse(odd, name, f"{counts}, as the next one is, so gaps cannot be told. {advice}")

    forwards = np.diff(places.order, append=0) > 0
    turns = joined & np.roll(joined, 1) & (forwards != np.roll(forwards, 1))
    shuffled = short & (turns | np.roll(turns, -1))
    complaint = "its time falls between those of other rows, as when a clock is put back or two logs overlap"
    places.refuse(shuffled, name, f"{complaint}. {advice}")
    return LONG * usual
