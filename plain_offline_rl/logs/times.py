"""A log's times as numbers."""

import warnings

import numpy as np
import polars as pl

from plain_offline_rl.errors import blame, needs_extra, require
from plain_offline_rl.logs.table import Log

NANOSECONDS = 10**9
SAMPLES = 24  # cells from which the format is guessed


def possible_formats(cells: pl.Series) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    sample = cells.gather_every(1 + len(cells) // SAMPLES)
    with warnings.catch_warnings(action="ignore"):  # it warns when a date allows only the other order
        guesses = {guess_datetime_format(cell, dayfirst) for cell in sample for dayfirst in (False, True)}
    formats = [form for form in guesses if form and not (form.startswith("%Y") and form.find("%d") < form.find("%m"))]
    return ["ISO8601", *sorted(formats)]


def parse_dates(log: Log, cells: pl.Series, time_format: str | None) -> np.ndarray:
    """In nanoseconds. Every format that reads all the cells must read them alike."""
    with needs_extra("tools"):
        import pandas as pd  # slow to import, and only dates need it

    texts = cells.to_numpy()
    readings = {}
    for form in [time_format] if time_format else possible_formats(cells):
        with blame(f"{log.path}, column {cells.name!r}, read as {form!r}", ValueError):
            readings[form] = pd.to_datetime(texts, format=form, utc=True, errors="coerce").as_unit("ns")
    best = min(readings, key=lambda form: readings[form].isna().sum())
    advice = "Check the cell, or give the form of the times, as in --time-format '%d/%m/%y %I:%M %p'"
    log.check(readings[best].notna(), cells, f"is no time like the rest, or of no known form. {advice}")
    for form, reading in readings.items():
        if not reading.hasnans:
            advice = f"Pass --time-format '{best}' or '{form}'"
            log.check(reading == readings[best], cells, f"could have the day or the month first. {advice}")
    return readings[best].asi8


def times_of(log: Log, name: str, time_format: str | None) -> tuple[np.ndarray, int]:
    """The times, and how many of their units make one of --max-step's."""
    cells = log.column(name)
    log.check(cells.is_not_null().to_numpy(), cells, "is no time")
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.timestamp("ns").to_numpy(), NANOSECONDS
    if cells.dtype.is_temporal():
        return cells.cast(pl.Duration("ns")).to_physical().to_numpy(), NANOSECONDS
    values = log.as_floats(cells)
    is_number = np.isfinite(values)
    if cells.dtype == pl.String and (time_format or is_number.mean() < 0.5):
        return parse_dates(log, cells, time_format), NANOSECONDS
    log.check(is_number, cells, "is no finite number, as the other times are")
    whole = cells.cast(pl.Int64, strict=False)  # a float would round nanoseconds
    is_whole = np.array_equal(whole.cast(pl.Float64).to_numpy(), values)
    return whole.to_numpy() if is_whole else values, 1


def read_times(logs: list[Log], name: str, time_format: str | None) -> tuple[np.ndarray, int]:
    times, units = zip(*(times_of(log, name, time_format) for log in logs), strict=True)
    for log, unit in zip(logs, units, strict=True):
        require(unit == units[0], f"column {name!r} has dates in only one of {logs[0].path} and {log.path}")
    return np.concatenate(times), units[0]
