"""pen, door, hammer and relocate: Gymnasium-Robotics' hands, with D4RL's rewards, terminations and contacts."""

from typing import Any

import gymnasium as gym
import gymnasium_robotics
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium_robotics.envs.adroit_hand import adroit_door, adroit_hammer, adroit_pen, adroit_relocate

from offline_tasks.physics import Step, restore_contacts

VERSION = "1.4.2"  # its rewards are corrected below, so another release would get wrong ones


class Hand(MujocoEnv):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        restore_contacts(self.model)

    def reach(self, obs: np.ndarray) -> np.ndarray:
        """From the object to the palm. The library pays 0.1 for each metre of this, where D4RL charges 0.1."""
        return np.zeros(3)

    def failed(self, obs: np.ndarray) -> bool:
        return False

    def step(self, action: np.ndarray) -> Step:
        obs, reward, _, _, info = super().step(action)
        reward -= 0.2 * np.linalg.norm(self.reach(obs))
        return obs, reward, self.failed(obs), False, {"success": bool(info["success"])}


class Pen(Hand, adroit_pen.AdroitHandPenEnv):
    def failed(self, obs: np.ndarray) -> bool:
        return bool(obs[26] < 0.075)  # the pen has dropped


class Door(Hand, adroit_door.AdroitHandDoorEnv):
    def reach(self, obs: np.ndarray) -> np.ndarray:
        return obs[35:38]


class Hammer(Hand, adroit_hammer.AdroitHandHammerEnv):
    def reach(self, obs: np.ndarray) -> np.ndarray:
        return obs[33:36] - obs[36:39]


class Relocate(Hand, adroit_relocate.AdroitHandRelocateEnv):
    def reach(self, obs: np.ndarray) -> np.ndarray:
        return obs[30:33]


def make(task: str, **options: Any) -> Hand:
    if gymnasium_robotics.__version__ != VERSION:
        raise gym.error.DependencyNotInstalled(f"D4RL's rewards need `pip install gymnasium-robotics=={VERSION}`")
    return {"pen": Pen, "door": Door, "hammer": Hammer, "relocate": Relocate}[task.split("-")[0]](**options)
