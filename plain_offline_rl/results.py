"""A run's evaluations, in words and as `evals.csv`."""

import csv
import io
from contextlib import suppress
from pathlib import Path

from plain_offline_rl.contract import Row
from plain_offline_rl.files import read_csv


def describe(result: Row) -> str:
    if result["return_mean"] is None:
        return "no simulator, so no score"
    score = "no reference scores" if result["normalized_score"] is None else f"score {result['normalized_score']:.1f}"
    return f"return {result['return_mean']:.1f} +- {result['return_std']:.1f}, {score}"


def best_of(evals: list[Row]) -> Row | None:
    """There is none without a simulator."""
    score = "return_mean" if evals[-1]["normalized_score"] is None else "normalized_score"
    return None if evals[-1][score] is None else max(evals, key=lambda row: row[score])


def as_table(rows: list[Row]) -> bytes:
    text = io.StringIO()
    table = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
    table.writeheader()
    table.writerows(rows)
    return text.getvalue().encode()


def has_results(folder: Path, evals: list[Row]) -> bool:
    """Whether `evals.csv`, which a run writes last, is up to date."""
    columns = {key for row in evals for key in row}
    rows = [{key: "" if row.get(key) is None else str(row[key]) for key in columns} for row in evals]
    with suppress(OSError, ValueError, csv.Error):
        return read_csv(folder / "evals.csv") == rows
    return False
