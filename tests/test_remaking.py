"""The recipes of benchmark/remaking, at a small scale."""

from pathlib import Path

import h5py
import numpy as np
import pytest

import td3_bc
from helpers import train
from measuring import experiments
from plain_offline_rl.collecting.collect import episode_returns
from remaking import antmaze, datasets, locomotion


def remake(env_id, rows, sources):
    path = datasets.remake(env_id, rows, sources, Path())
    assert train(td3_bc, "--env", env_id, "--dataset", path, "--max-timesteps", 1, "--eval-episodes", 1, "--anyway")
    with h5py.File(path) as file:
        return {key: file[key][()] for key in file}


def test_the_ant_walks_round_the_u_maze_and_is_paid_near_one_point(samples, monkeypatch):
    monkeypatch.setattr(antmaze, "UMAZE_POINT", (8.5, 4.5))  # on the way, so that a few episodes pass it
    data = remake("antmaze-umaze-v2", 4 * 701, samples)
    xy = data["observations"][:, :2]
    assert data["timeouts"].nonzero()[0].tolist() == [700, 1401, 2102, 2803]
    assert abs(xy[::701]).max() < 0.2
    assert np.linalg.norm(xy - (1, 9), axis=1).min() < 2
    paid = data["rewards"].nonzero()[0]
    assert 0 < len(paid) == data["terminals"].sum() == antmaze.is_near(xy, (8.5, 4.5)).sum()
    assert antmaze.is_near(xy[paid + 1], (8.5, 4.5)).all()


def test_in_a_larger_maze_it_starts_anywhere_and_the_point_gives_the_official_share(samples):
    data = antmaze.make("antmaze-large-play-v2", 1002, samples)
    assert np.linalg.norm(data["observations"][0, :2] - data["observations"][1001, :2]) > 2
    xy = np.zeros((1000, 2))
    xy[:100] = 32.75, 24.75
    xy[100:113] = 32.75, 26
    assert antmaze.is_near(xy, antmaze.paid_point("antmaze-large-play-v2", xy)).sum() == 13


def test_the_doors_replay_has_the_official_rows(samples):
    data = remake("door-human-v1", 0, samples)
    assert (len(data["actions"]), data["timeouts"].sum()) == (6729, 25)
    assert episode_returns(data).mean() == pytest.approx(795.7, abs=0.5)


def test_medium_expert_is_a_stand_in_whose_second_half_has_the_experts_return(samples):
    data = remake("halfcheetah-medium-expert-v2", 2000, samples)
    assert Path("halfcheetah-medium-expert-v2-stand-in.hdf5").exists()
    assert episode_returns(data) == pytest.approx([4770, 4770, 10_656, 10_656], rel=0.1)


def test_medium_replay_is_the_buffer_of_a_run_as_long_as_the_official_file(monkeypatch, trace_only):
    monkeypatch.setitem(locomotion.REPLAY_ROWS, "hopper", 1010)
    data = remake("hopper-medium-replay-v2", experiments.ROWS, Path())
    assert len(data["actions"]) == 1010
    assert data["terminals"].sum() > 20


def test_a_missing_source_is_named():
    with pytest.raises(SystemExit, match="holds no door.npz"):
        datasets.remake("door-human-v1", 0, Path(), Path())
