"""Any task with Gymnasium-Robotics' interface for goals, in the form that her.py expects of Fetch."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np

from plain_offline_rl.contract import Arrays, Env, Row
from plain_offline_rl.errors import blame, require
from plain_offline_rl.online_tasks.goal_inputs import with_whole_state
from plain_offline_rl.tasks.envs import (
    check_actions,
    check_flat,
    load_robotics,
    quiet_mujoco,
    rendering,
    reset_with_long_seed,
)
from plain_offline_rl.tasks.kinds import explaining_task


class CheckedGoals(gym.Wrapper):
    """It has `compute_terminated`, and `is_success` in the `info` of an episode's last step.

    Training recomputes all rewards and ends, so each step's own are compared with those.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        spaces = getattr(env.observation_space, "spaces", {})
        for key in ("observation", "achieved_goal", "desired_goal"):
            require(key in spaces, f"its observations have no '{key}'")
        check_flat(spaces["observation"])
        check_flat(spaces["desired_goal"])
        check_actions(env.action_space)
        require(env.has_wrapper_attr("compute_reward"), "has no compute_reward(achieved_goal, desired_goal, info)")
        self.reward_function = env.get_wrapper_attr("compute_reward")  # that of the outermost wrapper that has one
        self.knows_ends = env.has_wrapper_attr("compute_terminated")
        self.end_function = env.get_wrapper_attr("compute_terminated") if self.knows_ends else lambda *_: False

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = reset_with_long_seed(self.env, seed, options)
        self.goal_before = np.array(obs["desired_goal"])
        return obs, info

    def step(self, action: np.ndarray) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward = np.array(reward, float).item()
        if terminated or truncated:
            success = info.get("is_success", info.get("success"))
            require(success is not None, "the task's info has neither 'is_success' nor 'success'")
            info = info | {"is_success": bool(success)}
        self.check_outcome(obs, reward, terminated)
        self.goal_before = np.array(obs["desired_goal"])
        return obs, reward, terminated, truncated, info

    def check_outcome(self, obs: Arrays, reward: float, terminated: bool) -> None:
        """A goal that moves may do so before the step is judged, or after."""
        reached = np.array(obs["achieved_goal"])
        goals = self.goal_before, np.array(obs["desired_goal"])
        rewards = [self.reward_of(reached, goal) for goal in goals]
        complaint = f"a step paid {reward:.6g}, but training would use compute_reward's {rewards[0]:.6g}"
        advice = "give the task, or its last wrapper, a compute_reward that needs no info and gives what step pays"
        require(np.isclose(rewards, reward, 1e-4, 1e-5).any(), f"{complaint}: {advice}")
        if terminated:
            require(self.knows_ends, "a task that terminates needs compute_terminated, to tell other goals' ends")
        else:
            ends = all(self.compute_terminated(reached, goal, {}) for goal in goals)
            require(not ends, "a step went on where compute_terminated ends the episode: make the two agree")

    def reward_of(self, reached: np.ndarray, goal: np.ndarray) -> float:
        try:
            reward = np.array(self.reward_function(reached, goal, {}), float).item()
        except Exception:  # it may take nothing but batches
            with blame("the task's compute_reward must take an empty info, and give a reward a row", Exception):
                reward = np.array(self.reward_function(reached[None], goal[None], {}), float).item()
        return reward

    def compute_reward(self, reached: np.ndarray, goals: np.ndarray, info: Any) -> np.ndarray:
        """Row by row, as a step does it. On a batch, Gymnasium-Robotics' pen gives other rewards."""
        return np.array([self.reward_of(*pair) for pair in zip(reached, goals, strict=True)], np.float32)

    def compute_terminated(self, reached: np.ndarray, goal: np.ndarray, info: Any) -> bool:
        return self.end_function(reached, goal, info)


def trial_observations(env: Env) -> list[Arrays]:
    """From a few short episodes, which are the same each time. A task that `CheckedGoals` refuses fails here."""
    actions = copy.deepcopy(env.action_space)
    actions.seed(0)
    seen = []
    for seed in range(2):
        seen.append(copy.deepcopy(env.reset(seed=seed)[0]))
        for _ in range(5):
            obs, _, terminated, truncated, _ = env.step(actions.sample())
            seen.append(copy.deepcopy(obs))
            if terminated or truncated:
                break
    return seen


def make_goal_env(env_id: str, render_mode: str | None, max_episode_steps: int | None, flags: Row | None) -> Env:
    """A task with `CheckedGoals`. With the command's `flags`, a stored run keeps the inputs that it had."""
    quiet_mujoco()
    with explaining_task(env_id, "goals"):
        load_robotics(env_id)
        env = CheckedGoals(gym.make(env_id, max_episode_steps, disable_env_checker=True, **rendering(render_mode)))
        return with_whole_state(env, trial_observations(env), flags)
