"""Any task with continuous actions: Gymnasium's, a user's own, or one of `offline_tasks`."""

import warnings
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from torch import Tensor

import offline_tasks
from offline_tasks.no_simulator import within_float32
from offline_tasks.robotics import allow_robotics
from plain_offline_rl.aliases import Checkpoint, Env, Row
from plain_offline_rl.errors import require


def quiet_mujoco() -> None:
    mujoco.set_mju_user_warning(warnings.warn)  # instead of a log file in the working folder
    warnings.filterwarnings("ignore", message=".*settotalmass")


def rendering(render_mode: str | None) -> Row:
    """As options of `gym.make`. A user's environment need not take the argument."""
    return {"render_mode": render_mode} if render_mode else {}


def check_continuous(actions: gym.Space) -> None:
    advice = "give the task a Box of floats, and round the action in its step"
    require(np.issubdtype(actions.dtype, np.floating), f"needs continuous actions, not {actions}: {advice}")


def check_spaces(actions: gym.Space, *observations: gym.Space) -> None:
    for space in (*observations, actions):
        require(isinstance(space, gym.spaces.Box) and len(space.shape) == 1, f"needs flat Box spaces, not {space}")
    require(isinstance(actions, gym.spaces.Box) and actions.is_bounded(), "needs bounded actions")
    check_continuous(actions)


def make_env(env_id: str, render_mode: str | None = None) -> Env:
    quiet_mujoco()
    env: Env
    if env_id in gym.registry or ":" in env_id:
        allow_robotics(env_id)
        env = gym.make(env_id, disable_env_checker=True, **rendering(render_mode))  # it breaks if `reset` tries twice
    else:
        env = offline_tasks.make(env_id, render_mode)
    check_spaces(env.action_space, env.observation_space)
    if env.action_space.dtype == np.float64:
        env.action_space = within_float32(env.action_space.low, env.action_space.high, np.float64)
    return env


def give_locked_actions_a_unit(scaling: dict[str, Tensor]) -> None:
    """An action with equal bounds has no range to divide by. `action_limits` still holds the policy to its value."""
    radius = scaling["action_radius"]
    scaling["action_radius"] = radius.where(radius > 0, 1)


def time_limit(env: Env) -> int:
    """In steps, or 0 if there is none."""
    return getattr(env.spec, "max_episode_steps", None) or 0


def reset_with_long_seed(env: Env, seed: int) -> Any:
    try:
        return env.reset(seed=seed)
    except (ValueError, TypeError, OverflowError):  # its generator takes only 32 bits, as NumPy's RandomState does
        return env.reset(seed=np.random.SeedSequence(divmod(seed, 2**32)).generate_state(1).item())


def check_sizes(checkpoint: Checkpoint, env: Env) -> None:
    sizes = env.observation_space.shape + env.action_space.shape
    trained = len(checkpoint["scaling"]["obs_mean"]), len(checkpoint["scaling"]["action_center"])
    require(sizes == trained, f"the task has observations and actions of sizes {sizes}, but the checkpoint {trained}")
