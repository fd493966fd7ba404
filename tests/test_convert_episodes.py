"""The converter finds where episodes end, and never invents a transition."""

import uuid

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import refusal
from plain_offline_rl.logs import convert
from sample_logs import ALL, CORE, ENDS, EXPECTED, HEADER, ROWS, TEXT, converted, log, table, with_column

TIMED = [*CORE, "--time", "t", "--other-ends", "truncated"]


def timed(times):
    """A log whose observation is the index of the row."""
    return table("t,x,u,r", [[time, index, 0, 0] for index, time in enumerate(times)])


def starts(data):
    return [row[0] for row in data["observations"]]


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


def test_the_kind_of_an_end_is_never_guessed():
    assert "row 4, column 'run': an episode ends" in refusal(convert, log(), *CORE, "--episode", "run")
    assert "row 7" in refusal(convert, log(), *CORE, "--terminated", "fell")
    assert "row 4, column 'fell'" in refusal(convert, log(), *CORE, "--done", "fell")
    assert converted(log(), *CORE, "--terminated", "fell", "--other-ends", "truncated") == EXPECTED
    assert converted(log(), *CORE, "--done", "fell", "--other-ends", "terminated") == EXPECTED, "the log just stops"
    for text in (TEXT, TEXT.replace("30,0,1", "30,0,0"), TEXT.replace("30,0,1", "30,1,1")):
        assert converted(log(text), *CORE, "--done", "fell", "--truncated", "cut") == EXPECTED
    assert converted(log(TEXT.replace("3,1,0", "3,1,1")), *CORE, "--done", "cut", "--terminated", "fell") == EXPECTED


def test_a_gap_cuts_the_episode_as_a_truncation(capsys):
    data = converted(timed([0, 1, 2, 4, 5, 6]), *TIMED, "--other-ends", "terminated")
    assert starts(data) == [0, 1, 3, 4, 5]
    assert data["timeouts"] == [False, True, False, False, False]
    assert data["terminals"] == [False, False, False, False, True]
    assert "over 1.5 cut an episode as a time limit does, the first after log.csv, row 4" in capsys.readouterr().out


def test_irregular_steps_need_the_longest_that_is_no_gap():
    file = timed([f"2025-01-31 10:{minute:02}" for minute in (0, 1, 5, 14, 16, 21, 50, 53)])
    assert "--max-step" in refusal(convert, file, *TIMED)
    assert starts(converted(file, *TIMED, "--max-step", "540")) == [0, 1, 2, 3, 4, 6]
    assert starts(converted(file, *TIMED, "--max-step", "inf")) == [0, 1, 2, 3, 4, 5, 6]


def test_a_clock_that_was_put_back_does_not_shuffle_two_stretches_together():
    file = timed([*range(200), *(time + 0.1 for time in range(197, 400))])
    assert "clock is put back" in refusal(convert, file, *TIMED)


def test_an_id_that_goes_on_after_an_end_starts_a_new_episode(capsys):
    text = TEXT.replace("\n10,", "\n2,5")
    assert converted(log(text), *ALL) == EXPECTED
    assert "an id starts a new episode, the first after log.csv, row 4" in capsys.readouterr().out
    assert "row 4, column 'fell'" in refusal(convert, "log.csv", *CORE, *ENDS, "--episode", "run")
    assert "again on its next row" in refusal(convert, log(TEXT.replace("2,0,0", "2,1,0")), *ALL)


def test_a_whole_number_is_the_same_id_however_it_was_saved():
    pl.read_csv(log()).with_columns(pl.col("run").cast(pl.Float64))[1:4].write_parquet("a.parquet")
    rest = log("\n".join([HEADER, ROWS[0], ROWS[4], ROWS[5].replace("10,", "10.0,", 1)]))
    assert converted("a.parquet", rest, *ALL, "--episode-ids", "shared") == EXPECTED
    assert "--episode-ids" in refusal(convert, "a.parquet", rest, *ALL)


@pytest.mark.parametrize(("first", "second"), [("Run", "run"), ("1.1", "1.10"), ("01", "1"), ("EU", "NA")])
def test_doubtful_ids_are_refused_unless_they_are_exact(first, second):
    file = with_column(0, 3 * [first] + 3 * [second])
    assert "row 5, column 'run'" in refusal(convert, file, *ALL)
    assert converted(file, *ALL, "--exact-ids") == EXPECTED


def test_ids_may_be_bytes_or_too_long_for_a_float():
    assert converted(with_column(0, 3 * [10**20] + 3 * [10**20 + 1]), *ALL) == EXPECTED
    ids = [uuid.UUID(int=2**128 - number).bytes for number in (2, 2, 2, 1, 1, 1)]
    pl.read_csv(log()).with_columns(run=pl.Series(ids)).write_parquet("log.parquet")
    assert converted("log.parquet", *ALL) == EXPECTED


STRETCHES = st.lists(st.tuples(st.sampled_from("abc"), st.integers(4, 8), st.integers(1, 50)), min_size=1, max_size=6)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(stretches=STRETCHES, period=st.sampled_from([0.02, 1, 60]), seed=st.integers(0, 2**16))
def test_the_transitions_are_those_within_each_unbroken_stretch(stretches, period, seed):
    """Each stretch has an id, a length, and a count of missing rows after it. Times jitter, and rows are shuffled."""
    rng = np.random.default_rng(seed)
    clocks = dict.fromkeys("abc", 0)
    rows, expected = [], set()
    for name, length, missing in stretches:
        marks = range(len(rows), len(rows) + length)
        times = period * (clocks[name] + np.arange(length) + rng.uniform(-0.1, 0.1, length))
        rows += [[name, time, mark, 0, 0] for time, mark in zip(times, marks, strict=True)]
        expected |= {(mark, mark + 1) for mark in marks[:-1]}
        clocks[name] += length + missing
    halves = np.array_split(rng.permutation(rows), 2)
    files = [table("run,t,x,u,r", half, f"{index}.csv") for index, half in enumerate(halves)]
    data = converted(*files, *TIMED, "--episode", "run", "--episode-ids", "shared")
    pairs = np.hstack([data["observations"], data["next_observations"]])
    assert sorted(map(tuple, pairs)) == sorted(expected)
    assert sum(data["timeouts"]) == len(stretches)
