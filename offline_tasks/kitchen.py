"""kitchen: a Franka arm is paid 1 for each of four chores. Only the scene and the goals are Gymnasium-Robotics'."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium_robotics.envs.franka_kitchen import kitchen_env

from offline_tasks.physics import RENDER_MODES, Step, restore_contacts

SCENE = Path(kitchen_env.__file__).parents[1] / "assets/kitchen_franka/kitchen_assets/kitchen_env_model.xml"
JOINTS, GOALS = kitchen_env.OBS_ELEMENT_INDICES, kitchen_env.OBS_ELEMENT_GOALS
# fmt: off
START = np.array([
    0.148388023, -1.76848573, 1.84390296, -2.4768576, 0.260252026, 0.712533105, 1.59515394, 0.0479267505, 0.0371350919,
    -2.6627985e-4, -5.18043486e-5, 3.1287722e-5, -4.51199853e-5, -3.90842156e-6, -4.22629655e-5, 6.28065475e-5,
    4.04984708e-5, 4.62730939e-4, -2.26906415e-4, -4.65501369e-4, -6.44129196e-3, -1.77048263e-3, 1.08009684e-3,
    -0.26939744, 0.350383255, 1.61944683, 1.00618764, 4.0639512e-3, -6.62095997e-3, -2.68278933e-4,
])
# fmt: on
ARM_LOW = np.array([-2.9, -1.8, -2.9, -3.1, -2.9, 0, -2.9, 0, 0])
ARM_HIGH = np.array([2.9, 1.8, 2.9, 0, 2.9, 3.8, 2.9, 0.04, 0.04])
ARM_SPEED = 2.0  # at an action of 1
NOISE = np.repeat([0.1, 0.005, 0.0005, 0.005, 0.1, 0.005, 0.1, 0.005], [9, 2, 6, 3, 3, 3, 3, 1])  # for each position
TOLERANCE = 0.3


class Kitchen(MujocoEnv):
    """Observes noisy positions and the goal. The controller and the reward go by the noisy positions too."""

    def __init__(self, chores: list[str], noise_ratio: float = 0.1, **options: Any) -> None:
        self.metadata = {"render_modes": RENDER_MODES, "render_fps": 12}
        camera = {"lookat": np.array([-0.2, 0.5, 2.0]), "distance": 2.2, "azimuth": 70, "elevation": -35}
        space = gym.spaces.Box(-8, 8, (60,), np.float64)
        options.setdefault("default_camera_config", camera)
        super().__init__(str(SCENE), 40, space, **options)
        restore_contacts(self.model)
        self.action_space = gym.spaces.Box(-1, 1, (9,))
        self.chores, self.noise_ratio, self.goal = chores, noise_ratio, np.zeros(30)
        for chore in chores:
            self.goal[JOINTS[chore]] = GOALS[chore]

    def sense(self) -> None:
        self.sensed = self.data.qpos + self.noise_ratio * NOISE * self.np_random.uniform(-1, 1, 30)

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        super().set_state(qpos, qvel)
        mujoco.mj_normalizeQuat(self.model, self.data.qpos)
        self.sense()

    def reset_model(self) -> np.ndarray:
        self.to_do = set(self.chores)
        self.set_state(START, np.zeros(self.model.nv))
        return np.concatenate([self.sensed, self.goal])

    def step(self, action: np.ndarray) -> Step:
        target = self.sensed[:9] + ARM_SPEED * self.dt * np.clip(action, -1, 1)
        self.do_simulation(target.clip(ARM_LOW, ARM_HIGH), self.frame_skip)
        self.sense()
        done = {chore for chore in self.to_do if np.linalg.norm(self.sensed[JOINTS[chore]] - GOALS[chore]) < TOLERANCE}
        self.to_do -= done
        if self.render_mode == "human":
            self.render()
        obs, finished = np.concatenate([self.sensed, self.goal]), not self.to_do
        return obs, float(len(done)), finished, False, {"success": finished}


def make(task: str, **options: Any) -> Kitchen:
    last = "bottom burner" if task == "kitchen-mixed-v0" else "slide cabinet"
    return Kitchen(["microwave", "kettle", "light switch", last], **options)
