"""The scripts' own tasks are D4RL's."""

import sys
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from helpers import DATA

SCRIPTS = ["td3_bc"]
STOCK = {"hopper": "Hopper-v5", "halfcheetah": "HalfCheetah-v5", "walker2d": "Walker2d-v5"}
pytestmark = pytest.mark.filterwarnings("ignore:.*settotalmass")


def step_from(env, qpos, qvel, action):
    env.reset(seed=0)
    sim = env.unwrapped
    mujoco.mj_resetData(sim.model, sim.data)
    sim.set_state(qpos.astype(float), qvel.astype(float))
    return env.step(action)


@pytest.mark.parametrize("robot", STOCK)
def test_recorded_steps_replay_here_and_not_in_the_stock_environment(script, robot):
    steps = dict(np.load(DATA / f"steps/{robot}-medium-v2.npz"))

    def matches(env):
        results = [step_from(env, *row) for row in zip(steps["qpos"], steps["qvel"], steps["action"], strict=True)]
        obs, reward, terminated, _, _ = map(np.array, zip(*results, strict=True))
        errors = np.abs(obs - steps["next_observation"]).max(), np.abs(reward - steps["reward"]).max()
        return max(errors) < 1e-5 and np.array_equal(terminated, steps["terminated"])

    assert matches(script.make_env(f"{robot}-medium-v2"))
    assert not matches(gym.make(STOCK[robot]))


@pytest.mark.parametrize("robot", STOCK)
def test_real_rows_replay_here_and_not_in_the_stock_environment(script, robot, samples):
    rows = dict(np.load(samples / f"datasets/d4rl_samples/{robot}-medium-v2.npz"))

    def median_error(env):
        errors, split = [], env.unwrapped.model.nq - 1
        for i in range(0, len(rows["rewards"]), 30):
            obs = rows["observations"][i]
            result = step_from(env, np.r_[0, obs[:split]], obs[split:], rows["actions"][i])
            errors.append(np.abs(result[0] - rows["next_observations"][i]).max())
        return np.median(errors)

    assert median_error(script.make_env(f"{robot}-medium-v2")) < 1e-5
    assert median_error(gym.make(STOCK[robot])) > 1e-3


def test_urls_and_reference_scores_are_the_d4rl_packages(script, d4rl, monkeypatch):
    asked = []
    monkeypatch.delenv("D4RL_MIRROR")
    monkeypatch.setattr(script.requests, "get", lambda url, **_: asked.append(url) or sys.exit())
    ids = [name for name in d4rl.infos.DATASET_URLS if name.split("-")[0] in STOCK and name.endswith("-v2")]
    assert len(ids) == 18
    for name in ids:
        env = script.make_env(name)
        with pytest.raises(SystemExit):
            script.find_dataset(script.Args(env=name), env)
        assert asked[-1] == d4rl.infos.DATASET_URLS[name].replace("http:", "https:")
        assert env.metadata["reference_scores"] == (d4rl.infos.REF_MIN_SCORE[name], d4rl.infos.REF_MAX_SCORE[name])
        assert env.spec.max_episode_steps == 1000
    assert "reference_scores" not in script.make_env("Hopper-v5").metadata
    assert not list(Path().iterdir()), "MuJoCo left a log file"


def test_an_action_out_of_range_is_clipped_before_it_is_paid_for(script):
    def reward(action):
        env = script.make_env("hopper-medium-v2")
        env.reset(seed=0)
        return env.step(np.full(3, action))[1]

    assert reward(3.0) == reward(1.0)
