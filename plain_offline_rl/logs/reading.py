"""From files to tables of the columns that the user named."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from tqdm import tqdm

from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.logs.columns import VECTORS, Columns, Roles, assign, folded, match, positions
from plain_offline_rl.logs.table import Log
from plain_offline_rl.logs.text import Dialect, TextFile
from plain_offline_rl.logs.workbook import SUFFIXES, Workbook
from plain_offline_rl.memory import require_memory

TOP_ROWS = 100  # among which the header is
BATCH_CELLS = 50_000
TOTALS = r"(?i)\s*((grand )?totals?|sum|summe|mean|average|avg\.?)\s*:?\s*"
BYTES_PER_ROW = 150
BYTES_PER_CELL = 50


def count_matches(header: list[str], columns: Columns) -> int:
    return sum(bool(match(header, pattern)) for patterns in columns.patterns().values() for pattern in patterns)


def find_roles(path: Path, header: list[str], columns: Columns, advice: str) -> Roles:
    for patterns in columns.patterns().values():
        for pattern in patterns:
            shown = [name[:60] for name in header[:20]]
            require(match(header, pattern), f"{path} has no column {pattern!r} among {shown}. {advice}")
    with blame(path, InputError):
        return assign(header, columns)


def is_blank(row: list[str]) -> bool:
    return not any(map(str.strip, row))


class Grid:
    """A CSV file or a sheet. Its header is the first row that has the named columns."""

    def __init__(self, path: Path, columns: Columns, dialect: Dialect) -> None:
        self.path = path
        is_workbook = path.suffix.lower() in SUFFIXES
        self.file = Workbook(path, dialect.sheet) if is_workbook else TextFile(path, dialect)
        self.decimal_comma = dialect.decimal_comma and not is_workbook
        if isinstance(self.file, TextFile):
            self.file.separator = max(self.file.separators, key=partial(self.fit_of, self.file, columns))
        self.header_row, self.header = self.find_header(columns)
        advice = "Check the name" if is_workbook else "Check the name, --separator, --encoding and --skip-lines"
        self.roles = find_roles(path, self.header, columns, advice)
        self.expected_rows = self.file.expected_rows
        self.width = sum(map(len, self.roles.values()))

    def fit_of(self, file: TextFile, columns: Columns, separator: str) -> tuple[int, int]:
        """How many of the named columns the header has with this separator, and how many cells."""
        file.separator = separator
        with suppress(InputError):
            _, header = self.find_header(columns)
            return count_matches(header, columns), len(header)
        return 0, 0

    def find_header(self, columns: Columns) -> tuple[int, list[str]]:
        """If no row has them all, the one that has the most."""
        candidates = []
        for number, row in islice(self.file.rows(), TOP_ROWS):
            header = [cell.strip() for cell in row]
            if count_matches(header, columns) == sum(map(len, columns.patterns().values())):
                return number, header
            if not is_blank(row):
                candidates.append((number, header))
        require(candidates, f"{self.path} has no rows")
        return max(candidates, key=lambda candidate: count_matches(candidate[1], columns))

    def body(self) -> Iterator[tuple[int, list[str]]]:
        for number, row in self.file.rows():
            if number <= self.header_row or is_blank(row):
                continue
            if len(row) != len(self.header):
                counts = f"has {len(row)} cells, but the header has {len(self.header)}"
                raise InputError(f"{self.path}, row {number}: {counts}. It begins with {row[0][:40]!r}")
            yield number, row

    def read(self, progress: tqdm) -> Log:
        places = {name: positions(self.header, name)[0] for names in self.roles.values() for name in names}
        body = self.body()
        numbers, tables = [], []
        last_rows: list[list[str]] = []
        while batch := list(islice(body, 1 + BATCH_CELLS // len(self.header))):
            numbers.append(np.array([number for number, _ in batch]))
            cells = {name: [row[place].strip() or None for _, row in batch] for name, place in places.items()}
            tables.append(pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String)))
            progress.update(len(batch))
            last_rows = [*last_rows, *(row for _, row in batch[-2:])][-2:]
        require(tables, f"{self.path} has no rows")
        log = Log(self.path, pl.concat(tables), np.concatenate(numbers), self.decimal_comma)
        self.check_margins(log, last_rows)
        return log

    def check_margins(self, log: Log, last_rows: list[list[str]]) -> None:
        """A row of units under the header, or of totals at the end."""
        if len(log.rows) < 3:
            return
        names = [name for role in (*VECTORS, "reward") for name in self.roles.get(role, [])]
        firsts = np.array([log.as_floats(log.column(name).head(2)) for name in names])
        has_units = np.isnan(firsts[:, 0]).all() and np.isfinite(firsts[:, 1]).all()
        has_units &= any(log.column(name)[0] for name in names)
        require(
            not has_units, f"{self.path}, row {log.rows[0]}: it holds units or other text, and no numbers. Delete it"
        )

        is_labelled = any(re.fullmatch(TOTALS, cell) and cell != above for above, cell in zip(*last_rows, strict=True))
        columns = (log.as_floats(log.column(name)) for name in names)
        sums = [np.isclose(column[-1], np.nansum(column[:-1]), 1e-3, 0) for column in columns if abs(column[-1]) > 0]
        adds_up = len(log.rows) > 10 and len(sums) > 1 and all(sums)
        require(
            not (is_labelled or adds_up), f"{self.path}, row {log.rows[-1]}: it holds the columns' totals. Delete it"
        )


class Parquet:
    """Its rows are counted from 1."""

    def __init__(self, path: Path, columns: Columns, dialect: Dialect) -> None:
        self.path = path
        self.decimal_comma = dialect.decimal_comma
        with self.blame():
            whole = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
            header = whole.collect_schema().names()
            self.roles = find_roles(path, header, columns, "Check the name")
            wanted = [name for names in self.roles.values() for name in names]
            self.table = whole.select(pl.nth(positions(header, name)[0]).alias(name) for name in wanted)
            self.expected_rows = whole.select(pl.len()).collect().item()
            require(self.expected_rows, f"{path} has no rows")
            first = self.table.head(1).collect().row(0)
        self.width = sum(len(cell) if isinstance(cell, list) else 1 for cell in first)

    def blame(self) -> AbstractContextManager[None]:
        return blame(f"{self.path} cannot be read as Parquet", (OSError, pl.exceptions.PolarsError))

    def read(self, progress: tqdm) -> Log:
        with self.blame():
            cells = self.table.collect()
        progress.update(len(cells))
        filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        require(filled.any(), f"{self.path} has no rows")
        return Log(self.path, cells.filter(filled), np.flatnonzero(filled.to_numpy()) + 1, self.decimal_comma)


def open_log(path: Path, columns: Columns, dialect: Dialect) -> Grid | Parquet:
    require(path.is_file(), f"{path} is not a file" if path.exists() else f"{path} does not exist")
    kind = Parquet if path.suffix.lower() in (".parquet", ".pq") else Grid
    return kind(path, columns, dialect)


def check_same_columns(file: Grid | Parquet, first: Grid | Parquet) -> None:
    for role, names in file.roles.items():
        same = sorted(map(folded, names)) == sorted(map(folded, first.roles[role]))
        require(same, f"{file.path} has the columns {names}, where {first.path} has {first.roles[role]}")


def read_logs(paths: list[Path], columns: Columns, dialect: Dialect) -> tuple[list[Log], Roles]:
    """The first file decides the names and the order of the columns."""
    files = [open_log(path, columns, dialect) for path in paths]
    for file in files:
        check_same_columns(file, files[0])
    rows = sum(file.expected_rows for file in files)
    needed = sum(file.expected_rows * (BYTES_PER_ROW + BYTES_PER_CELL * file.width) for file in files)
    require_memory(needed, f"converting about {rows:,} rows", "Convert fewer rows or columns")
    with tqdm(desc="Reading", total=rows, unit=" rows", unit_scale=True, delay=2, leave=False) as progress:
        return [file.read(progress) for file in files], files[0].roles
