"""The named columns of CSV and Parquet files, as one table in which each row remembers where it came from."""

import fnmatch
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from plain_offline_rl.errors import InputError

FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


@dataclass
class Dialect:
    separator: str = ","  # between a CSV file's cells; the word tab stands for a tab
    decimal_comma: bool = False  # numbers are written as 0,5
    encoding: str = "utf-8"  # of a CSV file, such as cp1252 or utf-16
    skip_lines: int = 0  # lines above a CSV file's header


def read_csv(path: Path, dialect: Dialect) -> tuple[list[str], pl.DataFrame]:
    """The header, and every cell below it as text."""
    text = path.read_text(dialect.encoding).removeprefix("\ufeff").split("\n", dialect.skip_lines)[-1]
    separator = "\t" if dialect.separator == "tab" else dialect.separator
    read = partial(pl.read_csv, separator=separator, has_header=False, infer_schema=False, truncate_ragged_lines=True)
    header = [(name or "").strip() for name in read(text.encode(), n_rows=1).row(0)]
    one_wider = separator * len(header) + "\n"  # so that a row with too many cells can be named
    cells = read((one_wider + text).encode()).slice(2).select(pl.all().str.strip_chars().replace("", None))
    too_long = cells.to_series(-1).is_not_null().arg_true()
    if len(too_long):
        raise ValueError(f"row {too_long[0] + dialect.skip_lines + 2} has more cells than the header's {len(header)}")
    return header, cells


class Log:
    """One file. Its rows are counted as a spreadsheet counts them, or in Parquet from 1."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path = path
        self.dialect = dialect
        try:
            if path.suffix.lower() in (".parquet", ".pq"):
                cells = pl.read_parquet(path, glob=False)
                self.header = cells.columns
                first = 1
            else:
                self.header, cells = read_csv(path, dialect)
                first = dialect.skip_lines + 2
        except UnicodeError as error:
            raise InputError(f"{path} is not {dialect.encoding} text: give its --encoding ({error})") from error
        except (pl.exceptions.PolarsError, LookupError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"{path} cannot be read as a table: {cause}. Check --separator and --skip-lines"
            ) from error
        filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        self.cells = cells.filter(filled)
        self.rows = np.flatnonzero(filled.to_numpy()) + first
        if self.cells.is_empty():
            raise InputError(f"{path} has no rows")

    def match(self, patterns: list[str]) -> list[str]:
        """The names of the columns. Those that one pattern matches are in the file's order."""
        names = []
        for pattern in patterns:
            found = [name for name in self.header if name == pattern]
            found = found or [name for name in self.header if fnmatch.fnmatchcase(name, pattern)]
            if not found:
                advice = "Check the name, --separator and --skip-lines"
                raise InputError(f"{self.path} has no column {pattern!r} among {self.header[:20]}. {advice}")
            names += found
        return names

    def column(self, name: str) -> pl.Series:
        if self.header.count(name) != 1:
            raise InputError(f"{self.path} has {self.header.count(name)} columns named {name!r}, and needs one")
        return self.cells.to_series(self.header.index(name)).alias(name)

    def check(self, good: np.ndarray, cells: pl.Series, complaint: str) -> None:
        if not good.all():
            index = int(good.argmin())
            value = "an empty cell" if cells[index] is None else repr(cells[index])
            raise InputError(f"{self.path}, row {self.rows[index]}, column {cells.name!r}: {value} {complaint}")

    def as_floats(self, cells: pl.Series) -> np.ndarray:
        """NaN where a cell holds no number."""
        if cells.dtype == pl.String:
            cells = cells.str.to_lowercase().replace(FLAGS)
            if self.dialect.decimal_comma:
                cells = cells.str.replace_many({",": ".", ".": ","})  # so that 1.234 is refused
        elif not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            raise InputError(f"{self.path}, column {cells.name!r}: holds {cells.dtype}, not numbers")
        return cells.cast(pl.Float64, strict=False).to_numpy()

    def numbers(self, name: str) -> np.ndarray:
        """Shaped (rows, components). A Parquet column of lists has several components."""
        cells = self.column(name)
        parts = [cells]
        if isinstance(cells.dtype, pl.List | pl.Array):
            lists = cells.cast(pl.List(cells.dtype.inner))
            sizes = lists.list.len().fill_null(0).to_numpy()
            self.check((sizes == sizes[0]) & (sizes > 0), cells, "is empty, or not as long as the first row's list")
            parts = [lists.list.get(index) for index in range(sizes[0])]
        columns = [self.as_floats(part) for part in parts]
        for part, values in zip(parts, columns, strict=True):
            good = abs(values) <= np.finfo(np.float32).max
            has_comma = part.dtype == pl.String and part.str.contains(",").any() and not self.dialect.decimal_comma
            self.check(good, part, "is no finite number" + ". Does it need --decimal-comma?" * has_comma)
        return np.stack(columns, 1).astype(np.float32)

    def flags(self, name: str) -> np.ndarray:
        cells = self.column(name)
        values = self.as_floats(cells)
        self.check(np.isin(values, (0, 1)), cells, "is none of 0, 1, true, false, yes and no")
        return values == 1

    def labels(self, name: str) -> pl.Series:
        cells = self.column(name)
        self.check(cells.is_not_null().to_numpy(), cells, "names no episode")
        return cells.cast(pl.String)

    def times(self, name: str) -> pl.Series:
        """Numbers, or dates and times in the one form that cannot be misread."""
        cells = self.column(name)
        if cells.dtype.is_temporal() or cells.dtype.is_integer():
            times = cells.dt.timestamp("ns") if cells.dtype in (pl.Datetime, pl.Date) else cells.to_physical()
        elif cells.dtype == pl.String and cells.str.contains(r"^\d{4}-").any():
            with_time = cells.str.replace(" ", "T").str.replace(r"^(.{10})$", "${1}T00:00:00")
            in_zone = with_time.str.replace("Z$", "+00:00").str.replace(r"^([^T]*T[\d:.]*)$", "${1}+00:00")
            times = in_zone.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", strict=False, time_unit="ns").dt.timestamp("ns")
        else:
            whole = cells.cast(pl.Int64, strict=False)  # a float would round nanoseconds
            is_whole = cells.dtype == pl.String and not whole.has_nulls()
            times = whole if is_whole else pl.Series(self.as_floats(cells), nan_to_null=True)
        self.check(times.is_not_null().to_numpy(), cells, "is no number, nor a time such as 2025-01-31 14:05:00")
        return times
