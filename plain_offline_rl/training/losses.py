"""A run's `losses.csv`."""

import csv
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from plain_offline_rl.contract import Row
from plain_offline_rl.files import atomic_write, read_csv
from plain_offline_rl.results import as_table

UNWRITABLE = OSError, ValueError, KeyError, csv.Error
WAITING = ".losses.waiting"  # rows that could not be added, as while a spreadsheet has the file open


def whole_rows(path: Path) -> list[Row]:
    """A kill may have cut the last one short."""
    return [row for row in read_csv(path) if None not in row.values()] if path.exists() else []


def rewrite(path: Path, rows: list[Row]) -> None:
    with atomic_write(path) as file:
        file.write(as_table(rows))


def drop_losses_after(folder: Path, step: int) -> None:
    """A resumed run repeats the steps after its checkpoint."""
    path = folder / "losses.csv"
    with suppress(*UNWRITABLE):
        (folder / WAITING).unlink(missing_ok=True)
        if kept := [row for row in whole_rows(path) if int(row["step"]) <= step]:
            rewrite(path, kept)
        else:
            path.unlink(missing_ok=True)


def add_rows(path: Path, rows: list[Row]) -> None:
    """The file is written anew only for a new column."""
    columns = []
    if path.exists():
        with path.open(encoding="utf-8-sig", newline="") as file:
            columns = next(csv.reader(file), [])
    if all(row.keys() <= {*columns} for row in rows):
        with path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, columns, lineterminator="\n").writerows(rows)
    else:
        rewrite(path, whole_rows(path) + rows)


def keep_losses(folder: Path, step: int, losses: Mapping[str, float]) -> None:
    """Add a row to `losses.csv`. A failed write does not stop training, and is made up for by the next."""
    if not losses:
        return
    waiting = folder / WAITING
    with suppress(*UNWRITABLE):
        rows = json.loads(waiting.read_bytes()) if waiting.exists() else []
        rows.append({"step": step, **losses})
        try:
            add_rows(folder / "losses.csv", rows)
        except PermissionError:
            with atomic_write(waiting) as file:
                file.write(json.dumps(rows).encode())
        else:
            waiting.unlink(missing_ok=True)
