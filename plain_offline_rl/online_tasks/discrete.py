"""Any task with discrete actions, in the form that sarsa.py expects."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from plain_offline_rl.contract import Env
from plain_offline_rl.errors import require
from plain_offline_rl.online_tasks.masks import check_masks
from plain_offline_rl.tasks.envs import Playable, load_robotics, quiet_mujoco, rendering
from plain_offline_rl.tasks.kinds import explaining_task


class DiscreteTask(gym.Wrapper):
    """Its actions count from 0, and so do discrete observations, even those of several parts. Others are vectors."""

    def __init__(self, env: Env, slip: float) -> None:
        super().__init__(env)
        self.slip = slip
        kinds = type(env.unwrapped).__mro__
        self.is_taxi = any(kind.__name__ == "TaxiEnv" for kind in kinds)  # whose mask is only a hint
        self.action_count = int(env.action_space.n)
        self.first_action = int(env.action_space.start)
        self.action_space = gym.spaces.Discrete(self.action_count)
        space = env.observation_space
        has_parts = isinstance(space, gym.spaces.Tuple | gym.spaces.MultiDiscrete)
        self.parts = list(space) if has_parts else [space]
        sizes = [int(part.n) if isinstance(part, gym.spaces.Discrete) else math.inf for part in self.parts]
        count = math.prod(sizes)
        self.is_discrete = count <= 10**7  # more would not fit a table
        if self.is_discrete:
            self.observation_space = gym.spaces.Discrete(int(count))
        else:
            obs_dim = gym.spaces.flatdim(space)
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (obs_dim,))

    def observe(self, obs: Any) -> Any:
        if not self.is_discrete:
            return np.asarray(gym.spaces.flatten(self.env.observation_space, obs), np.float32)
        index = 0
        for part, value in zip(self.parts, np.ravel(obs), strict=True):
            index = index * int(part.n) + int(value - part.start)
        return index

    def reset(self, **options: Any) -> tuple:
        obs, info = self.env.reset(**options)
        if not self.is_taxi:
            check_masks(obs, info)
        return self.observe(obs), info

    def step(self, action: Any) -> tuple:
        if self.slip and self.np_random.random() < self.slip:
            action = self.np_random.integers(self.action_count)
        obs, reward, terminated, truncated, info = self.env.step(self.first_action + int(action))
        if not (self.is_taxi or terminated or truncated):
            check_masks(obs, info)
        return self.observe(obs), reward, terminated, truncated, info


def make_discrete_env(env_id: str, render_mode: str | None, max_episode_steps: int | None, slip: float) -> Env:
    """A `DiscreteTask`, which swaps an action for a random one with the probability `slip`."""
    quiet_mujoco()
    with explaining_task(env_id, "discrete actions"):
        load_robotics(env_id)
        env = gym.make(env_id, max_episode_steps, disable_env_checker=True, **rendering(render_mode))
        require(isinstance(env.action_space, gym.spaces.Discrete), f"needs Discrete actions, not {env.action_space}")
    return Playable(DiscreteTask(env, slip))
