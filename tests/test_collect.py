"""benchmark/collect.py writes D4RL's layout."""

import h5py
import numpy as np
import pytest

import collect
import td3_bc
from helpers import DEMO, refusal, train


def collected(name, *flags):
    collect.main(["--out", name, "--rows", "450", *flags])
    with h5py.File(name) as file:
        return {key: file[key][()] for key in file}


def test_a_checkpoint_is_rolled_out_with_and_without_noise(script):
    policy = script.make_policy(train(script))
    clean = collected("clean.hdf5", "--checkpoint", "run/last.pt")
    np.testing.assert_allclose(clean["actions"], policy(clean["observations"]), atol=1e-5)
    data = script.load_dataset("clean.hdf5", script.make_env("hopper-medium-v2"))
    assert clean["terminals"].any()
    np.testing.assert_array_equal(data["episode_ends"][:-1], clean["terminals"][:-1])

    noisy = collected("noisy.hdf5", "--checkpoint", "run/last.pt", "--noise", "0.1")
    unclipped = np.abs(policy(noisy["observations"])) < 0.7
    assert (noisy["actions"] - policy(noisy["observations"]))[unclipped].std() == pytest.approx(0.1, rel=0.2)
    assert np.abs(noisy["actions"]).max() <= 1


def test_random_actions_fill_the_range_and_follow_the_seed():
    data = collected("a.hdf5", "--env", "Pendulum-v1")
    assert np.flatnonzero(data["timeouts"]).tolist() == [199, 399]
    assert not data["terminals"].any()
    assert 1.9 < np.abs(data["actions"]).max() <= 2
    np.testing.assert_equal(data, collected("b.hdf5", "--env", "Pendulum-v1"))
    assert not np.array_equal(data["actions"], collected("c.hdf5", "--env", "Pendulum-v1", "--seed", "1")["actions"])


def test_bad_input_is_refused():
    train(td3_bc)
    assert "exists" in refusal(collect, "--env", "Pendulum-v1", "--out", DEMO)
    assert "--env" in refusal(collect, "--out", "a.hdf5")
    assert "--rows" in refusal(collect, "--out", "a.hdf5", "--env", "Pendulum-v1", "--rows", 0)
    assert "not a zip file" in refusal(collect, "--out", "a.hdf5", "--checkpoint", DEMO)
    assert "does not fit" in refusal(collect, "--out", "a.hdf5", "--checkpoint", "run/last.pt", "--env", "Pendulum-v1")


def test_the_demo_dataset_is_small():
    assert DEMO.stat().st_size <= 1_000_000


def test_a_behaviour_clone_earns_its_return_in_d4rl(samples):
    policy = str(samples / "policies/bc_hopper-medium-v2.npz")
    data = collected("clone.hdf5", "--checkpoint", policy, "--env", "hopper-medium-v2", "--rows", "12000")
    assert collect.episode_returns(data).mean() == pytest.approx(1747, abs=3 * 210 / 20**0.5)  # D4RL's mean and spread
