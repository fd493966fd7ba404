"""rlpd.py, and the SAC that it is without a dataset."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import rlpd
from acting import run, run_tiny, stored_rows, tiny
from helpers import assert_same_run, make_agent, random_tensors, refusal
from measuring.online_runs import CAR_RLPD, SAC, write_car_data
from plain_offline_rl.collecting import save_buffer
from plain_offline_rl.exporting import export
from plain_offline_rl.sweeping import sweep
from traces import draws, in_float64, loss_error, read_trace

TRACES = {
    "rlpd": {},
    "rlpd_antmaze": {"target_critics": 1, "backup_entropy": False, "hidden_sizes": 3 * (16,)},
}


def views(agent, key):
    """The parts of our parameters that make up one of the trace, which joins the actor's two outputs."""
    if key == "log_alpha":
        return [agent.log_alpha.data[None]]
    net, layer, kind = key.split("/")
    if net == "actor":
        layers = [[each] for each in agent.actor.hidden[::2]] + [[agent.actor.mean, agent.actor.log_std]]
        return [getattr(each, kind).data for each in layers[int(layer)]]
    critics = getattr(agent, "critics" + net[2:])
    stacks = (critics.scales, critics.shifts) if "norm" in layer else (critics.weights, critics.biases)
    part = stacks[kind == "bias"][int(layer[-1])].data[int(net[1]) - 1]
    return [part.T if kind == "weight" and "norm" not in layer else part[0]]


@pytest.mark.parametrize("name", TRACES)
def test_the_authors_trace_replays(name, monkeypatch):
    trace = read_trace(name)
    with in_float64():
        agent = make_agent(rlpd, random_tensors(), critics=5, critic_steps=3, **TRACES[name])
    for key, value in trace.items():
        if key.startswith("initial/"):
            parts = views(agent, key.removeprefix("initial/"))
            for part, piece in zip(parts, torch.atleast_1d(value).chunk(len(parts)), strict=True):
                part.copy_(piece)
    agent.critics_target.load_state_dict(agent.critics.state_dict())

    monkeypatch.setattr(rlpd, "sample", lambda data, *_: data)
    history = []
    for update in range(20):
        for step in range(3):
            batch = {key[6:]: trace[key][update, step] for key in trace if key.startswith("batch/")}
            ranks = torch.ones(5).index_fill(0, batch["subset"].long(), 0)
            with draws(batch["next_noise"], ranks, *[trace["batch/noise"][update]] * (step == 2)):
                metrics = agent.update(batch, *agent.schedule(3 * update + step + 1))
        history.append(metrics)
    final = {key.removeprefix("final/"): value for key, value in trace.items() if key.startswith("final/")}
    assert sum(value.numel() for value in final.values()) == sum(param.numel() for param in agent.parameters())
    assert max((torch.cat(views(agent, key)) - value).abs().max() for key, value in final.items()) < 1e-9
    assert loss_error(trace, history) < 1e-9


@pytest.mark.parametrize(("share", "count"), [(0, 0), (0.25, 250), (0.5, 500), (1, 1000)])
def test_a_batch_has_its_share_of_the_dataset_and_reaches_every_row(share, count):
    data = {"actions": torch.arange(20), "size": torch.tensor(13)}
    rows = rlpd.sample(data, 10, rlpd.Args(dataset_share=share, batch_size=1000))["actions"]
    assert (rows < 10).sum() == count
    assert {*rows.tolist()} == {*range(0 if share else 10, 13 if share < 1 else 10)}


def test_each_critic_and_each_output_starts_as_glorots():
    agent = make_agent(rlpd, random_tensors(), hidden_sizes=(64, 64))
    weights = [layer.weight for layer in agent.actor.modules() if isinstance(layer, torch.nn.Linear)]
    for weight in [*weights, *(each for stack in agent.critics.weights for each in stack)]:
        assert 0.85 < weight.abs().max() / (6 / sum(weight.shape)) ** 0.5 <= 1
    assert not any(param.any() for name, param in agent.named_parameters() if "bias" in name)
    assert not agent.critics.weights[0][0].equal(agent.critics.weights[0][1])


def test_it_explores_by_draws_and_is_scored_by_the_mean():
    agent = make_agent(rlpd, random_tensors(), warmup_steps=1000)
    uniform = torch.stack([agent.explore(np.zeros(11), step) for step in range(1, 1001)])
    assert uniform.std().item() == pytest.approx(3**-0.5, abs=0.02)
    agent.actor.mean.bias.data.fill_(0.5)
    assert agent.actor(torch.zeros(1, 11)).detach().numpy() == pytest.approx(np.tanh(0.5))
    agent.actor.log_std.bias.data.fill_(np.log(0.1))
    drawn = torch.stack([agent.explore(np.zeros(11), 1001) for _ in range(1000)])
    assert drawn.atanh().std().item() == pytest.approx(0.1, rel=0.05)
    agent.actor.log_std.bias.data.fill_(-100)
    assert agent.actor.draw(torch.zeros(1000, 11))[1].mean().item() / 3 == pytest.approx(20 - 1.42 + 0.24, abs=0.1)


@pytest.mark.parametrize(("settings", "value"), [({"reward_shift": -1.0}, 4), ({"sparse": True}, -1)])
def test_the_critics_learn_the_changed_rewards(settings, value):
    data = random_tensors() | {"rewards": torch.full((64,), 5.0), "size": torch.tensor(64)}
    agent = make_agent(rlpd, data, dataset_share=1.0, discount=0.0, critics=2, critic_lr=2e-2, **settings)
    for _ in range(200):
        metrics = agent.update(data, False)
    assert metrics["q_mean"].item() == pytest.approx(value, abs=0.1)


@pytest.mark.parametrize("target", [-0.5, -1.0])
def test_the_temperature_steers_the_entropy_to_a_target_for_each_action(target):
    data = random_tensors() | {"size": torch.tensor(64)}
    metrics = make_agent(rlpd, data, dataset_share=1.0, target_entropy=target).update(data, True)
    assert metrics["alpha_loss"].item() == pytest.approx(metrics["entropy"].item() - 3 * target)


def test_the_critics_take_several_steps_for_each_of_the_actor_and_a_longer_run_is_one_long_run():
    last = run_tiny(rlpd, "--max-timesteps 37")
    steps = [last["optimizers"][f"{name}_optimizer"]["state"][0]["step"] for name in ("critic", "actor", "alpha")]
    assert steps == [34, 17, 17]
    assert_same_run(run_tiny(rlpd, "--resume --max-timesteps 50"), run_tiny(rlpd, "--max-timesteps 50", "whole"))
    export.main(["run/last.pt", "--out", "policy.onnx"])
    assert "--target-critics" in refusal(rlpd, *tiny(rlpd), "--critics", 1)


def test_without_a_dataset_it_is_swept_and_its_buffer_becomes_one():
    flags = f"{SAC} --warmup-steps 20 --max-timesteps 30 --eval-episodes 1 --hidden-sizes 8 --reward-shift 5"
    sweep.main(["--out=runs", "--scripts=rlpd", "--envs=toys:Aim-v0", "--seeds=0", "--", *flags.split()])
    (folder,) = Path("runs").glob("*/*/seed-0")
    save_buffer.main([str(folder), "--out", "sac.hdf5"])
    with h5py.File("sac.hdf5") as file:
        np.testing.assert_allclose(file["rewards"], -abs(file["actions"][:, 0] - 3), atol=1e-5)
        assert len(file["rewards"]) == len(stored_rows(folder)["rewards"]) == 30


@pytest.mark.parametrize(("share", "low", "high"), [(0.5, 80, 100), (0, -100, 10)])
def test_it_learns_the_mountain_car_where_sac_does_not(share, low, high):
    write_car_data(Path("car.hdf5"))
    flags = f"--env MountainCarContinuous-v0 --dataset car.hdf5 {CAR_RLPD} --max-timesteps 2500 --dataset-share {share}"
    assert low < run(rlpd, flags)["evals"][-1]["return_mean"] < high


def test_antmaze_and_ogbench_have_their_papers_settings():
    maze, scene = (rlpd.parse_args(["--env", env]) for env in ("antmaze-umaze-v2", "scene-play-singletask-v0"))
    assert (maze.target_critics, maze.backup_entropy, maze.reward_shift, maze.max_timesteps) == (1, False, -1, 300_000)
    assert (scene.target_critics, scene.q_agg, scene.critic_steps, scene.sparse) == (10, "mean", 1, True)
