"""What her.py sees and learns from in tasks other than Fetch."""

import gymnasium as gym
import numpy as np
import pytest

import her
import toys
from acting import run_tiny, stored_rows
from helpers import assert_same_run, refusal
from plain_offline_rl.online_tasks import goal_inputs

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")


def register(wrapper, **options):
    gym.register("Wrapped-v0", lambda: wrapper(toys.Reach(**options)), max_episode_steps=12)
    return "Wrapped-v0"


class Distance(gym.Wrapper):
    def compute_reward(self, reached, goal, info):
        return -np.tanh(np.linalg.norm(reached - goal, axis=-1))

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, self.compute_reward(obs["achieved_goal"], obs["desired_goal"], {}), *rest


class BatchesOnly(gym.Wrapper):
    def compute_reward(self, reached, goals, info):
        return (np.linalg.norm(reached - goals, axis=1) < 0.25) - 1.0


class NeverStops(gym.Wrapper):
    def step(self, action):
        obs, reward, _, *rest = self.env.step(action)
        return obs, reward, False, *rest


class Blind(gym.ObservationWrapper):
    def observation(self, obs):
        return obs | {"observation": obs["observation"] * np.float32([1, 1, 0])}


@pytest.mark.parametrize("wrapper", [Distance, BatchesOnly])
def test_training_recomputes_the_rewards_that_the_last_wrapper_pays(wrapper):
    run_tiny(her, f"--env {register(wrapper)}")
    rows = stored_rows()
    recomputed = her.make_env("Wrapped-v0").rewards(rows["reached"], rows["goals"])
    np.testing.assert_allclose(recomputed, rows["rewards"], atol=1e-6)


def test_a_reward_that_cannot_be_recomputed_is_refused():
    halved = register(lambda env: gym.wrappers.TransformReward(env, lambda reward: reward / 2))
    assert "a step paid -0.5, but training would use compute_reward's -1" in refusal(her, "--env", halved)


def test_an_end_that_the_steps_ignore_is_refused():
    env = her.make_env(register(NeverStops, stops=True))
    env.reset(seed=0)
    env.unwrapped.point = env.unwrapped.goal
    with pytest.raises(SystemExit, match="went on where compute_terminated ends"):
        env.step(np.zeros(3, np.float32))


def test_a_maze_whose_goal_moves_on_arrival_passes_the_check():
    her.make_env("PointMaze_UMaze-v3")
    spec = gym.spec("PointMaze_UMaze-v3")
    gym.register("Moving-v0", spec.entry_point, max_episode_steps=9, kwargs=spec.kwargs | {"reset_target": True})
    env = her.make_env("Moving-v0")
    assert env.reset(seed=0)[0].shape == (4 + 2,)
    env.unwrapped.point_env.set_state(env.unwrapped.goal, np.zeros(2))
    assert [env.step(np.zeros(2, np.float32))[1] for _ in range(2)] == [1, 0]


def test_the_pen_is_paid_for_any_turn_about_the_axis_that_it_ignores():
    env = her.make_env("HandManipulatePenRotate-v1")
    angles = np.linspace(0, 1.5, 6)
    reached = np.zeros((6, 7))
    reached[:, 3], reached[:, 6] = np.cos(angles / 2), np.sin(angles / 2)
    assert env.rewards(reached, reached[[0] * 6]).tolist() == [0] * 6
    assert env.rewards(reached[:, [0, 1, 2, 3, 6, 5, 4]], reached[[0] * 6]).tolist() == [0] + [-1] * 5
    assert env.observation_space.shape == (61 + 7,)


def test_the_ants_position_comes_between_its_observation_and_its_goal():
    env = her.make_env("AntMaze_UMaze-v5")
    obs, info = env.reset(seed=0)
    assert obs.shape == env.observation_space.shape
    np.testing.assert_allclose(obs[-4:], [*env.unwrapped.data.qpos[:2], *info["goals"]], rtol=1e-6)


def test_a_run_that_began_without_the_achieved_goal_resumes_and_is_scored_so(monkeypatch):
    flags = f"--env {register(Blind)} --resume"
    with monkeypatch.context() as patch:
        patch.setattr(goal_inputs, "shows_achieved_goal", lambda _: True)
        whole = run_tiny(her, flags, "whole")
        run_tiny(her, f"{flags} --max-timesteps 37")
    with pytest.warns(UserWarning, match="began without achieved_goal"):
        assert_same_run(run_tiny(her, flags), whole)
    with pytest.warns(UserWarning, match="began without achieved_goal"):
        her.main(["--evaluate", "run/last.pt"])
    run_tiny(her, f"{flags} --max-timesteps 37", "new")
    assert run_tiny(her, flags, "new")["shapes"]["observations"] == (0, 9)
