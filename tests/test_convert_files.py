"""The converter reads files as people save them, or names the fault."""

import datetime
import gzip
from pathlib import Path

import polars as pl
import pytest

from helpers import refusal
from plain_offline_rl.logs import convert
from sample_logs import ALL, EXPECTED, HEADER, ROWS, TEXT, converted, log, table, with_column


def with_notes(*notes):
    rows = [f"{row},{note}" for row, note in zip(ROWS, [*notes, *[""] * 6], strict=False)]
    return "\n".join([HEADER + ",note", *rows])


SAVED = {
    "Excel's UTF-8": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "spaces": TEXT.replace(",", " , "),
    "quotes": '"' + TEXT.replace(",", '","').replace("\n", '"\n"')[:-1],
    "empty rows": TEXT.replace("\n10,0", "\n\n,,,,,,,\n10,0") + "\n\n",
    "an index column": "," + TEXT.replace("\n", "\n7,")[:-2],
    "words for flags": TEXT.replace("1,0\n", "TRUE,no\n"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 3),
    "semicolons": TEXT.replace(",", ";"),
    "tabs": TEXT.replace(",", "\t"),
    "capitals": TEXT.upper(),
    "an empty first line": "\n" + TEXT,
    "a title": "Plant 4, line 2\n\n" + TEXT.replace(",", ";"),
    "a padded title": "Plant 4,,,,,,,\n,,,,,,,\n" + TEXT,
    "typeset minus signs": TEXT.replace("-", "\N{MINUS SIGN}"),
    "notes": with_notes('"hot,\nthen cold"', '3" pipe', '"a ""b"""', "end\0"),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_need_no_flags(form):
    assert converted(log(SAVED[form]), *ALL) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_common_encodings_need_no_flag(encoding):
    assert converted(log(TEXT.replace(",r,", ",€ à °C,"), encoding=encoding), *ALL, "--reward", "€ à °C") == EXPECTED


@pytest.mark.parametrize(
    ("text", "encoding", "flags"),
    [
        (TEXT.replace(",", ";").replace(".", ","), "utf-8", ["--decimal-comma"]),
        (TEXT.replace(",", ":"), "utf-8", ["--separator", ":"]),
        (TEXT.replace(",r,", ",доход,"), "cp1251", ["--encoding", "cp1251"]),
    ],
)
def test_a_flag_that_a_file_needs_is_asked_for(text, encoding, flags):
    command = [log(text, encoding=encoding), *ALL, "--reward", "доход" if encoding == "cp1251" else "r"]
    assert flags[0] in refusal(convert, *command)
    assert converted(*command, *flags) == EXPECTED


def test_skipped_lines_still_count_as_rows():
    text = '"Plant" 4\n\n' + TEXT.replace(",", "\t")
    flags = [*ALL, "--skip-lines", "2", "--separator", "tab"]
    assert converted(log(text), *flags) == EXPECTED
    assert "row 5, column 'u'" in refusal(convert, log(text.replace("0.25", "?")), *flags)


def test_a_gzipped_file_is_read_unless_it_is_cut_short():
    packed = gzip.compress(TEXT.encode())
    Path("log.csv.gz").write_bytes(packed)
    assert converted("log.csv.gz", *ALL) == EXPECTED
    Path("log.csv.gz").write_bytes(packed[:-12])
    assert "log.csv.gz: Compressed file ended" in refusal(convert, "log.csv.gz", *ALL)


def test_a_workbook_is_read_by_its_sheet():
    """Its sheets hold the sample log from cell B4, with dates that pass midnight. The second lacks an action."""
    book = str(Path(__file__).parent / "data" / "log.xlsx")
    assert "['whole', 'holed']: name one with --sheet" in refusal(convert, book, *ALL)
    assert converted(book, *ALL, "--sheet", "whole") == EXPECTED
    assert "row 6, column 'u': an empty cell" in refusal(convert, book, *ALL, "--sheet", "holed")


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet", "log.csv.gz"])
def test_a_file_that_is_not_of_its_kind_is_named(name):
    assert name in refusal(convert, log(name=name), *ALL)


def test_parquet_may_hold_lists_booleans_and_times():
    start = datetime.datetime(2025, 1, 31, 23, 59, 51)
    cells = pl.read_csv(log()).reverse()
    cells = cells.with_columns(
        pl.col("fell", "cut") == 1, x=pl.concat_list("x1", "x2"), t=start + pl.duration(seconds="t")
    )
    cells.drop("x1", "x2").write_parquet("[log].parquet")
    assert converted("[log].parquet", *ALL) == EXPECTED


@pytest.mark.parametrize(
    "times",
    [
        ["2025-01-31 23:59:59.5", "2025-02-01", "2025-02-01T00:00:00.5"],
        ["2025-10-26T02:59:00+02:00", "2025-10-26T02:00:00+01:00", "2025-10-26T01:01:00Z"],
        ["2025-01-31 23:59", "2025-02-01 00:00", "2025-02-01 00:01"],
        ["2025/01/01 23:59", "2025/01/02 00:00", "2025/01/02 00:01"],
        ["2025-01-01 23:59:00 UTC", "2025-01-02 00:00:00 UTC", "2025-01-02 00:01:00 UTC"],
        ["12.01.2025 23:59", "13.01.2025 00:00", "13.01.2025 00:01"],
        ["1/31/2025 23:59", "2/1/2025 0:00", "2/1/2025 0:01"],
        ["1/31/2025 11:00 AM", "1/31/2025 12:00 PM", "1/31/2025 1:00 PM"],
        ["31 Jan 2025", "1 Feb 2025", "2 Feb 2025"],
        ["0.1", "0.2", "0.3"],
        [f"{17 * 10**17 + n}" for n in range(3)],
    ],
)
def test_times_order_the_rows(times):
    rows = Path(with_column(1, 2 * times)).read_text().splitlines()[1:]
    assert converted(log("\n".join([HEADER, *rows[::-1]])), *ALL) == EXPECTED


def test_the_order_of_day_and_month_is_never_guessed():
    file = with_column(1, 2 * ["01/02/2025 23:59", "02/02/2025 00:00", "02/02/2025 00:01"])
    message = refusal(convert, file, *ALL)
    assert "row 2, column 't': '01/02/2025 23:59' could have the day or the month first" in message
    assert "'%d/%m/%Y %H:%M'" in message
    assert converted(file, *ALL, "--time-format", "%d/%m/%Y %H:%M") == EXPECTED


def test_dates_and_step_numbers_do_not_mix():
    Path(with_column(1, 2 * ["2025-01-01", "2025-01-02", "2025-01-03"])).rename("dates.csv")
    assert "dates in only one" in refusal(convert, "dates.csv", log(), *ALL, "--episode-ids", "per-file")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.25", "", "row 3, column 'u': an empty cell"),
        ("0.25", "NaN", "row 3, column 'u': 'NaN'"),
        ("0.25", "1e60", "row 3, column 'u'"),
        ("0.25", '"0,25"', "--decimal-comma"),
        ("0.25", "0,25", "row 3: has 9 cells"),
        ("30,0,1", "30", "row 7: has 6 cells"),
        ("30,0,1", "30,0,2", "row 7, column 'cut'"),
        ("10,1,", "10,0,", "row 5, column 't': another row"),
        ("10,1,", ",1,", "row 6, column 'run'"),
        ("10,1,", "10,01/02/2025,", "row 6, column 't'"),
        ("x2", "x1", "2 columns named 'x1'"),
        (TEXT, with_notes("", '"hot', "", 'cold"'), "row 3: a stray quote"),
        (TEXT, with_notes("", '"hot'), "row 3: a stray quote"),
        (TEXT, with_notes().replace("0.25", "1,234.5"), "row 3: has 10 cells"),
        (HEADER, HEADER + "\n,s,m,°C,%,€,,", "row 2: it holds units"),
        (TEXT, TEXT + "Total,,28.5,33,1.25,66,1,1", "row 8: it holds the columns' totals"),
        (TEXT, TEXT + "\n".join(ROWS) + "\n,,57,66,2.5,132,,", "row 14: it holds the columns' totals"),
        (TEXT, HEADER, "no rows"),
        (TEXT, "", "log.csv is empty"),
    ],
)
def test_a_fault_is_named_by_its_row_and_column(old, new, cause):
    assert cause in refusal(convert, log(TEXT.replace(old, new)), *ALL)


def test_logs_that_memory_cannot_hold_are_refused_before_they_are_read(monkeypatch):
    files = [table(HEADER, [["unreadable"]] * 1000, name) for name in ("a.csv", "b.csv")]
    monkeypatch.setattr("plain_offline_rl.memory.free_bytes", lambda: 600_000)
    assert "about 2,002 rows needs" in refusal(convert, *files, *ALL)
