"""antmaze: the ant walks from one corner of a maze to a goal, which pays 1 and ends the episode."""

from typing import Any

import mujoco
import numpy as np

from offline_tasks.mazes import GOAL_RADIUS, Maze, cells
from offline_tasks.physics import FreeBody, Step

CELL = 4.0  # metres; the ant starts at the origin, in row 1 and column 1
GOAL_CELLS = {"umaze": (3, 1), "medium": (6, 6), "large": (7, 9)}


def position(cell: Any) -> np.ndarray:
    return CELL * (np.flip(cell, -1) - 1)


class AntMaze(Maze, FreeBody):
    """With `fixed_goal`, as in v0, the goal moves only when the environment is seeded. Otherwise on every reset."""

    def __init__(self, size: str, fixed_goal: bool, **options: Any) -> None:
        walls = position(cells(size, "#"))
        camera = {"lookat": np.r_[walls.mean(0), 0], "distance": 1.5 * np.ptp(walls), "elevation": -80, "azimuth": 90}
        super().__init__("ant.xml", 5, size, **{"default_camera_config": camera} | options)
        self.fixed_goal, self.has_goal = fixed_goal, False

    def edit(self, spec: mujoco.MjSpec) -> None:
        spec.option.timestep = 0.02
        spec.geom("floor").material = ""  # on the chequered one, a video hardly shows the ant
        spec.geom("floor").rgba = [0.15, 0.17, 0.2, 1]
        for wall in position(cells(self.size, "#")):
            shape = {"type": mujoco.mjtGeom.mjGEOM_BOX, "size": [CELL / 2, CELL / 2, 1], "pos": [*wall, 1]}
            spec.worldbody.add_geom(**shape, conaffinity=1, rgba=[0.45, 0.5, 0.6, 1])
        spec.worldbody.add_site(name="goal", size=[GOAL_RADIUS] * 3, pos=[0, 0, 0.5], rgba=[1, 0.2, 0.2, 0.8])
        for actuator in spec.actuators:
            actuator.gear[0] = 30
        for geom in spec.geoms:
            geom.solimp[:3] = 0.8, 0.8, 0.01

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.has_goal &= self.fixed_goal and seed is None
        return super().reset(seed=seed, options=options)

    def reset_model(self) -> np.ndarray:
        rng = self.np_random
        if not self.has_goal:
            self.goal = position(GOAL_CELLS[self.size]) + rng.uniform(0, CELL / 4, 2) + rng.uniform(0, CELL / 8, 2)
            self.model.site("goal").pos[:2], self.has_goal = self.goal, True
        self.set_state(self.init_qpos + rng.uniform(-0.1, 0.1, self.model.nq), rng.normal(0, 0.1, self.model.nv))
        return self.state_vector()

    def step(self, action: np.ndarray) -> Step:
        self.move(action)
        reached = self.distance() <= GOAL_RADIUS
        return self.state_vector(), float(reached), reached, False, {"success": reached}


def make(task: str, **options: Any) -> AntMaze:
    return AntMaze(task.split("-")[1], task.endswith("-v0"), **options)
