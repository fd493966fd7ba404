"""The rows of a spreadsheet."""

import zipfile
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from plain_offline_rl.errors import blame, require
from plain_offline_rl.logs.text import Rows
from plain_offline_rl.memory import require_memory

SUFFIXES = ".xlsx", ".xlsm", ".ods"
BYTES_PER_XML_BYTE = 3


class Workbook:
    def __init__(self, path: Path, sheet: str | None) -> None:
        with blame(f"{path} cannot be read as a workbook", (OSError, zipfile.BadZipFile, CalamineError)):
            with zipfile.ZipFile(path) as archive:
                size = sum(part.file_size for part in archive.infolist())
            require_memory(BYTES_PER_XML_BYTE * size, f"opening {path}", "Save it as CSV")
            with CalamineWorkbook.from_path(path) as book:
                names = book.sheet_names
                require(sheet in (None, *names), f"{path} has no sheet {sheet!r} among {names}")
                sheets = {name: book.get_sheet_by_name(name) for name in ([sheet] if sheet else names)}
        filled = [name for name in sheets if sheets[name].height]
        require(filled, f"{path} has no rows")
        require(len(filled) == 1, f"{path} has the sheets {filled}: name one with --sheet")
        self.sheet = sheets[filled[0]]
        self.expected_rows = self.sheet.height

    def rows(self) -> Rows:
        for number, row in enumerate(self.sheet.iter_rows(), 1):
            yield number, list(map(str, row))
