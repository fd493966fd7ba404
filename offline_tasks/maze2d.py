"""maze2d: a ball starts anywhere in a maze, and is paid for every step near the goal."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from offline_tasks.mazes import GOAL_RADIUS, Maze, cells
from offline_tasks.physics import Step

GOAL_CELLS = {"umaze": (1, 1), "medium": (6, 6), "large": (7, 9)}
TOP_SPEED = 5


class Maze2d(Maze):
    """A position is a row and a column of the layout."""

    def __init__(self, size: str, dense: bool, **options: Any) -> None:
        self.dense, self.goal, self.starts = dense, np.array(GOAL_CELLS[size], float), cells(size, ".")
        walls = cells(size, "#") + 1
        camera = {"lookat": np.r_[walls.mean(0), 0], "distance": 1.7 * np.ptp(walls), "elevation": -90, "azimuth": 180}
        file = str(Path(__file__).with_suffix(".xml"))
        super().__init__(file, 1, size, **{"default_camera_config": camera} | options)
        ball = self.model.body("ball")
        ball.invweight0[0] = 2 / 3 / ball.mass[0]  # MuJoCo 2.1's value, which sets how soft the walls are

    def edit(self, spec: mujoco.MjSpec) -> None:
        for wall in cells(self.size, "#") + 1:
            shape = {"type": mujoco.mjtGeom.mjGEOM_BOX, "size": [0.5, 0.5, 0.2], "pos": [*wall, 0]}
            spec.worldbody.add_geom(**shape, rgba=[0.45, 0.5, 0.6, 1])
        centre = spec.body("ball").pos + [*self.goal, 0]
        spec.worldbody.add_site(name="goal", size=[0.2] * 3, pos=centre, rgba=[1, 0.2, 0.2, 0.5])

    def reset_model(self) -> np.ndarray:
        rng = self.np_random
        self.set_state(rng.choice(self.starts) + rng.uniform(-0.1, 0.1, 2), rng.normal(0, 0.1, 2))
        return self.state_vector()

    def step(self, action: np.ndarray) -> Step:
        self.data.qvel = self.data.qvel.clip(-TOP_SPEED, TOP_SPEED)
        self.move(action)
        near = (distance := self.distance()) <= GOAL_RADIUS
        return self.state_vector(), float(np.exp(-distance) if self.dense else near), False, False, {"success": near}


def make(task: str, **options: Any) -> Maze2d:
    return Maze2d(task.split("-")[1], "-dense-" in task, **options)
