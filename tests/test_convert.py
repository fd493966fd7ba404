"""The converter's columns: their roles, their ranges, and what the dataset says of them."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

import td3_bc
from helpers import refusal, spaces
from plain_offline_rl.logs import convert
from sample_logs import ALL, EXPECTED, TEXT, converted, log, table

PLANT = [
    "--out",
    "out.hdf5",
    "--observations",
    "x",
    "--actions",
    "u",
    "v",
    "--reward",
    "r",
    "--other-ends",
    "truncated",
]


def attributes():
    with h5py.File("last.hdf5") as file:
        return {key: np.asarray(value).tolist() for key, value in file.attrs.items()}


def plant_rows(count=100):
    return np.random.default_rng(0).uniform(0, 1, (count, 5)).round(3)


def test_a_log_becomes_a_dataset_and_is_summarised(capsys):
    assert converted(log(), *ALL) == EXPECTED
    output = capsys.readouterr().out
    for part in ("x1, x2", "6, which give 5", "2: 1 terminations, 1 time limits", "33 +- 27, from 6 to 60", "-1 to 1"):
        assert part in output
    data = td3_bc.load_dataset("last.hdf5", spaces(2, 1))
    assert np.flatnonzero(data["episode_ends"]).tolist() == [2, 4]
    assert data["next_observations"].tolist() == EXPECTED["next_observations"]


def test_the_dataset_has_the_names_and_any_limits():
    names = {"observation_names": ["x1", "x2"], "action_names": ["u"], "checked": True}
    converted(log(), *ALL)
    assert attributes() == names
    converted(log(), *ALL, "--action-low", "-1e1", "--action-high", "1.1")
    assert attributes() == names | {"action_low": [-10], "action_high": [1.1]}


def test_an_action_may_reach_its_limit_but_not_pass_it():
    rows = plant_rows()
    rows[7, 2] = 1.1
    limits = ["--action-low", "-2", "-.5", "--action-high", "1"]
    assert converted(table("x,u,v,r,x_next", rows), *PLANT, *limits, "1.1")["actions"][7][1] == np.float32(1.1)
    assert "row 9, column 'v': 1.1 is outside" in refusal(convert, "log.csv", *PLANT, *limits, "1")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--action-low -1", "each need a number for ['u']"),
        ("--action-low -1 -1 --action-high 1 1", "each need a number"),
        ("--action-low 1 --action-high -1", "must be below"),
        ("--action-low -1 --action-high inf", "finite"),
        ("--real-extremes y", "--real-extremes y is none of"),
        ("--max-step 0", "above 0"),
        ("--separator ab", "one character"),
        ("--encoding none", "unknown encoding"),
        ("--time-format %Q", "%Q"),
        ("--observations x* u", "'u' is named by --observations and again by --actions"),
        ("--observations x* R", "'r' is named by --observations and again by --reward"),
        ("--observations x* x1", "only one role"),
        ("--observations x* fell", "only one role"),
        ("--next-observations x2 x1", "only one role"),
        ("--reward x*", "--reward must name one column"),
        ("--actions w", "no column 'w' among ['run', 't',"),
    ],
)
def test_unfit_flags_are_refused(flags, cause):
    assert cause in refusal(convert, log(), *ALL, *flags.split())


@pytest.mark.parametrize("name", ["x", "u", "v", "r", "x_next"])
def test_a_far_cell_is_refused_unless_it_is_real(name):
    header = "x,u,v,r,x_next"
    rows = plant_rows()
    rows[95, header.split(",").index(name)] = -9999
    flags = [table(header, rows[:94], "a.csv"), table(header, rows[94:], "b.csv"), *PLANT]
    flags += ["--next-observations", "x_next"]
    assert f"b.csv, row 3, column '{name}': -9999.0 lies far outside" in refusal(convert, *flags)
    data = converted(*flags, "--real-extremes", name)
    assert min(np.min(column) for column in data.values()) == -9999


def test_limits_vouch_for_a_rare_action():
    rows = plant_rows()
    rows[5, 1] = 100
    data = converted(table("x,u,v,r,y", rows), *PLANT, "--action-low", "0", "0", "--action-high", "100", "1")
    assert data["actions"][5][0] == 100


def test_each_component_of_a_list_has_a_name():
    rows = plant_rows()
    rows[3, 1] = 500
    pl.DataFrame({"x": rows[:, :2], "u": rows[:, 2], "v": rows[:, 3], "r": rows[:, 4]}).write_parquet("log.parquet")
    assert "row 4, column 'x[1]'" in refusal(convert, "log.parquet", *PLANT)
    for name in ("x", "x[1]"):
        converted("log.parquet", *PLANT, "--real-extremes", name)
    assert attributes()["observation_names"] == ["x[0]", "x[1]"]


@pytest.mark.parametrize(
    ("now", "later"),
    [
        ("o_x o_y", "next_y next_x"),
        ("x1 x10", "nx10 nx1"),
        ("level_m temp_K", "temp_next_K level_next_m"),
        ("level temp", "Temp(t+1) Level(t+1)"),
    ],
)
def test_next_observations_pair_by_name_and_keep_every_row(now, later):
    header = ",".join(f"{now} {later} u v r".split())
    rows = [[1, 2, 20, 10, 0, 0, 0], [3, 4, 40, 30, 0, 0, 0]]
    data = converted(table(header, rows), *PLANT, "--observations", *now.split(), "--next-observations", *later.split())
    assert data["next_observations"] == [[10, 20], [30, 40]]
    assert data["timeouts"] == [False, True]


def test_next_observations_of_other_names_are_refused():
    flags = [*PLANT, "--observations", "x", "y", "--next-observations", "next_*"]
    assert "do not pair by name" in refusal(convert, table("x,y,next_x,next_z,u,v,r", [[0] * 7]), *flags)


def test_a_pattern_must_match_the_same_columns_in_every_file():
    files = log(), log(TEXT.replace("x2", "x3"), "more.csv")
    assert "more.csv has the columns ['x1', 'x3']" in refusal(convert, *files, *ALL)


def test_only_a_row_that_is_dropped_may_lack_its_action_and_reward():
    assert converted(log(TEXT.replace("0.5,30", ",")), *ALL) == EXPECTED
    assert "row 4, column 'r': an empty cell" in refusal(convert, log(TEXT.replace("0,3,1", "0,,1")), *ALL)


def test_the_converter_needs_no_pytorch():
    code = "import sys; from plain_offline_rl.logs.convert import main; main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, log(), *ALL], check=True)


def test_nothing_is_overwritten():
    Path("out.hdf5").write_text("mine")
    assert "exists" in refusal(convert, log(), *ALL)
