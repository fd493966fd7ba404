"""From a file to transitions."""

import numpy as np
import pytest

from helpers import random_columns, spaces, write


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


def test_a_file_without_time_limits_gets_a_warning(script):
    columns = random_columns()
    del columns["timeouts"]
    with pytest.warns(UserWarning, match="no 'timeouts'"):
        assert len(script.load_dataset(write("data.npz", columns), spaces())["rewards"]) == 59


def test_actions_out_of_range_get_a_warning_and_stay(script):
    columns = random_columns()
    columns["actions"][0, 0] = 1.5
    with pytest.warns(UserWarning, match="outside the task's range"):
        assert script.load_dataset(write("data.npz", columns), spaces())["actions"][0, 0] == 1.5
