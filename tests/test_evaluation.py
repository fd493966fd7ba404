"""Episodes side by side, and policies from checkpoints."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from helpers import (
    DEMO,
    OFFLINE,
    evaluate,
    python,
    random_columns,
    read_checkpoint,
    refusal,
    same_weights,
    train,
    with_goal,
    write,
)
from plain_offline_rl.errors import InputError
from plain_offline_rl.results import describe
from plain_offline_rl.tasks.envs import Playable

SCRIPTS = ["td3_bc"]


class Countdown(gym.Env):
    """Pays the action, and succeeds on its fourth step only."""

    def __init__(self, length):
        self.length, self.starts = length, []

    def reset(self, seed=None):
        super().reset(seed=seed)
        self.time = 0
        self.starts.append(self.np_random.random(1))
        return self.starts[-1], {}

    def step(self, action):
        self.time += 1
        assert self.time <= self.length
        return self.np_random.random(1), action[0], self.time == self.length, False, {"success": self.time == 4}


def test_episodes_side_by_side_equal_episodes_one_at_a_time():
    envs, batches, returns = [Countdown(3), Countdown(9), Countdown(5)], [], []
    envs[0].metadata = {"reference_scores": (-1, 3)}
    result = evaluate(lambda obs: batches.append(len(obs)) or 2 * obs, envs, 0)
    for seed, env in enumerate(envs):
        obs, _ = env.reset(seed=seed)
        returns.append(0)
        for _ in range(env.length):
            obs, reward, *_ = env.step(2 * obs)
            returns[-1] += reward
    assert batches == [3, 3, 3, 2, 2, 1, 1, 1, 1]
    mean, std = np.mean(returns), np.std(returns)
    expected = {"return_mean": mean, "return_std": std, "episode_length": 17 / 3, "success_rate": 2 / 3}
    assert result == pytest.approx(expected | {"normalized_score": 25 * (mean + 1), "normalized_score_std": 25 * std})


def test_episodes_that_take_turns_equal_episodes_side_by_side(script, monkeypatch):
    args = script.Args(env="Pendulum-v1", eval_episodes=7)
    expected = evaluate(lambda obs: obs[:, :1], script.make_envs(args), 4)
    monkeypatch.setitem(gym.make("Pendulum-v1").metadata, "at_once", 3)
    envs = script.make_envs(args)
    assert len(envs) == 3
    assert evaluate(lambda obs: obs[:, :1], envs, 4, episodes=7) == expected


@pytest.mark.parametrize(("scores", "best"), [((0.0, 20.0), 10), ((None, None), 0)])
def test_the_best_evaluation_has_the_best_score_or_else_the_best_return(either, monkeypatch, scores, best):
    results = iter(
        {"return_mean": mean, "return_std": 0, "normalized_score": score}
        for mean, score in zip((-5.0, -9.0), scores, strict=True)
    )
    monkeypatch.setattr(either, "evaluate", lambda *_: next(results))
    train(either, "--max-timesteps", 10)
    assert read_checkpoint("run/best.pt")["evals"][-1]["step"] == best


def test_the_scripts_robot_scores_as_the_packages_does(script):
    def policy(obs):
        return np.tanh(obs[:, :6]) + 0.1 * torch.randn(()).item()

    ours, packages = ([script.make_env(f"{prefix}walker2d-medium-v2") for _ in range(3)] for prefix in ("", "d4rl/"))
    assert evaluate(policy, ours, 5) == evaluate(policy, packages, 5)


def test_a_task_that_promises_goals_must_give_them():
    env = Homemade()
    env.metadata = {"goals": True}
    with pytest.raises(InputError, match="whole observation"):
        Playable(env).reset(seed=0)


def test_a_seed_keeps_its_start_states_and_shares_none():
    envs = [Countdown(1) for _ in range(150)]
    for seed in (0, 1, 2, 0):
        evaluate(lambda obs: obs, envs, seed)
    starts = np.array([env.starts for env in envs])
    assert np.array_equal(starts[:, 0], starts[:, 3])
    assert len(np.unique(starts)) == 450


@pytest.mark.only(*OFFLINE)
def test_evaluation_does_not_disturb_training(script):
    assert same_weights(train(script), train(script, "--eval-freq", 3, "--eval-episodes", 1, folder="other"))


@pytest.mark.only("td3_bc", "fql")
def test_evaluate_repeats_the_runs_score_without_the_dataset(script, capsys):
    Path("data.hdf5").write_bytes(DEMO.read_bytes())
    last = train(script, "--dataset", "data.hdf5", "--seed", 3)["evals"][-1]
    Path("data.hdf5").unlink()
    capsys.readouterr()
    script.main(["--evaluate", "run/last.pt"])
    assert f"hopper-medium-v2, 2 episodes: {describe(last)}" in capsys.readouterr().out
    script.main(["--evaluate", "run/last.pt", "--env", "Hopper-v5", "--eval-episodes", "3"])
    assert "Hopper-v5, 3 episodes" in capsys.readouterr().out
    assert "(17, 6)" in refusal(script, "--evaluate", "run/last.pt", "--env", "walker2d-medium-v2")


@pytest.mark.only("td3_bc", "gciql")
def test_a_new_process_gets_the_same_actions(script):
    train(script, "--normalize", True)
    inputs = with_goal(script, np.linspace(-1, 1, 22).reshape(2, 11))
    policy = script.load_policy("run/last.pt")

    def act(*inputs):
        torch.manual_seed(0)  # FQL samples
        return policy(*inputs)

    load = f"import {script.__name__} as s; policy = s.load_policy({str(Path('run/last.pt').resolve())!r})"
    code = f"{load}; s.torch.manual_seed(0); print(policy(*{np.array(inputs).tolist()}))"
    assert python("-c", code, cwd=Path(script.__file__).parent).strip() == str(act(*inputs))
    single = act(*[batch[0] for batch in inputs])
    assert single.shape == (3,)
    np.testing.assert_allclose(single, act(*inputs)[0], atol=1e-6)


class Homemade(gym.Env):
    """As people write them: no render mode, NumPy's old generator, and no end."""

    observation_space = gym.spaces.Box(0, 1, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        self.start = None

    def reset(self, *, seed=None, options=None):
        self.start = np.random.RandomState(seed).rand(1)
        return self.start, {}

    def step(self, action):
        return self.start, 1.0, False, False, {}


gym.register("Homemade-v0", Homemade, max_episode_steps=5)


def test_a_homemade_environment_trains_with_any_seed(script):
    data = write("data.npz", random_columns(obs_dim=1, action_dim=1))
    assert train(script, "--env", "Homemade-v0", "--dataset", data, "--seed", 7)["evals"][-1]["return_mean"] == 5
    assert "cannot render" in refusal(script, "--evaluate", "run/last.pt", "--capture-video")
    starts = [
        Playable(Homemade()).reset(seed=(seed << 32) + episode)[0].item()
        for seed in (0, 1, 2, 1)
        for episode in range(10)
    ]
    assert len(set(starts)) == 30


def test_an_episode_that_never_ends_is_cut():
    with pytest.warns(UserWarning, match="max_episode_steps"):
        assert evaluate(lambda obs: obs, [Playable(Homemade())], 0)["episode_length"] == 100_000
