"""bullet-*: PyBullet's robots, which have not changed since D4RL."""

from typing import Any

import numpy as np
from pybullet_envs_gymnasium import gym_locomotion_envs as library


class Robot(library.WalkerBaseBulletEnv):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.reset()  # the first episode finds no floor among the robot's parts, and so is unlike all later ones

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._np_random_seed = seed
        return super().reset(seed=seed, options=options)

    def joints(self) -> list[int]:
        """All that move, the hopper's and walkers' three root joints too."""
        body, client = self.robot.objects[0], self._p
        return [i for i in range(client.getNumJoints(body)) if client.getJointInfo(body, i)[2] != client.JOINT_FIXED]

    def get_state(self) -> tuple[np.ndarray, np.ndarray]:
        """Positions: the base's xyz and xyzw quaternion, then the joints. Velocities: linear, angular, joints."""
        body, client = self.robot.objects[0], self._p
        angles, speeds, *_ = zip(*client.getJointStates(body, self.joints()), strict=True)
        qpos = np.concatenate([*client.getBasePositionAndOrientation(body), angles])
        return qpos, np.concatenate([*client.getBaseVelocity(body), speeds])

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        body, client = self.robot.objects[0], self._p
        client.resetBasePositionAndOrientation(body, qpos[:3], qpos[3:7])
        client.resetBaseVelocity(body, qvel[:3], qvel[3:6])
        for joint, angle, speed in zip(self.joints(), qpos[7:], qvel[6:], strict=True):
            client.resetJointState(body, joint, angle, speed)
        self.robot.calc_state()
        self.potential = self.robot.calc_potential()  # the reward for progress counts from here


class Hopper(Robot, library.HopperBulletEnv):
    pass


class HalfCheetah(Robot, library.HalfCheetahBulletEnv):
    pass


class Walker2d(Robot, library.Walker2DBulletEnv):
    pass


class Ant(Robot, library.AntBulletEnv):
    pass


def make(task: str, **options: Any) -> Robot:
    robots = {"hopper": Hopper, "halfcheetah": HalfCheetah, "walker2d": Walker2d, "ant": Ant}
    return robots[task.split("-")[1]](**options)
