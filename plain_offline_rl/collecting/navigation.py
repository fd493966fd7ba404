"""OGBench's navigate data for a point maze, which needs no trained expert: noisy steps along the shortest path."""

from collections import defaultdict
from typing import Any

import numpy as np
from tqdm import trange


def episode_steps(task: str) -> int:
    """An episode takes one more row than that."""
    return 2000 if "-giant-" in task else 1000


def goal_cells(walls: np.ndarray) -> list[tuple[int, int]]:
    """The free cells that are not in the middle of a corridor."""
    cells = []
    for i, j in np.argwhere(walls == 0):
        around = [walls[i - 1, j], walls[i + 1, j], walls[i, j - 1], walls[i, j + 1]]
        if around not in ([0, 0, 1, 1], [1, 1, 0, 0]):
            cells.append((i, j))
    return cells


def navigate(maze: Any, episodes: int, steps: int, noise: float, seed: int) -> dict[str, np.ndarray]:
    """Each episode starts in any free cell, and gets a new goal whenever it arrives."""
    np.random.seed(seed % 2**32)  # the maze draws from NumPy's global generator
    maze.action_space.seed(seed)
    maze.reset(seed=seed)
    rng = np.random.default_rng([seed, 1])
    starts = np.argwhere(maze.maze_map == 0)
    goals = goal_cells(maze.maze_map)
    rows = defaultdict(list)
    for _ in trange(episodes, unit="episode", disable=None):
        obs, _ = maze.reset(options={"task_info": {"init_ij": rng.choice(starts), "goal_ij": rng.choice(goals)}})
        for step in range(steps + 1):
            subgoal, _ = maze.get_oracle_subgoal(maze.get_xy(), maze.cur_goal_xy)
            direction = subgoal - maze.get_xy()
            action = np.clip(rng.normal(direction / (np.linalg.norm(direction) + 1e-6), noise), -1, 1)
            next_obs, *_, info = maze.step(action)
            row = {"observations": obs, "actions": action, "qpos": info["prev_qpos"], "terminals": step == steps}
            for key, value in row.items():
                rows[key].append(value)
            if info["success"]:
                maze.set_goal(rng.choice(goals))
            obs = next_obs
    return {key: np.array(column, np.float32) for key, column in rows.items()}
