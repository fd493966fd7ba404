"""Any task with continuous actions: Gymnasium's, a user's own, or one of `offline_tasks`."""

import importlib
import re
import warnings
from collections.abc import Collection
from typing import Any, Literal

import gymnasium as gym
import mujoco
import numpy as np

import offline_tasks
from offline_tasks.no_simulator import within_float32
from offline_tasks.robotics import allow_robotics
from plain_offline_rl.contract import Checkpoint, Env, Row
from plain_offline_rl.errors import needs_extra, require
from plain_offline_rl.tasks.datasets import without_simulator
from plain_offline_rl.tasks.episode_ends import time_limit
from plain_offline_rl.tasks.kinds import ROBOTICS, explaining_task

LONGEST = 100_000  # steps of an episode, in a task without a limit


class Playable(gym.Wrapper):
    """It takes seeds of 64 bits, pays plain numbers, and cuts an episode that would never end."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.cuts = not time_limit(env)
        self.steps = 0
        if self.cuts:
            self._max_episode_steps = LONGEST  # under Gymnasium's name, by which a script sets another

    def reset(self, *, seed: int | None = None, options: Row | None = None) -> Any:
        self.steps = 0
        obs, info = reset_with_long_seed(self.env, seed, options)
        has_goal = not self.metadata.get("goals") or np.shape(info.get("goal")) == np.shape(obs)
        require(has_goal, "the task's reset must put a whole observation in info['goal']")
        return obs, info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        if self.cuts and self.steps == self._max_episode_steps and not (terminated or truncated):
            truncated = True
            if self.steps == LONGEST:
                warnings.warn("episodes were cut at 100,000 steps: register the environment with max_episode_steps")
        return obs, np.array(reward, float).item(), terminated, truncated, info


def quiet_mujoco() -> None:
    mujoco.set_mju_user_warning(warnings.warn)  # instead of a log file in the working folder
    warnings.filterwarnings("ignore", message=".*settotalmass")


def rendering(render_mode: str | None) -> Row:
    """As options of `gym.make`. A user's environment need not take the argument."""
    return {"render_mode": render_mode} if render_mode else {}


def check_continuous(actions: gym.Space) -> None:
    advice = "give the task a Box of floats, and round the action in its step"
    require(np.issubdtype(actions.dtype, np.floating), f"needs continuous actions, not {actions}: {advice}")


def check_flat(space: gym.Space) -> None:
    is_image = isinstance(space, gym.spaces.Box) and len(space.shape) > 1
    require(not is_image, f"needs flat Box spaces: it takes vectors, and no images or tables of shape {space.shape}")
    require(isinstance(space, gym.spaces.Box) and len(space.shape) == 1, f"needs flat Box spaces, not {space}")


def check_actions(space: gym.Space) -> None:
    check_flat(space)
    require(isinstance(space, gym.spaces.Box) and space.is_bounded(), "needs bounded actions")
    check_continuous(space)


def load_robotics(env_id: str) -> None:
    """Register Gymnasium-Robotics' tasks if this is one of them, and let any that is built on them build."""
    if re.fullmatch(ROBOTICS, env_id):
        with needs_extra("robotics"):
            importlib.import_module("gymnasium_robotics")
    allow_robotics(env_id)


def make_env(
    env_id: str,
    render_mode: str | None = None,
    dataset: str | None = None,
    *,
    takes: Collection[Literal["images", "discrete actions"]] = (),
) -> Env:
    """Any task whose spaces are flat boxes, or are what else the script `takes`. Its `metadata` has `TaskFacts`.

    For the id `none`, it only has the spaces of `dataset`.
    """
    quiet_mujoco()
    env: Env
    with explaining_task(env_id, "continuous actions", "goals but no rewards"):
        if env_id == "none":
            env = without_simulator(dataset)
            if "images" not in takes:
                check_flat(env.observation_space)
            return env
        load_robotics(env_id)
        if env_id in gym.registry or ":" in env_id:
            env = gym.make(env_id, disable_env_checker=True, **rendering(render_mode))  # it breaks on a second `reset`
        else:
            env = offline_tasks.make(env_id, render_mode)
        if "images" not in takes or not isinstance(env.observation_space, gym.spaces.Box):
            check_flat(env.observation_space)
        if "discrete actions" not in takes or not isinstance(env.action_space, gym.spaces.Discrete):
            check_actions(env.action_space)
    if env.action_space.dtype == np.float64:
        env.action_space = within_float32(env.action_space.low, env.action_space.high, np.float64)
    return Playable(env)


def reset_with_long_seed(env: Env, seed: int | None, options: Row | None = None) -> Any:
    try:
        return env.reset(seed=seed, options=options)
    except (ValueError, TypeError, OverflowError):  # its generator takes only 32 bits, as NumPy's RandomState does
        if seed is None or seed < 2**32:
            raise
        return env.reset(seed=np.random.SeedSequence(divmod(seed, 2**32)).generate_state(1).item(), options=options)


def check_sizes(checkpoint: Checkpoint, env: Env) -> None:
    sizes = env.observation_space.shape + env.action_space.shape
    trained = (*checkpoint["scaling"]["obs_mean"].shape, *checkpoint["scaling"]["action_center"].shape)
    require(sizes == trained, f"the task has observations and actions of sizes {sizes}, but the checkpoint {trained}")
