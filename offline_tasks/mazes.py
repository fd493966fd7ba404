"""What antmaze and maze2d share: the layouts, and a goal to reach in them."""

from typing import Any

import gymnasium as gym
import numpy as np

from offline_tasks.physics import RENDER_MODES, LegacyModel

LAYOUTS = {
    "umaze": """
        #####
        #...#
        ###.#
        #...#
        #####""",
    "medium": """
        ########
        #..##..#
        #..#...#
        ##...###
        #..#...#
        #.#..#.#
        #...#..#
        ########""",
    "large": """
        ############
        #....#.....#
        #.##.#.#.#.#
        #......#...#
        #.####.###.#
        #..#.#.....#
        ##.#.#.#.###
        #..#...#...#
        ############""",
}
GOAL_RADIUS = 0.5


def cells(size: str, kind: str) -> np.ndarray:
    """The row and column of each wall, "#", or of each free cell, "."."""
    return np.argwhere(np.array([list(row) for row in LAYOUTS[size].split()]) == kind)


class Maze(LegacyModel):
    """Observes its whole state, whose first two numbers are the position. Subclasses `edit` in a site named goal."""

    goal: np.ndarray

    def __init__(self, file: str, frame_skip: int, size: str, **options: Any) -> None:
        self.size, self.metadata = size, {"render_modes": RENDER_MODES}
        super().__init__(file, frame_skip, None, camera_id=-1, **options)
        self.metadata["render_fps"] = round(1 / self.dt)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.state_vector().shape, np.float64)

    def distance(self) -> float:
        return float(np.linalg.norm(self.data.qpos[:2] - self.goal))

    def move(self, action: np.ndarray) -> None:
        self.do_simulation(np.clip(action, -1, 1), self.frame_skip)
        if self.render_mode == "human":
            self.render()
