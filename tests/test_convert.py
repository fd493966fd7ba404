"""tools/convert.py, from a log to a dataset."""

import datetime
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import td3_bc
from helpers import refusal, spaces
from plain_offline_rl.logs import convert

HEADER = "run,t,x1,x2,u,r,fell,cut"
ROWS = [  # episode 2 terminates, and episode 10 is cut short
    "2,8,0.5,1,-1,1,0,0",
    "2,9,1.5,2,0.25,2,0,0",
    "2,10,2.5,3,0,3,1,0",
    "10,0,7,8,1,10,0,0",
    "10,1,8,9,0.5,20,0,0",
    "10,2,9,10,0.5,30,0,1",
]
EXPECTED = {
    "observations": [[0.5, 1], [1.5, 2], [2.5, 3], [7, 8], [8, 9]],
    "next_observations": [[1.5, 2], [2.5, 3], [2.5, 3], [8, 9], [9, 10]],
    "actions": [[-1], [0.25], [0], [1], [0.5]],
    "rewards": [1, 2, 3, 10, 20],
    "terminals": [False, False, True, False, False],
    "timeouts": [False, False, False, False, True],
}
CORE = ["--out", "out.hdf5", "--observations", "x*", "--actions", "u", "--reward", "r"]
ENDS = ["--terminated", "fell", "--truncated", "cut"]
ALL = [*CORE, *ENDS, "--episode", "run", "--time", "t"]
TEXT = "\n".join([HEADER, *ROWS]) + "\n"


def log(text=TEXT, name="log.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def converted(*flags):
    convert.main(list(flags))
    with h5py.File("out.hdf5") as file:
        data = {key: file[key][()].tolist() for key in file}
    Path("out.hdf5").rename("last.hdf5")
    return data


def test_a_log_becomes_a_dataset_and_is_summarised(capsys):
    assert converted(log(), *ALL) == EXPECTED
    output = capsys.readouterr().out
    for part in ("x1, x2", "6, which give 5", "2: 1 terminations, 1 time limits", "33 +- 27, from 6 to 60", "-1 to 1"):
        assert part in output
    data = td3_bc.load_dataset("last.hdf5", spaces(2, 1))
    assert np.flatnonzero(data["episode_ends"]).tolist() == [2, 4]
    assert data["next_observations"].tolist() == EXPECTED["next_observations"]


def test_rows_may_be_in_any_order_and_in_several_files():
    rng = np.random.default_rng(0)
    for _ in range(20):
        parts = np.split(rng.permutation(ROWS), [rng.integers(1, 6)])
        files = [log("\n".join([HEADER, *rows]), f"[{index}].csv") for index, rows in enumerate(parts)]
        assert converted(*files, *ALL, "--episode-ids", "shared") == EXPECTED
    interleaved = "\n".join([HEADER, *(ROWS[index] for index in (3, 0, 1, 4, 2, 5))])
    assert converted(log(interleaved), *CORE, *ENDS, "--episode", "run") == EXPECTED


def test_an_id_in_two_files_is_not_guessed_to_be_one_episode():
    files = log(), log(name="more.csv")
    assert "--episode-ids" in refusal(convert, *files, *ALL)
    assert converted(*files, *ALL, "--episode-ids", "per-file") == {key: 2 * EXPECTED[key] for key in EXPECTED}


SAVED = {
    "Excel's UTF-8": ("\ufeff" + TEXT.replace("\n", "\r\n"), []),
    "old Mac line ends": (TEXT.replace("\n", "\r"), []),
    "spaces": (TEXT.replace(",", " , "), []),
    "quotes": ('"' + TEXT.replace(",", '","').replace("\n", '"\n"')[:-1], []),
    "empty rows": (TEXT.replace("\n10,0", "\n\n,,,,,,,\n10,0") + "\n\n", []),
    "an index column": ("," + TEXT.replace("\n", "\n7,")[:-2], []),
    "words for flags": (TEXT.replace("1,0\n", "TRUE,no\n"), []),
    "semicolons": (TEXT.replace(",", ";").replace(".", ","), ["--separator", ";", "--decimal-comma"]),
    "tabs": (TEXT.replace(",", "\t"), ["--separator", "tab"]),
    "a title": ("Plant 4\n\n" + TEXT, ["--skip-lines", "2"]),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_give_the_same_dataset(form):
    text, flags = SAVED[form]
    assert converted(log(text), *ALL, *flags) == EXPECTED
    if flags:
        assert flags[0] in refusal(convert, "log.csv", *ALL)


def test_another_encoding_is_asked_for():
    assert "--encoding" in refusal(convert, log(encoding="utf-16"), *ALL)
    assert converted("log.csv", *ALL, "--encoding", "utf-16") == EXPECTED


def test_parquet_may_hold_lists_booleans_and_times():
    start = datetime.datetime(2025, 1, 31, 23, 59, 51)
    table = pl.read_csv(log()).reverse()
    table = table.with_columns(
        pl.col("fell", "cut") == 1, x=pl.concat_list("x1", "x2"), t=start + pl.duration(seconds="t")
    )
    table.drop("x1", "x2").write_parquet("log.parquet")
    assert converted("log.parquet", *ALL) == EXPECTED


@pytest.mark.parametrize(
    "times",
    [
        ["2025-01-31", "2025-01-31 09:05:00", "2025-01-31T09:05:00.5"],
        ["2025-10-26T02:59:00+02:00", "2025-10-26T02:01:00+01:00", "2025-10-26T01:02:00Z"],
        [f"{17 * 10**17 + n}" for n in range(3)],
    ],
)
def test_times_order_the_rows(times):
    rows = [",".join([row.split(",")[0], time, *row.split(",")[2:]]) for row, time in zip(ROWS, 2 * times, strict=True)]
    assert converted(log("\n".join([HEADER, *rows[::-1]])), *ALL) == EXPECTED


def test_the_kind_of_an_end_is_never_guessed():
    assert "row 4, column 'run': an episode ends" in refusal(convert, log(), *CORE, "--episode", "run")
    assert "row 7" in refusal(convert, log(), *CORE, "--terminated", "fell")
    assert "row 4, column 'fell'" in refusal(convert, log(), *CORE, "--done", "fell")
    assert converted(log(), *CORE, "--terminated", "fell", "--other-ends", "truncated") == EXPECTED
    assert converted(log(), *CORE, "--done", "fell", "--other-ends", "terminated") == EXPECTED, "the log just stops"
    for text in (TEXT, TEXT.replace("30,0,1", "30,0,0"), TEXT.replace("30,0,1", "30,1,1")):
        assert converted(log(text), *CORE, "--done", "fell", "--truncated", "cut") == EXPECTED
    assert converted(log(TEXT.replace("3,1,0", "3,1,1")), *CORE, "--done", "cut", "--terminated", "fell") == EXPECTED


def test_logged_next_observations_keep_every_row():
    data = converted(log(), *ALL, "--next-observations", "x2", "x1")
    assert data["next_observations"] == [row[::-1] for row in data["observations"]]
    assert data["timeouts"] == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.25", "", "row 3, column 'u': an empty cell"),
        ("0.25", "NaN", "row 3, column 'u': 'NaN'"),
        ("0.25", "1e60", "row 3, column 'u'"),
        ("0.25", '"0,25"', "--decimal-comma"),
        ("0.25", "0,25", "row 3"),
        ("30,0,1", "30", "row 7, column 'fell'"),
        ("30,0,1", "30,0,2", "row 7, column 'cut'"),
        ("10,1,", "10,0,", "row 5, column 't': another row"),
        ("10,1,", ",1,", "row 6, column 'run'"),
        ("10,1,", "10,01/02/2025,", "row 6, column 't'"),
        ("2,10,", "2,1,", "row 4, column 'fell': the episode ends, but has later rows"),
        (",u,", ",U,", "no column 'u'"),
        ("x2", "x1", "2 columns named 'x1'"),
        (TEXT, HEADER, "no rows"),
        (TEXT, "", "log.csv"),
    ],
)
def test_a_fault_is_named_by_its_row_and_column(old, new, cause):
    assert cause in refusal(convert, log(TEXT.replace(old, new)), *ALL)


def test_nothing_is_overwritten():
    Path("out.hdf5").write_text("mine")
    assert "exists" in refusal(convert, log(), *ALL)
