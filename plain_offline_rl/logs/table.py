"""A log's cells as numbers and flags. Each row remembers where it came from, so that a fault can be named."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from plain_offline_rl.errors import InputError
from plain_offline_rl.logs.columns import positions

WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass
class Log:
    """One file."""

    path: Path
    cells: pl.DataFrame
    rows: np.ndarray  # the number of each in the file
    decimal_comma: bool

    def column(self, name: str) -> pl.Series:
        return self.cells.to_series(positions(self.cells.columns, name)[0])

    def check(self, good: np.ndarray, cells: pl.Series, complaint: str) -> None:
        if not good.all():
            index = int(good.argmin())
            value = "an empty cell" if cells[index] is None else repr(cells[index])[:80]
            raise InputError(f"{self.path}, row {self.rows[index]}, column {cells.name!r}: {value} {complaint}")

    def as_floats(self, cells: pl.Series) -> np.ndarray:
        """NaN where a cell holds no number."""
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            return cells.cast(pl.Float64).to_numpy()
        if cells.dtype != pl.String:
            raise InputError(f"{self.path}, column {cells.name!r}: holds {cells.dtype}, not numbers")
        if self.decimal_comma:
            cells = cells.str.replace_many({",": ".", ".": ","})  # so that 1.234 is refused
        values = cells.cast(pl.Float64, strict=False)
        if values.has_nulls():
            plain = cells.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-").str.to_lowercase()
            values = plain.replace_strict(WORDS, default=plain.cast(pl.Float64, strict=False))
        return values.to_numpy()

    def components(self, name: str) -> list[pl.Series]:
        """A Parquet column of lists has several."""
        cells = self.column(name)
        if not isinstance(cells.dtype, pl.List | pl.Array):
            return [cells]
        lists = cells.cast(pl.List(cells.dtype.inner))
        sizes = lists.list.len()
        size = next(iter(sizes.drop_nulls()), 0) or 1
        self.check((sizes == size).fill_null(True).to_numpy(), cells, "is empty, or not as long as the first list")
        return [lists.list.get(index).alias(f"{name}[{index}]") for index in range(size)]

    def numbers(self, cells: pl.Series, may_be_empty: bool = False) -> np.ndarray:
        """NaN where a cell is empty."""
        values = self.as_floats(cells)
        good = abs(values) <= np.finfo(np.float32).max
        if may_be_empty:
            good |= (cells.fill_nan(None) if cells.dtype.is_float() else cells).is_null().to_numpy()
        self.check(good, cells, "is no finite number" + self.advice(cells[int(good.argmin())]))
        return values.astype(np.float32)

    def advice(self, cell: object) -> str:
        if self.decimal_comma:
            return ". With --decimal-comma, a number has no point" if "." in str(cell) else ""
        if "," in str(cell):
            return ". Save it without thousands separators, or pass --decimal-comma if that is its decimal mark"
        return ""

    def flags(self, name: str) -> np.ndarray:
        cells = self.column(name)
        values = self.as_floats(cells)
        self.check(np.isin(values, (0, 1)), cells, "is none of 0, 1, true, false, yes and no")
        return values == 1


@dataclass
class Places:
    """Where each row of all the logs came from."""

    logs: list[Log]
    order: np.ndarray  # each row's index among the rows of one log after those of another

    def describe(self, marked: np.ndarray) -> str:
        """The first of the marked rows."""
        index = self.order[marked.argmax()]
        path = self.logs[file_indices(self.logs)[index]].path
        row = np.concatenate([log.rows for log in self.logs])[index]
        return f"{path}, row {row}"

    def refuse(self, bad: np.ndarray, name: str | None, complaint: str) -> None:
        if bad.any():
            column = f", column {name!r}" if name else ""
            raise InputError(f"{self.describe(bad)}{column}: {complaint}")


def file_indices(logs: list[Log]) -> np.ndarray:
    """For each row."""
    return np.repeat(np.arange(len(logs)), [len(log.rows) for log in logs])


def read_numbers(logs: list[Log], names: list[str], may_be_empty: bool) -> tuple[list[str], np.ndarray]:
    """The name of each component, and the values of all the logs, shaped (rows, components)."""
    labels, columns = [], []
    for name in names:
        parts = [log.components(name) for log in logs]
        if len(set(map(len, parts))) > 1:
            raise InputError(f"the lists in column {name!r} are not equally long in every file")
        for component in zip(*parts, strict=True):
            labels.append(component[0].name)
            values = [log.numbers(cells, may_be_empty) for log, cells in zip(logs, component, strict=True)]
            columns.append(np.concatenate(values))
    return labels, np.stack(columns, 1)
