"""From a file to transitions."""

import os
import re
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import h5py
import hdf5plugin
import numpy as np
import pytest

from helpers import TINY, load_tensors, python, random_columns, refusal, spaces, write
from plain_offline_rl.tasks import datasets

SCRIPTS = ["td3_bc"]


def test_a_file_without_next_observations_gives_what_qlearning_dataset_gives(script, d4rl):
    rng = np.random.default_rng(0)
    for case in range(60):
        rows = int(rng.integers(3, 40))
        columns = random_columns(rows, seed=case)
        columns |= {key: rng.random(rows) < rng.choice([0, 0.1, 0.5]) for key in ("terminals", "timeouts")}
        columns["timeouts"][rng.integers(rows - 1)] = False
        data = script.load_dataset(write(rng.choice(["data.npz", "data.hdf5"]), columns), spaces())
        for key, expected in d4rl.qlearning_dataset(None, dataset=columns).items():
            np.testing.assert_array_equal(data[key], expected)
        episodes = np.r_[0, (columns["terminals"] | columns["timeouts"]).cumsum()]
        episodes = episodes[np.flatnonzero(~columns["timeouts"][:-1])]
        np.testing.assert_array_equal(data["episode_ends"], np.r_[np.diff(episodes) > 0, True])


def test_a_file_with_next_observations_keeps_every_row(script):
    columns = random_columns()
    columns["next_observations"] = np.roll(columns["observations"], -1, 0)
    columns["next_observations"][3, 5] += 1e-4
    data = script.load_dataset(str(write("data.h5", columns)), spaces())
    assert np.flatnonzero(data.pop("episode_ends")).tolist() == [3, 9, 19, 29, 39, 49, 59]
    del columns["timeouts"]
    np.testing.assert_equal(data, columns)


def test_the_script_and_the_package_read_d4rls_layout_alike(alone):
    rng = np.random.default_rng(0)
    for case in range(60):
        rows = int(rng.integers(2, 40))
        columns = random_columns(rows, seed=case)
        columns |= {key: rng.random(rows) < rng.choice([0, 0.1, 0.5]) for key in ("terminals", "timeouts")}
        jumps = rng.choice([0, 1e-7, 1], (rows, 1), p=[0.6, 0.2, 0.2])
        columns["next_observations"] = np.roll(columns["observations"], -1, 0) + jumps
        path = write("data.hdf5", columns)
        np.testing.assert_equal(alone.load_dataset(path, spaces()), datasets.load_dataset(path, spaces()))


def test_no_transition_spans_two_episodes(script):
    columns = random_columns(obs_dim=1) | {"observations": np.arange(60)}  # 10 x episode + t
    data = script.load_dataset(write("data.npz", columns), spaces(obs_dim=1))
    going = ~data["terminals"]
    assert going.sum() == 54
    np.testing.assert_array_equal(data["observations"][going] // 10, data["next_observations"][going] // 10)


def test_a_run_of_terminals_keeps_its_rewards(script):
    flags = np.array([0, 0, 1, 1, 1, 0])
    columns = random_columns(6) | {"terminals": flags, "rewards": flags}
    assert script.load_dataset(write("data.npz", columns), spaces())["rewards"].tolist() == [0, 0, 1, 1, 1]


def test_actions_out_of_range_get_a_warning_and_stay(script):
    columns = random_columns()
    columns["actions"][0, 0] = 1.5
    with pytest.warns(UserWarning, match="outside the task's range"):
        data, _ = load_tensors(script, write("data.npz", columns), script.Args())
    assert data["actions"][0, 0] == 1.5


def recast(columns, dtype, keys=None):
    return {key: column.astype(dtype) if key in (keys or columns) else column for key, column in columns.items()}


def rename(columns, **names):
    return {names.get(key, key): column for key, column in columns.items()}


FORMS = {
    "float64": lambda c: recast(c, np.float64),
    "big-endian": lambda c: recast(c, ">f8"),
    "integer flags": lambda c: recast(c, np.uint8, ["terminals", "timeouts"]),
    "(N, 1) columns": lambda c: {key: column.reshape(len(column), -1) for key, column in c.items()},
    "Fortran order": lambda c: {key: np.asfortranarray(column) for key, column in c.items()},
    "Gymnasium's names": lambda c: rename(c, terminals="terminations", timeouts="truncations"),
    "dones": lambda c: rename(c | {"terminals": c["terminals"] | c["timeouts"]}, terminals="dones"),
    "d3rlpy": lambda c: rename(c | {"timeouts": c["terminals"] | c["timeouts"]}, timeouts="episode_terminals"),
    "extra groups": lambda c: c | {"infos/qpos": np.full(3, np.nan), "metadata/algorithm": b"SAC"},
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_load_alike(script, form):
    Path("mes données [1]").mkdir()
    plain = random_columns()
    for columns in (plain, plain | {"next_observations": np.roll(plain["observations"], -1, 0)}):
        expected = script.load_dataset(write("clean.npz", columns), spaces())
        for name, options in [("a.hdf5", {}), ("é b.H5", {"compression": "gzip"}), ("c.NPZ", {"compressed": True})]:
            data = script.load_dataset(write(f"mes données [1]/{name}", FORMS[form](columns), **options), spaces())
            assert data.keys() == expected.keys()
            for key in data:
                np.testing.assert_array_equal(data[key], expected[key], strict=True)


def test_a_single_action_may_be_a_plain_column(script):
    columns = random_columns(action_dim=1)
    path = write("data.npz", columns | {"actions": columns["actions"][:, 0]})
    assert script.load_dataset(path, spaces(action_dim=1))["actions"].shape == (57, 1)


def with_value(columns, key, row, value):
    column = columns[key].astype(float)
    column[row] = value
    return columns | {key: column}


FAULTS = {
    "its rewards are missing": lambda c: rename(c, rewards="payment"),
    "no key 'terminals'": lambda c: rename(c, terminals="flags"),
    "actions: has shape (59, 3), but there are 60 rewards": lambda c: c | {"actions": c["actions"][1:]},
    "has no rows": lambda c: {key: column[:0] for key, column in c.items()},
    "no row has a next observation": lambda c: {key: column[:1] for key, column in c.items()},
    "observations: NaN or infinity in row 17": lambda c: with_value(c, "observations", (17, 4), np.nan),
    "rewards: NaN or infinity in row 58": lambda c: with_value(c, "rewards", 58, -np.inf),
    "actions: NaN or infinity in row 3": lambda c: with_value(c, "actions", 3, 1e300),
    "timeouts: NaN or infinity in row 0": lambda c: with_value(c, "timeouts", 0, np.nan),
    "actions: a row has shape (2,), but the task needs (3,)": lambda c: c | {"actions": c["actions"][:, :2]},
    "rewards: has shape (60, 3), but needs one number for each row": lambda c: c | {"rewards": c["actions"]},
    "rewards: Cannot cast": lambda c: c | {"rewards": np.full(60, b"1")},
}


@pytest.mark.parametrize("cause", FAULTS)
def test_broken_contents_get_one_line_with_the_file_and_the_cause(script, cause):
    for name in ("data.npz", "data.hdf5"):
        assert f"{name}: {cause}" in refusal(script, *TINY, "--dataset", write(name, FAULTS[cause](random_columns())))


def test_a_file_that_the_script_reads_by_itself_is_checked_too(script):
    columns = with_value(random_columns(), "rewards", 7, np.nan)
    path = write("data.hdf5", columns | {"next_observations": columns["observations"]})
    assert "rewards: NaN or infinity in row 7" in refusal(script, *TINY, "--dataset", path)


@pytest.mark.parametrize(("name", "cause"), [("data.npz", "not a zip file"), ("data.hdf5", "signature|truncated")])
def test_what_is_no_dataset_gets_one_line(script, name, cause):
    whole = write(name, random_columns()).read_bytes()
    for contents in (b"<html>403</html>", b"version https://git-lfs.github.com/spec/v1\n", b"", whole[:-500]):
        Path(name).write_bytes(contents)
        assert re.search(f"{name}: .*({cause})", refusal(script, *TINY, "--dataset", name))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_pickled_arrays_are_never_unpickled(script):
    path = write("data.npz", random_columns() | {"rewards": np.array([Trap()] * 60)})
    assert "data.npz: rewards: Object arrays" in refusal(script, *TINY, "--dataset", path)


def test_an_array_too_large_to_allocate_gets_one_line(script):
    with h5py.File("data.hdf5", "w") as file:
        for key in random_columns():
            file.create_dataset(key, (10**15, 11), np.float32, chunks=(1000, 11))
    assert "GB of memory" in refusal(script, *TINY, "--dataset", "data.hdf5")


@pytest.mark.parametrize("name", ["data.npz", "data.hdf5"])
def test_a_file_that_does_not_fit_in_memory_is_refused_before_it_is_read(script, monkeypatch, name):
    path = write(name, with_value(random_columns(), "observations", 0, np.nan))
    needed = 60 * 4 * (11 + 11 + 3 + 3)
    for available, cause in [(needed - 1, "GB of memory"), (needed + 1, "NaN")]:
        monkeypatch.setattr("psutil.virtual_memory", lambda available=available: SimpleNamespace(available=available))
        assert cause in refusal(script, *TINY, "--dataset", path)


def test_a_new_process_reads_zstd(script):
    path = write("data.hdf5", random_columns(), **hdf5plugin.Zstd())
    code = f"import {script.__name__} as s; print(len(s.load_dataset('{path}', s.make_env(s.Args.env))['rewards']))"
    assert python("-c", code).strip() == "57"


@pytest.mark.parametrize("with_next", [True, False])
def test_loading_takes_at_most_two_and_a_half_times_the_float32_size(script, with_next):
    columns = random_columns(100_000, 17, 6)
    columns |= {"next_observations": columns["observations"]} if with_next else {}
    path = write("data.hdf5", recast(columns, np.float64))
    tracemalloc.start()
    try:
        script.load_dataset(path, spaces(17, 6))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * 4 * sum(column.size for column in columns.values())


def test_the_real_samples_load_unchanged(script, samples):
    paths = list((samples / "datasets/d4rl_samples").glob("*.npz"))
    assert len(paths) == 6
    for path in paths:
        columns = dict(np.load(path))
        data = script.load_dataset(path, spaces(columns["observations"].shape[1], columns["actions"].shape[1]))
        assert (data.pop("episode_ends") >= columns["terminals"]).all()
        np.testing.assert_equal(data, columns)


def test_the_real_files_of_other_tools_load(script, samples):
    folder = samples / "datasets/other_layouts"
    data = script.load_dataset(folder / "pendulum_d3rlpy1.h5", script.make_env("Pendulum-v1"))
    assert (len(data["rewards"]), data["episode_ends"].sum(), data["terminals"].sum()) == (99_000, 500, 0)
    with pytest.warns(UserWarning, match="no 'timeouts'"):
        data = script.load_dataset(folder / "maze2d_umaze_no_timeouts.hdf5", spaces(4, 2))
    with h5py.File(folder / "maze2d_umaze_no_timeouts.hdf5") as file:
        np.testing.assert_array_equal(data["next_observations"], file["observations"][1:])
        np.testing.assert_array_equal(data["terminals"], file["terminals"][:-1])
