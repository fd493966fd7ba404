"""td3.py, and its buffer as a dataset."""

import math

import numpy as np
import pytest
import torch

import td3
import td3_bc
from acting import run, run_tiny, stored_rows
from helpers import make_agent, random_tensors, refusal, same_weights, train
from plain_offline_rl.collecting import save_buffer
from traces import replay

AIM = "--env toys:Aim-v0 --buffer-size 200"


def test_the_authors_trace_replays(monkeypatch):
    assert max(replay(td3, monkeypatch)) < 1e-9


@pytest.mark.parametrize(("actor_lr", "low", "high"), [(1e-3, -300, 0), (0, -2000, -900)])
def test_it_learns_pendulum_unless_its_actor_is_frozen(actor_lr, low, high):
    flags = "--hidden-sizes 64 64 --batch-size 64 --critic-lr 3e-3 --discount 0.95 --tau 0.02 --warmup-steps 1000"
    steps = 5000 if actor_lr else 1200  # a frozen actor scores the same at any length
    last = run(td3, f"--env Pendulum-v1 --max-timesteps {steps} {flags} --actor-lr {actor_lr}")["evals"][-1]
    assert low < last["return_mean"] < high


@pytest.mark.parametrize(("env", "terminates"), [("Aim-v0", False), ("AimAndStop-v0", True)])
def test_only_a_termination_is_a_terminal_and_the_last_observation_is_the_true_one(env, terminates):
    run_tiny(td3, f"{AIM} --env toys:{env} --reward-scale 5")
    rows = stored_rows()
    time = np.arange(120) % 7
    assert np.array_equal(rows["observations"][:, 0], time)
    assert np.array_equal(rows["next_observations"][:, 0], time + 1)
    assert np.array_equal(rows["episode_ends"], time == 6)
    assert np.array_equal(rows["terminals"], (time == 6) & terminates)
    np.testing.assert_allclose(rows["rewards"], -abs(2 + 2 * rows["actions"][:, 0] - 3), atol=1e-6)


@pytest.mark.parametrize("limit", [3, 11])
def test_the_step_limit_may_be_shorter_or_longer_than_the_tasks(limit):
    last = run_tiny(td3, f"{AIM} --max-episode-steps {limit}")["evals"][-1]
    assert (last["episode_length"], last["training_episodes"]) == (limit, 120 // limit)


def test_the_warm_up_is_uniform_and_the_delay_counts_updates():
    agent = make_agent(td3, random_tensors(), warmup_steps=1001)
    actions = torch.stack([agent.explore(np.zeros(11), step, False) for step in range(1, 1002)])
    assert actions.std().item() == pytest.approx(3**-0.5, abs=0.02)
    assert [agent.schedule(step) for step in (1002, 1003)] == [(False,), (True,)]
    optimizers = run_tiny(td3, "--warmup-steps 101")["optimizers"]
    assert [optimizers[f"{name}_optimizer"]["state"][0]["step"] for name in ("critic", "actor")] == [19, 9]
    assert td3.parse_args(["--env", "InvertedPendulum-v5"]).warmup_steps == 1000


@pytest.mark.parametrize(("noise", "restarts", "kept"), [("gaussian", False, 0), ("ou", False, 0.85), ("ou", True, 0)])
def test_the_noise_has_its_memory_and_size(noise, restarts, kept):
    agent = make_agent(td3, random_tensors(), warmup_steps=0, noise=noise, noise_std=0.05)
    actions = torch.stack([agent.explore(np.zeros(11), 1, restarts) for _ in range(3000)])
    x = (actions - agent.actor(torch.zeros(11))).detach()
    assert ((x[1:] * x[:-1]).mean() / x.var()).item() == pytest.approx(kept, abs=0.04)
    assert (x[1:] - kept * x[:-1]).std().item() == pytest.approx(0.05, rel=0.04)


def test_the_noise_is_constant_or_decays():
    assert make_agent(td3, random_tensors()).noise_std(10**6) == 0.1
    agent = make_agent(td3, random_tensors(), noise_std=1.0, noise_end=0.1)
    assert [agent.noise_std(step) for step in (0, 10**6)] == pytest.approx([1, 0.1 + 0.9 / math.e])


def test_ddpg_and_the_reward_scale_are_flags():
    ddpg = run_tiny(td3, "--critics 1 --policy-noise 0 --policy-freq 1", "ddpg")
    assert not any(key.startswith("critics.1") for key in ddpg["agent"])
    assert ddpg["optimizers"]["actor_optimizer"]["state"][0]["step"] == 100
    assert not same_weights(run_tiny(td3), run_tiny(td3, "--reward-scale 2", "scaled"))


def test_the_buffer_becomes_a_dataset_in_the_tasks_units():
    run_tiny(td3, "--env toys:Aim-v0")
    save_buffer.main(["run", "--out", "data.hdf5"])
    data = td3_bc.load_dataset("data.hdf5", td3_bc.make_env("toys:Aim-v0"))
    assert np.array_equal(data["observations"][:, 0], np.arange(70, 120) % 7)
    assert not data["terminals"].any()
    np.testing.assert_allclose(data["rewards"], -abs(data["actions"][:, 0] - 3), atol=1e-6)
    assert train(td3_bc, "--env", "toys:Aim-v0", "--dataset", "data.hdf5", folder="offline")["evals"][-1]["step"] == 20
    assert "already exists" in refusal(save_buffer, "run", "--out", "data.hdf5")
    assert "td3_bc.py" in refusal(save_buffer, "offline", "--out", "other.hdf5")
    assert "missing" in refusal(save_buffer, "missing", "--out", "other.hdf5")
