"""Decision Transformer, and every way of running a policy with memory."""

import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import imageio
import numpy as np
import onnxruntime
import pytest
import torch

import dt
import traces
from helpers import (
    DEMO,
    TINY,
    assert_same_run,
    load_tensors,
    make_agent,
    random_columns,
    random_tensors,
    read_checkpoint,
    refusal,
    train,
    write,
)
from plain_offline_rl.assessing import assess
from plain_offline_rl.collecting import collect
from plain_offline_rl.exporting import export
from plain_offline_rl.results import describe
from recipes import fork

SCRIPTS = ["dt"]
QUICK = ["--warmup-updates", 1, "--actor-lr", 0.01, "--eval-freq", 20]
QUICK += ["--return-scale", 10, "--target-return", 30]  # so that each reward matters


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dt") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "disabled")
        train(dt, *QUICK, folder=folder)
    return folder


@pytest.fixture
def path(trained):
    return shutil.copytree(trained, Path("run")) / "last.pt"


def hopper(limit=1000):
    return gym.wrappers.TimeLimit(dt.make_env("hopper-medium-v2"), limit)


def play(policy, env, seed=0):
    """One episode, as a user would write it. Gives each step's observation, last reward and action, and the return."""
    obs, _ = env.reset(seed=seed)
    policy.reset()
    steps, reward, total, over = [], 0.0, 0.0, False
    while not over:
        steps.append((obs, reward, policy(obs, reward)))
        obs, reward, terminated, truncated, _ = env.step(steps[-1][-1])
        total += reward
        over = terminated or truncated
    return steps, total


def episodes_of(lengths, last_is_terminal=False):
    data = random_tensors(sum(lengths))
    data["rewards"] = torch.arange(1.0, sum(lengths) + 1)
    data["episode_ends"] = torch.zeros(sum(lengths)).index_fill(0, torch.tensor(lengths).cumsum(0) - 1, 1)
    data["terminals"] = torch.zeros(sum(lengths))
    data["terminals"][-1] = last_is_terminal
    return dt.prepare(data, dt.Args())


def parameter(agent, key):
    """Our parameter for a name in the trace, such as block0/up/weight."""
    names = {"norm0": "attention_norm", "norm1": "feed_forward.0", "up": "feed_forward.1", "down": "feed_forward.3"}
    parts = [names.get(part, part) for part in key.replace("block", "blocks/").split("/")]
    return agent.actor.get_parameter(".".join(parts))


def test_the_authors_trace_replays(monkeypatch):
    settings = {"hidden_sizes": 3 * (16,), "episode_steps": 40, "dropout": 0.0, "warmup_updates": 10}
    monkeypatch.setitem(traces.SETTINGS, "dt", settings)
    monkeypatch.setattr(traces, "parameter", parameter)
    weight_error, loss_error = traces.replay(dt, monkeypatch)
    assert weight_error < 1e-9
    assert loss_error < 1e-9


@pytest.mark.parametrize(("robot", "target"), [("hopper", 3600), ("halfcheetah", 6000), ("walker2d", 5000)])
def test_each_robot_has_the_papers_target_and_protocol(robot, target):
    args = dt.parse_args(["--env", f"{robot}-medium-replay-v2"])
    assert (args.target_return, args.return_scale, args.normalize) == (target, 1000, False)
    assert (args.max_timesteps, args.eval_freq, args.eval_episodes) == (100_000, 10_000, 100)


def test_returns_to_go_are_summed_within_episodes_and_an_unfinished_last_one_is_dropped():
    data = episodes_of([3, 2, 2])
    assert data["returns_to_go"].tolist() == [6, 5, 3, 9, 5]
    assert data["timesteps"].tolist() == [0, 1, 2, 0, 1]
    assert episodes_of([3, 2, 2], last_is_terminal=True)["returns_to_go"][5:].tolist() == [13, 7]
    assert len(episodes_of([3, 2, 3])["actions"]) == 8


def test_a_file_without_next_observations_keeps_its_time_limit_rows():
    columns = random_columns()
    args = dt.Args(device="cpu")
    data = dt.prepare(load_tensors(dt, write("data.npz", columns), args)[0], args)
    np.testing.assert_allclose(data["returns_to_go"][::10], columns["rewards"].reshape(6, 10).sum(1), atol=1e-5)


def test_windows_start_uniformly_stay_in_their_episode_and_are_padded_on_the_left():
    torch.manual_seed(0)
    batch = dt.sample(episodes_of([4, 4]) | {"row": torch.arange(8)}, 8000, 3)
    windows, counts = batch["row"].where(batch["mask"], -1).unique(dim=0, return_counts=True)
    short = [[-1, -1, 3], [-1, -1, 7], [-1, 2, 3], [-1, 6, 7]]
    assert windows.tolist() == [*short, [0, 1, 2], [1, 2, 3], [4, 5, 6], [5, 6, 7]]
    assert counts.numpy() == pytest.approx([1000] * 8, abs=120)


def test_observations_are_standardised_with_the_papers_epsilon():
    columns = random_columns()
    columns["observations"] = obs = 1e-5 * columns["observations"]
    weights = train(dt, "--dataset", write("data.npz", columns), "--max-timesteps", 1)["agent"]
    np.testing.assert_allclose(weights["actor.obs_mean"], obs.mean(0), atol=1e-11)
    np.testing.assert_allclose(weights["actor.obs_std"], obs.std(0) + 1e-6, rtol=1e-5)


def test_only_the_blocks_start_with_small_weights():
    actor = make_agent(dt, episodes_of([4, 4]), hidden_sizes=(128,)).actor
    for layer in actor.blocks.modules():
        if isinstance(layer, torch.nn.Linear):
            assert layer.weight.std().item() == pytest.approx(0.02, rel=0.05)
            assert not layer.bias.any()
    assert actor.embed_time.weight.std().item() == pytest.approx(1, rel=0.05)
    assert actor.head.bias.all()


def test_acting_step_by_step_is_the_training_forward_pass():
    data = dt.prepare(random_tensors(10), dt.Args())
    actor = make_agent(dt, data, context=4, episode_steps=8).actor.eval().requires_grad_(False)
    actor.calibrate(data, keep_units=False)  # the target is now this episode's return
    for weight in actor.blocks.parameters():
        weight.normal_(std=0.3)
    rewards = torch.cat([torch.tensor([99.0]), -data["returns_to_go"].diff()])  # the first belongs to no step
    memory = torch.zeros(1, *actor.memory_shape)
    for step in range(10):
        action, memory = actor(data["observations"][None, step], rewards[None, step], memory)
        data["actions"][step] = action[0]
        rows = torch.arange(max(step - 3, 0), step + 1)[None]
        window = [data[key][rows] for key in ("returns_to_go", "observations", "actions", "timesteps")]
        torch.testing.assert_close(action, actor.predict(*window, rows >= 0)[:, -1], rtol=0, atol=1e-5)


def test_episodes_side_by_side_are_those_played_one_at_a_time(path):
    policy = dt.load_policy(path)
    lengths = [9, 5, 12, 7]
    envs = [*map(hopper, lengths)]
    returns = [play(policy, env, seed)[1] for seed, env in enumerate(envs)]
    args = dt.Args(eval_episodes=4)
    shown = [*map(dt.WithMemory, envs)]
    result = dt.evaluate(dt.make_policy(dt.load_checkpoint(path)), shown, args)
    assert result["episode_length"] == np.mean(lengths)
    assert result["return_mean"] == pytest.approx(np.mean(returns), abs=1e-5)
    assert result["return_std"] == pytest.approx(np.std(returns), abs=1e-5)


def test_a_batch_of_another_size_needs_a_reset(path):
    policy = dt.load_policy(path)
    policy(np.zeros((2, 11)), 0)
    with pytest.raises(ValueError, match="call reset"):
        policy(np.zeros(11), 0)


def test_the_export_acts_as_load_policy_over_a_whole_episode(path):
    export.main([str(path), "--out", "policy.onnx"])
    session = onnxruntime.InferenceSession("policy.onnx")
    steps, _ = play(dt.load_policy(path), hopper())
    memory = np.zeros((1, *session.get_inputs()[2].shape[1:]), np.float32)
    assert len(steps) > 2 * memory.shape[1]
    for obs, reward, action in steps:
        inputs = {"observations": np.float32([obs]), "rewards": np.float32([reward]), "memory": memory}
        actions, memory = session.run(["actions", "next_memory"], inputs)
        np.testing.assert_allclose(actions[0], action, rtol=0, atol=1e-5)


def test_collect_feeds_the_rewards_and_starts_each_episode_afresh(path):
    collect.main(["--checkpoint", str(path), "--rows", "150", "--out", "data.hdf5"])
    with h5py.File("data.hdf5") as file:
        data = {key: file[key][()] for key in file}
    assert data["terminals"][:-1].any()
    policy = dt.load_policy(path)
    for row, obs in enumerate(data["observations"]):
        if data["terminals"][row - 1]:
            policy.reset()
        np.testing.assert_allclose(policy(obs, data["rewards"][row - 1]), data["actions"][row], rtol=0, atol=1e-6)


def test_evaluate_repeats_the_runs_score_and_obeys_another_target(path, capsys):
    score = describe(read_checkpoint(path)["evals"][-1])
    dt.main(["--evaluate", str(path)])
    assert score in capsys.readouterr().out
    dt.main(["--evaluate", str(path), "--target-return=-30"])
    assert score not in capsys.readouterr().out


def test_a_video_shows_the_first_episode(path, monkeypatch):
    monkeypatch.setattr("plain_offline_rl.scoring.video.check_renderer", lambda _: None)
    monkeypatch.setattr("plain_offline_rl.scoring.video.renew_renderer", lambda: None)
    monkeypatch.setattr(dt.D4RLPhysics, "render", lambda _: np.zeros((8, 8, 3), np.uint8))
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    dt.main(["--evaluate", str(path), "--capture-video"])
    steps, _ = play(dt.load_policy(path), hopper())
    assert len(imageio.mimread("run/last.mp4")) == len(steps) + 1


def test_assess_refuses_a_policy_with_memory(path):
    assert "without memory" in refusal(assess, DEMO, path)


def test_an_edit_to_what_the_actor_remembers_is_noticed(path):
    line = "        decided = torch.cat([present, {}action], -1)\n"
    mine = fork(["-" + line.format("") + "+" + line.format("-")], "algorithms/dt.py")
    assert "other actions" in refusal(mine, "--evaluate", path)


def test_a_task_without_a_paper_asks_for_the_best_return_in_its_own_units(capsys):
    columns = random_columns(obs_dim=3, action_dim=1) | {"terminals": np.zeros(60), "timeouts": np.arange(60) % 10 == 9}
    columns["rewards"] = 50 * columns["rewards"] - 200
    returns = columns["rewards"].reshape(6, 10).sum(1)
    checkpoint = train(dt, "--env", "Pendulum-v1", "--dataset", write("data.npz", columns), "--max-timesteps", 1)
    assert checkpoint["agent"]["actor.best_return"] == pytest.approx(returns.max())
    assert checkpoint["agent"]["actor.return_scale"] == pytest.approx(-returns.min())
    assert f"Target   {returns.max():.6g}" in capsys.readouterr().out


def test_init_from_keeps_the_units_of_the_weights(path):
    flags = ["--dataset", write("data.npz", random_columns()), "--init-from", path, "--max-timesteps", 1]
    weights = train(dt, *QUICK, *flags, folder="new")["agent"]
    assert torch.equal(weights["actor.obs_std"], read_checkpoint(path)["agent"]["actor.obs_std"])


@pytest.mark.parametrize("flags", ["--hidden-sizes 8 16", "--return-scale 0", "--target-return nan"])
def test_a_meaningless_setting_is_refused(flags):
    assert flags.split()[0] in refusal(dt, *TINY, *flags.split())


def test_a_shuffled_file_is_refused():
    columns = random_columns() | {"next_observations": random_columns(seed=1)["observations"]}
    assert "shuffled" in refusal(dt, *TINY, "--dataset", write("data.npz", columns))


def test_a_lone_copy_gives_the_same_run(alone, trained):
    assert_same_run(train(alone, *QUICK), read_checkpoint(trained / "last.pt"))
