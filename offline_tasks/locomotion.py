"""hopper, halfcheetah, walker2d and ant. An id's version chooses the dataset; the robot is the same."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import ant_v5, half_cheetah_v5, hopper_v5, walker2d_v5

from offline_tasks.physics import FreeBody, LegacyModel, Step


class Robot(LegacyModel):
    def step(self, action: np.ndarray) -> Step:
        obs, reward, terminated, truncated, info = super().step(np.clip(action, -1, 1))
        return obs, reward + terminated, terminated, truncated, info  # the last step earned the alive bonus too


class Hopper(Robot, hopper_v5.HopperEnv):
    pass


class HalfCheetah(Robot, half_cheetah_v5.HalfCheetahEnv):
    pass


class Walker2d(Robot, walker2d_v5.Walker2dEnv):
    pass


class Ant(Robot, FreeBody, ant_v5.AntEnv):
    """Its 84 contact forces were never computed, so they are zero and cost nothing."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (111,), np.float64)

    def _get_obs(self) -> np.ndarray:
        qpos, qvel = self.data.qpos, self.data.qvel
        return np.concatenate([qpos[2:3], qpos[3:7] / np.linalg.norm(qpos[3:7]), qpos[7:], qvel, np.zeros(84)])


def make(task: str, **options: Any) -> gym.Env:
    robots: dict[str, tuple[type[Robot], dict[str, Any]]] = {
        "hopper": (Hopper, {}),
        "halfcheetah": (HalfCheetah, {}),
        "walker2d": (Walker2d, {"xml_file": "walker2d.xml"}),  # version 5's file gives one foot more friction
        "ant": (Ant, {"contact_cost_weight": 0.0}),
    }
    robot, settings = robots[task.split("-")[0]]
    camera: Any = {} if options.keys() & {"camera_id", "default_camera_config"} else {"camera_name": "track"}
    return robot(**settings | camera | options)
