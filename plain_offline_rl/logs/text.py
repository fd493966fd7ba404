"""The rows of a CSV file, which may be gzipped."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from plain_offline_rl.errors import InputError, blame, require

Rows = Iterator[tuple[int, list[str]]]  # each with its number, as a spreadsheet counts them

ENCODINGS = "utf-8", "utf-8-sig", "utf-16", "cp1252"  # a table of numbers has too few letters to tell others apart
SEPARATORS = ",;\t|"
SAMPLE_BYTES = 2**20


@dataclass
class Dialect:
    separator: str | None = None  # between a CSV file's cells, if it is not found; the word tab stands for a tab
    decimal_comma: bool = False  # numbers are written as 0,5
    encoding: str | None = None  # of a CSV file, if it is none of UTF-8, UTF-16 and cp1252
    skip_lines: int = 0  # lines to ignore at the top of a CSV file
    sheet: str | None = None  # the sheet to read, if a workbook has several
    time_format: str | None = None  # such as '%d/%m/%Y %H:%M', if the dates do not show it


class TextFile:
    def __init__(self, path: Path, dialect: Dialect) -> None:
        require(dialect.skip_lines >= 0, "--skip-lines must not be negative")
        self.path = path
        self.skip_lines = dialect.skip_lines
        with self.unpacked() as (file, packed):
            sample = file.read(SAMPLE_BYTES)
            share = packed.tell() / max(1, path.stat().st_size)
        require(sample, f"{path} is empty")
        self.expected_rows = round(max(sample.count(b"\n"), sample.count(b"\r")) / share)
        self.encoding = dialect.encoding or chardet.detect(sample, include_encodings=ENCODINGS)["encoding"]
        require(self.encoding, f"{path} is not text. A log is a CSV, .csv.gz, .xlsx or .parquet file")
        given = "\t" if dialect.separator == "tab" else dialect.separator
        require(not given or len(given) == 1, "--separator must be one character, or the word tab")
        self.separators = given or SEPARATORS  # among which the header decides
        self.separator = self.separators[0]

    @contextmanager
    def unpacked(self) -> Iterator[tuple[Any, io.BufferedReader]]:
        """The contents, and the file on the disk."""
        with blame(self.path, (OSError, EOFError, zlib.error)), self.path.open("rb") as packed:
            is_gzipped = self.path.suffix.lower() == ".gz"
            yield gzip.GzipFile(fileobj=packed) if is_gzipped else packed, packed

    def lines(self) -> Iterator[str]:
        """A byte that the encoding lacks is spelled out, so that it is harmless in a note and refused in a number."""
        with self.unpacked() as (file, _), blame(f"{self.path}, --encoding", (LookupError, UnicodeError)):
            text = io.TextIOWrapper(file, self.encoding, errors="backslashreplace")
            for line in islice(text, self.skip_lines, None):
                yield line.lstrip("\ufeff").replace("\0", "")

    def rows(self) -> Rows:
        reader = csv.reader(self.lines(), delimiter=self.separator, skipinitialspace=True, strict=True)
        number = self.skip_lines
        lines_read = 0
        try:
            for number, row in enumerate(reader, self.skip_lines + 1):
                if reader.line_num > lines_read + 1:
                    self.check_line_breaks(number, row)
                lines_read = reader.line_num
                yield number, row
        except csv.Error as error:
            raise InputError(f"{self.path}, row {number + 1}: a stray quote opens a cell ({error})") from error

    def check_line_breaks(self, number: int, row: list[str]) -> None:
        """A note may have several lines. One that holds a whole row's separators lies between two stray quotes."""
        for cell in row:
            if "\n" in cell and cell.count(self.separator) >= max(1, len(row) - 1):
                complaint = f"a stray quote opens the cell {cell[:40]!r}, which swallows the rows below it"
                raise InputError(f"{self.path}, row {number}: {complaint}")
