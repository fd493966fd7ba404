"""qc.py: chunks of actions, offline and then online."""

import h5py
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import qc
from acting import run, run_tiny, stopping_before_saving, stored_rows, tiny
from helpers import (
    DATA,
    assert_same_run,
    evaluate,
    load_tensors,
    make_agent,
    random_columns,
    random_tensors,
    refusal,
    scores,
    write,
)
from plain_offline_rl.collecting import collect
from plain_offline_rl.exporting import export
from traces import draws, in_float64, loss_error, parameter, read_trace

AIM = "--env toys:Aim-v0 --dataset poor.npz --chunk 3 --buffer-size 500"
TRACES = {
    "qc_fql": {"alpha": 100.0, "hidden_sizes": 4 * (24,)},
    "qc": {"best_of_n": True, "samples": 4, "hidden_sizes": 4 * (24,)},
    "fql": {"alpha": 10.0, "chunk": 1, "hidden_sizes": 4 * (32,)},
    "fql_min": {"alpha": 10.0, "chunk": 1, "q_agg": "min", "hidden_sizes": 4 * (32,)},
}


@pytest.fixture(autouse=True)
def poor_dataset(isolated):
    """Its actions lie in [0, 2], and 3 is best."""
    rng, time = np.random.default_rng(0), np.arange(140) % 7
    obs, actions = np.c_[time, rng.random(20).repeat(7)], 2 * rng.random((140, 1))
    columns = {"observations": obs, "next_observations": obs + [1, 0], "actions": actions, "rewards": actions[:, 0] - 3}
    write("poor.npz", columns | {"terminals": 0 * time, "timeouts": time == 6})


@pytest.mark.parametrize("name", TRACES)
def test_the_authors_trace_replays_from_its_rows(name, monkeypatch):
    """With chunks of one step, that is FQL's."""
    trace = read_trace(name)
    if "starts" in trace:
        data = {key.removeprefix("data/"): value for key, value in trace.items() if key.startswith("data/")}
        windows = trace["starts"].long()[..., None] + torch.arange(5)
    else:
        columns = "observations", "actions", "rewards", "next_observations", "terminals"
        data = {key: trace[f"batch/{key}"].flatten(0, 1) for key in columns}
        data["episode_ends"] = data["terminals"]
        windows = torch.arange(20 * 32).view(20, 32, 1)
    with in_float64():
        agent = make_agent(qc, data, **TRACES[name])
    for key, value in trace.items():
        if key.startswith("initial/"):
            parameter(agent, key.removeprefix("initial/")).data.copy_(value)
    agent.critics_target.load_state_dict(agent.critics.state_dict())

    history = []
    for step, rows in enumerate(windows):
        noises = [f"batch/{key}" for key in ("next_noise", "flow_noise", "time", "noise")]
        with draws(*(trace[key][step] for key in noises if key in trace)):
            monkeypatch.setattr(qc, "sample_windows", lambda *_, rows=rows: rows)
            history.append(agent.update(data))
    final = {key.removeprefix("final/"): value for key, value in trace.items() if key.startswith("final/")}
    assert len(final) == len(list(agent.parameters()))
    assert max((parameter(agent, key) - value).abs().max() for key, value in final.items()) < 1e-9
    assert loss_error(trace, history) < 1e-9


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 5), st.integers(0, 6), st.integers(0, 30))
def test_every_window_of_consecutive_rows_is_drawn_and_no_other(chunk, spare, added):
    capacity = chunk + spare
    buffer = qc.Buffer({"actions": torch.arange(chunk)}, DATA, {"args": {"device": "cpu"}}, capacity)
    for row in range(chunk, chunk + added):
        buffer.add({"actions": row})
    kept = [*range(chunk + added)][-capacity:]
    drawn = buffer.data["actions"][qc.sample_windows(buffer.data, qc.Args(chunk=chunk, batch_size=500))]
    assert drawn.unique(dim=0).tolist() == [kept[i : i + chunk] for i in range(len(kept) - chunk + 1)]


def test_training_plays_each_chunk_to_its_end_or_the_episodes(monkeypatch):
    plans = []

    def actor(self, obs, noise=None):
        plans.append(obs[0, 0].item())
        return torch.tensor([[[-0.5], [0.0], [0.5]]]).expand(len(obs), -1, -1)

    monkeypatch.setattr(qc.OneStep, "forward", actor)
    monkeypatch.setattr(qc, "evaluate", lambda *_: {"return_mean": 0.0, "return_std": 0.0, "normalized_score": None})
    monkeypatch.setattr(qc.addons, "before_save", lambda *_: {})
    run_tiny(qc, f"{AIM} --normalize False --offline-updates 0 --idle-steps 99 --max-timesteps 14")
    assert stored_rows()["actions"][:, 0].tolist() == 2 * [-0.5, 0, 0.5, -0.5, 0, 0.5, -0.5]
    assert plans == 2 * [0, 3, 6]


def test_evaluation_draws_a_chunk_only_when_it_needs_one(monkeypatch):
    policy = qc.make_policy(run_tiny(qc, f"{AIM} --normalize False --max-timesteps 20"))
    seen = []

    def actor(self, obs, noise=None):
        seen.append(obs[:, 0].tolist())
        return torch.tensor([[[0.5], [0.0], [-0.5]]]).expand(len(obs), -1, -1)

    monkeypatch.setattr(qc.OneStep, "forward", actor)
    result = evaluate(policy, qc.make_envs(qc.Args(env="toys:Aim-v0", eval_episodes=2)))
    assert seen == [[0, 0], [3, 3], [6, 6]]
    assert (result["return_mean"], result["episode_length"]) == (-6, 7)


@pytest.mark.parametrize("flags", ["", "--best-of-n True --samples 3"])
def test_a_resume_inside_a_chunk_is_exact_and_the_policy_exports(flags):
    flags = f"{AIM} {flags} --eval-freq 22 --max-timesteps 50"
    with stopping_before_saving(qc, 44):
        run_tiny(qc, flags)
    assert len(qc.load_checkpoint("run/last.pt")["player"]["actions"]) == 2
    assert_same_run(run_tiny(qc, f"{flags} --resume"), run_tiny(qc, flags, "whole"))
    assert np.array_equal(stored_rows()["actions"], stored_rows("whole")["actions"])

    export.main(["run/last.pt", "--out", "policy.onnx"])
    obs = np.array([[1, 0.5]], np.float32)
    torch.manual_seed(0)
    noise = torch.randn((1, 3, 3, 1) if "best" in flags else (1, 3, 1))
    (chunks,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": obs, "noise": noise.numpy()})
    policy = qc.load_policy("run/last.pt")
    torch.manual_seed(0)
    np.testing.assert_allclose(chunks, policy(obs), atol=1e-5)
    assert chunks.shape == (1, 3, 1)


def test_the_first_steps_online_make_no_update_and_a_new_run_can_start_from_the_offline_one(capsys):
    offline = run_tiny(qc, "--max-timesteps 20", "offline")
    online = run_tiny(qc, "--init-from offline/last.pt --offline-updates None --max-timesteps 30 --alpha 7")
    assert "Changed  --alpha from None to 7.0\n" in capsys.readouterr().out
    assert scores(online)[0]["return_mean"] == scores(offline)[-1]["return_mean"]
    assert online["optimizers"]["critic_optimizer"]["state"][0]["step"] == 20 + 30 - 9
    assert len(stored_rows()["actions"]) == 30
    assert qc.Args().idle_steps == 4_999


def test_old_and_new_rewards_are_made_sparse_alike():
    args = qc.Args(sparse=True, reward_shift=2.0, device="cpu")
    data = random_tensors() | {"rewards": -(torch.arange(64.0) % 3)}
    assert qc.prepare(data, args)["rewards"][:4].tolist() == [2, 1, 1, 2]
    run_tiny(qc, f"{AIM} --sparse True --reward-shift 2 --max-timesteps 30")
    assert stored_rows()["rewards"].tolist() == 10 * [1]


@pytest.mark.parametrize("q_agg", ["mean", "min"])
def test_the_best_of_n_is_chosen_by_the_live_critics(q_agg):
    agent = make_agent(qc, random_tensors(), best_of_n=True, samples=6, q_agg=q_agg)
    obs, noise = torch.randn(50, 11), torch.randn(50, 6, 5, 3)
    chunks = torch.stack([agent.flow(obs, each) for each in noise.unbind(1)])
    qs = torch.stack([qc.q_values(agent.critics, obs, each) for each in chunks])
    best = (qs.amin(1) if q_agg == "min" else qs.mean(1)).argmax(0)
    torch.testing.assert_close(agent.actor(obs, noise), chunks[best, torch.arange(50)])


def test_weights_start_as_glorots_and_the_q_loss_can_be_normalised():
    data = random_tensors() | {"size": torch.tensor(64), "oldest": torch.tensor(0)}
    agent = make_agent(qc, data, normalize_q_loss=True)
    for layer in (layer for layer in agent.modules() if isinstance(layer, torch.nn.Linear)):
        assert 0.85 < layer.weight.abs().max() / (6 / sum(layer.weight.shape)) ** 0.5 <= 1
        assert not layer.bias.any()
    for critic in agent.critics:
        critic[-1].bias.data.fill_(-500)
    assert agent.update(data)["q_loss"].item() == pytest.approx(1)


def test_a_success_ends_no_episode_of_ogbenchs_data_but_a_fall_ends_one_of_hoppers():
    obs = np.arange(42, dtype=np.float32).reshape(21, 2) / 10
    env_id = "pointmaze-medium-navigate-singletask-task1-v0"
    env = qc.make_env(env_id)
    env.reset(seed=0)
    qpos = np.zeros((21, 2))
    qpos[[3, 4, 5, 9]] = env.unwrapped.cur_goal_xy
    columns = {"observations": obs, "actions": 0 * obs, "qpos": qpos, "terminals": np.isin(np.arange(21), [10, 20])}
    data, _ = load_tensors(qc, write("maze.npz", columns), qc.Args(), env)
    assert data["terminals"].nonzero().flatten().tolist() == [3, 4, 5, 9]
    for task, ends in ((env_id, [9, 18]), ("hopper-medium-v2", [3, 4, 5, 9, 18])):
        assert qc.prepare(data, qc.Args(env=task, device="cpu"))["episode_ends"].nonzero().flatten().tolist() == ends


def test_flags_that_would_do_nothing_are_named():
    assert "--best-of-n" in refusal(qc, *tiny(qc), "--samples", 8)
    with pytest.warns(UserWarning, match="within --idle-steps 9"):
        run_tiny(qc, "--max-timesteps 29")


def test_a_dataset_without_whole_windows_is_refused():
    columns = random_columns(300) | {"next_observations": random_columns(300, seed=1)["observations"]}
    assert "rows in a row" in refusal(qc, *tiny(qc), "--dataset", write("shuffled.npz", columns))


@pytest.mark.parametrize(
    ("flags", "sparse", "alpha", "samples"),
    [
        ("--env scene-play-singletask-task3-v0", True, 300, 32),
        ("--env puzzle-3x3-play-singletask-v0", True, 300, 64),
        ("--env puzzle-3x3-play-singletask-v0 --chunk 1", True, 100, 4),
        ("--env cube-triple-play-singletask-task1-v0", False, 100, 32),
        ("--env cube-triple-play-singletask-task1-v0 --chunk 1 --samples 8", False, 300, 8),
        ("--env cube-double-play-singletask-task1-v0 --alpha 0", False, 0, 32),
    ],
)
def test_the_papers_settings_follow_the_task_and_the_chunk(flags, sparse, alpha, samples):
    args = qc.parse_args(flags.split())
    assert (args.sparse, *qc.alpha_and_samples(args)) == (sparse, alpha, samples)


def test_acting_lifts_it_above_the_same_updates_offline_and_its_chunks_can_be_collected():
    flags = f"{AIM} --chunk 2 --hidden-sizes 32 32 --batch-size 64 --discount 0.8 --tau 0.05 --flow-steps 2 --alpha 0.3"
    flags += " --actor-lr 3e-3 --critic-lr 3e-3 --idle-steps 0 --max-timesteps 700 --eval-episodes 5"
    online = run(qc, f"{flags} --offline-updates 100")["evals"][-1]["return_mean"]
    offline = run(qc, f"{flags} --offline-updates 700", "offline")["evals"][-1]["return_mean"]
    assert offline < -7 < online, "the dataset's best action gives -7"
    collect.main(["--checkpoint=run/last.pt", "--rows=70", "--out=played.hdf5"])
    with h5py.File("played.hdf5") as file:
        assert file["rewards"][()].sum() / 10 == pytest.approx(online, abs=1)
