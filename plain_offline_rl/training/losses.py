"""A run's `losses.csv`."""

import csv
import io
from contextlib import suppress
from pathlib import Path

from plain_offline_rl.aliases import Row
from plain_offline_rl.files import atomic_write, read_csv


class LossLog:
    """A failed write, as while a spreadsheet has the file open, is made up for by the next."""

    def __init__(self, path: Path, last_step: int) -> None:
        self.path = path
        self.rows: list[Row] = []
        with suppress(OSError, ValueError, KeyError, csv.Error):  # a resumed run repeats the steps after its checkpoint
            self.rows = [row for row in read_csv(path) if None not in row.values() and int(row["step"]) <= last_step]
        self.columns = [*self.rows[0]] if self.rows else ["step"]
        self.up_to_date = False

    def as_text(self, rows: list[Row]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self.columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()

    def add(self, step: int, losses: Row) -> None:
        self.rows.append(losses | {"step": step})
        new_columns = [key for key in losses if key not in self.columns]
        self.columns += new_columns
        may_append = self.up_to_date and not new_columns
        self.up_to_date = False
        with suppress(OSError):
            if may_append:
                with self.path.open("ab") as file:
                    file.write(self.as_text(self.rows[-1:]))
            else:
                header = {key: key for key in self.columns}
                with atomic_write(self.path) as whole:
                    whole.write(self.as_text([header, *self.rows]))
            self.up_to_date = True
