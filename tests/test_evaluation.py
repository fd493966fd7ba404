"""Episodes side by side, and policies from checkpoints."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from helpers import (
    DEMO,
    OFFLINE,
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
from plain_offline_rl.scoring import episodes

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
    result = episodes.evaluate(lambda obs: batches.append(len(obs)) or 2 * obs, envs, 0)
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
    expected = episodes.evaluate(lambda obs: obs[:, :1], episodes.make_envs(script, args), 4)
    monkeypatch.setitem(gym.make("Pendulum-v1").metadata, "at_once", 3)
    episodes.KEPT.clear()
    envs = episodes.make_envs(script, args)
    assert (len(envs), len(set(envs))) == (7, 3)
    assert episodes.evaluate(lambda obs: obs[:, :1], envs, 4) == expected


@pytest.mark.parametrize(("scores", "best"), [((0.0, 20.0), "second"), ((None, None), "first")])
def test_the_best_evaluation_has_the_best_score_or_else_the_best_return(script, scores, best):
    evals = []
    for name, mean, score in zip(("first", "second"), (-5.0, -9.0), scores, strict=True):
        Path("last.pt").write_text(name)
        evals.append({"return_mean": mean, "normalized_score": score})
        script.write_results(Path(), evals)
    assert Path("best.pt").read_text() == best


def test_the_script_and_the_package_score_locomotion_alike(script):
    args = script.Args(env="walker2d-medium-v2", eval_episodes=3, seed=5)

    def policy(obs):
        return np.tanh(obs[:, :6]) + 0.1 * torch.randn(()).item()

    assert script.evaluate(policy, args) == episodes.evaluate(policy, episodes.make_envs(script, args), args.seed)


def test_a_task_that_promises_goals_must_give_them():
    env = Homemade()
    env.metadata = {"goals": True}
    with pytest.raises(InputError, match="whole observation"):
        episodes.reset(env, 0, 0)


def test_a_seed_keeps_its_start_states_and_shares_none():
    envs = [Countdown(1) for _ in range(150)]
    for seed in (0, 1, 2, 0):
        episodes.evaluate(lambda obs: obs, envs, seed)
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
    assert f"hopper-medium-v2, 2 episodes: {episodes.describe(last)}" in capsys.readouterr().out
    script.main(["--evaluate", "run/last.pt", "--env", "Hopper-v5", "--eval-episodes", "3"])
    assert "Hopper-v5, 3 episodes" in capsys.readouterr().out
    assert "(17, 6)" in refusal(script, "--evaluate", "run/last.pt", "--env", "walker2d-medium-v2")


@pytest.mark.only("td3_bc", "gciql")
def test_a_new_process_gets_the_same_actions(script):
    train(script, "--normalize", True)
    inputs = with_goal(script, np.linspace(-1, 1, 22).reshape(2, 11))
    policy = script.make_policy(read_checkpoint("run/last.pt"))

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
    starts = [episodes.reset(Homemade(), seed, episode)[0].item() for seed in (0, 1, 2, 1) for episode in range(10)]
    assert len(set(starts)) == 30


def test_an_episode_that_never_ends_is_cut():
    with pytest.warns(UserWarning, match="max_episode_steps"):
        assert episodes.evaluate(lambda obs: obs, [Homemade()], 0)["episode_length"] == 100_000
