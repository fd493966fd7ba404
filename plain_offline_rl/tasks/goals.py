"""Any task with Gymnasium-Robotics' interface for goals, in the form that her.py expects of Fetch."""

import enum
import importlib
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np

from plain_offline_rl.aliases import Env
from plain_offline_rl.errors import blame, needs_extra, require
from plain_offline_rl.tasks.envs import check_spaces, quiet_mujoco, rendering, reset_with_long_seed


class CheckedGoals(gym.Wrapper):
    """It has `compute_terminated`, and `is_success` in the `info` of an episode's last step."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.task = env.unwrapped
        self.knows_ends = hasattr(self.task, "compute_terminated")
        spaces = getattr(env.observation_space, "spaces", {})
        for key in ("observation", "achieved_goal", "desired_goal"):
            require(key in spaces, f"its observations have no '{key}'")
        check_spaces(env.action_space, spaces["observation"], spaces["desired_goal"])
        require(hasattr(self.task, "compute_reward"), "has no compute_reward(achieved_goal, desired_goal, info)")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(options=options) if seed is None else reset_with_long_seed(self.env, seed)

    def step(self, action: np.ndarray) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            success = info.get("is_success", info.get("success"))
            require(success is not None, "the task's info has neither 'is_success' nor 'success'")
            info = info | {"is_success": bool(success)}
        can_relabel = self.knows_ends or not terminated
        require(can_relabel, "a task that terminates needs compute_terminated, to tell other goals' ends")
        return obs, np.array(reward, float).item(), terminated, truncated, info

    def compute_reward(self, reached: np.ndarray, goals: np.ndarray, info: Any) -> np.ndarray:
        with blame("the task's compute_reward must take batches and an empty info, and give a reward a row", Exception):
            return np.array(self.task.compute_reward(reached, goals, info), np.float32).reshape(len(goals))

    def compute_terminated(self, reached: np.ndarray, goal: np.ndarray, info: Any) -> bool:
        return self.knows_ends and self.task.compute_terminated(reached, goal, info)


def load_robotics() -> None:
    """Register Gymnasium-Robotics' tasks, and let them build on this MuJoCo."""
    with needs_extra("robotics"):
        importlib.import_module("gymnasium_robotics")
    joint_types = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    vars(mujoco)["mjtJoint"] = enum.IntEnum("mjtJoint", joint_types)  # it compares these with NumPy's integers


def make_goal_env(env_id: str, render_mode: str | None, max_episode_steps: int | None) -> Env:
    quiet_mujoco()
    if env_id.startswith(("Hand", "PointMaze", "AntMaze", "gymnasium_robotics:")):
        load_robotics()
    return CheckedGoals(gym.make(env_id, max_episode_steps, disable_env_checker=True, **rendering(render_mode)))
