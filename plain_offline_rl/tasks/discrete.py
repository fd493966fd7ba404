"""Any task with discrete actions, in the form that sarsa.py expects."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from plain_offline_rl.aliases import Env
from plain_offline_rl.tasks.masks import check_masks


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
