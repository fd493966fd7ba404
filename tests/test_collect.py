"""benchmark/collect.py writes D4RL's layout."""

import hashlib
from pathlib import Path

import h5py
import numpy as np
import pytest

import td3_bc
from helpers import DEMO, refusal, train, write
from plain_offline_rl.collecting import collect
from plain_offline_rl.collecting.policies import Recorder
from plain_offline_rl.reporting import report


def collected(name, *flags):
    collect.main(["--out", name, "--rows", "450", *flags])
    with h5py.File(name) as file:
        return {key: file[key][()] for key in file}


@pytest.mark.only("td3_bc")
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


@pytest.mark.only("td3_bc")
def test_a_collected_file_trains_a_lone_copy(alone):
    collected("random.hdf5", "--env", "hopper-medium-v2")
    assert train(alone, "--dataset", "random.hdf5")["shapes"]["observations"] == (450, 11)


def test_bad_input_is_refused():
    train(td3_bc)
    assert "exists" in refusal(collect, "--env", "Pendulum-v1", "--out", DEMO)
    assert "--env" in refusal(collect, "--out", "a.hdf5")
    assert "--rows" in refusal(collect, "--out", "a.hdf5", "--env", "Pendulum-v1", "--rows", 0)
    assert "not a zip file" in refusal(collect, "--out", "a.hdf5", "--checkpoint", "run/evals.csv")
    assert "does not fit" in refusal(collect, "--out", "a.hdf5", "--checkpoint", "run/last.pt", "--env", "Pendulum-v1")


def test_the_demo_dataset_is_small():
    assert DEMO.stat().st_size <= 1_000_000


def test_a_behaviour_clone_earns_its_return_in_d4rl(samples):
    policy = str(samples / "policies/bc_hopper-medium-v2.npz")
    data = collected("clone.hdf5", "--checkpoint", policy, "--env", "hopper-medium-v2", "--rows", "12000")
    assert collect.episode_returns(data).mean() == pytest.approx(1747, abs=3 * 210 / 20**0.5)  # D4RL's mean and spread


@pytest.mark.parametrize("robot", ["halfcheetah", "hopper", "walker2d"])
def test_a_recorded_policy_gives_its_files_own_log_probabilities_and_is_sampled(samples, robot):
    """The files' values were computed in float32. Their own rounding exceeds 1e-5 on 4 of hopper's 911 rows."""
    path = samples / f"datasets/d4rl_excerpts/{robot}_medium-v2.hdf5"
    with h5py.File(path) as file:
        obs, actions, stored = (np.float64(file[key]) for key in ("observations", "actions", "infos/action_log_probs"))
    mean, std = Recorder(path, 0).gaussian(obs)
    gaussian = -(((np.arctanh(actions) - mean) / std) ** 2) / 2 - np.log(std * (2 * np.pi) ** 0.5)
    errors = np.abs((gaussian - np.log(1 - actions**2)).sum(1) - stored)
    assert (errors > 1e-5).sum() <= (4 if robot == "hopper" else 0)
    assert errors.max() < 1.5e-5

    data = collected("again.hdf5", "--checkpoint", str(path), "--env", f"{robot}-medium-v2")
    mean, std = Recorder(path, 0).gaussian(data["observations"])
    draws = (np.arctanh(data["actions"].astype(float)) - mean) / std
    assert (draws.mean(), draws.std()) == pytest.approx((0, 1), abs=0.1)


def test_a_policy_of_the_ants_sizes_is_rolled_out():
    rng = np.random.default_rng(0)
    sizes = {"fc0": (9, 111), "fc1": (9, 9), "last_fc": (8, 9), "last_fc_log_std": (8, 9)}
    policy = {"output_distribution": "tanh_gaussian", "nonlinearity": "relu"}
    for name, shape in sizes.items():
        policy |= {f"{name}/weight": rng.normal(0, 0.1, shape), f"{name}/bias": np.zeros(shape[0])}
    write("ant.hdf5", {f"metadata/policy/{key}": value for key, value in policy.items()})
    collected("a.hdf5", "--checkpoint", "ant.hdf5", "--env", "ant-medium-v2")
    assert td3_bc.load_dataset("a.hdf5", td3_bc.make_env("ant-medium-v2"))["observations"].shape == (450, 111)


def test_a_regenerated_file_follows_its_seed_names_its_source_and_is_never_official(samples):
    source = samples / "datasets/d4rl_excerpts/hopper_medium-v2.hdf5"
    for name, seed in [("a.hdf5", "4"), ("b.hdf5", "4"), ("hopper_medium-v2.hdf5", "5")]:
        collected(name, "--checkpoint", str(source), "--env", "hopper-medium-v2", "--seed", seed)
    assert Path("a.hdf5").read_bytes() == Path("b.hdf5").read_bytes() != Path("hopper_medium-v2.hdf5").read_bytes()
    with h5py.File("a.hdf5") as file:
        assert (file.attrs["regenerated_from"], file.attrs["seed"]) == (source.name, 4)
        assert file.attrs["regenerated_from_sha256"] == hashlib.sha256(source.read_bytes()).hexdigest()
    train(td3_bc, "--dataset", "hopper_medium-v2.hdf5")
    report.report(Path("run"))
    assert "not official" in Path("run/table.csv").read_text()


@pytest.mark.parametrize(
    ("name", "env", "cause"),
    [
        ("hopper_medium.hdf5", "hopper-medium-v0", "carries no policy"),
        ("pen-expert-v1.hdf5", "pen-expert-v1", "only tanh_gaussian"),
        ("hopper_medium-v2.hdf5", "walker2d-medium-v2", "sizes (11, 3), not (17, 6)"),
    ],
)
def test_a_file_without_a_fitting_policy_is_refused(samples, name, env, cause):
    path = samples / "datasets/d4rl_excerpts" / name
    assert cause in refusal(collect, "--out", "a.hdf5", "--checkpoint", path, "--env", env)
