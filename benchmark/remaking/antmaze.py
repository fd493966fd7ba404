"""antmaze-v2: D4RL's published ant walks from cell to cell, and the rewards are added afterwards."""

from collections import deque
from pathlib import Path

import numpy as np
from tqdm import trange

from offline_tasks.mazes import cells
from plain_offline_rl.contract import Arrays
from plain_offline_rl.tasks.envs import make_env
from remaking.sources import draw_action, read_arrays

Cell = tuple[int, int]  # a row and a column of the maze
GOALS = {  # the cells that the recorded ant is sent to
    "umaze": [(3, 1)],
    "medium": [(2, 6), (5, 1), (6, 5)],
    "large": [(1, 6), (3, 5), (3, 10), (5, 2), (7, 4), (7, 6), (7, 9)],
}
UMAZE_POINT = 0.53, 9.47  # around which the official file pays, as fitted to its rows
OFFICIAL = {  # the mean goal of the scored task, and the share of the official file's rows that are paid
    "antmaze-medium-play-v2": ((20.75, 20.75), 0.009768),
    "antmaze-large-play-v2": ((32.75, 24.75), 0.012517),
}
IDS = ["antmaze-umaze-v2", *OFFICIAL]


def centre(cell: Cell) -> np.ndarray:
    return 4.0 * np.array([cell[1] - 1, cell[0] - 1])


def cell_of(xy: np.ndarray) -> Cell:
    """Half a cell off, as in D4RL. So a cell counts as reached only past its centre, and may be a wall."""
    return 1 + int(max(xy[1], 0) / 4), 1 + int(max(xy[0], 0) / 4)


def next_cells(goal: Cell, free: list[Cell]) -> dict[Cell, Cell]:
    """On a shortest way to the goal, from each free cell and each wall beside one."""
    towards = {goal: goal}
    queue = deque([goal])
    while queue:
        i, j = queue.popleft()
        for neighbour in (i, j - 1), (i, j + 1), (i + 1, j), (i - 1, j):
            if neighbour not in towards:
                towards[neighbour] = i, j
                if neighbour in free:
                    queue.append(neighbour)
    return towards


def is_near(xy: np.ndarray, point: tuple[float, float]) -> np.ndarray:
    return np.linalg.norm(xy - point, axis=1) <= 0.5


def paid_point(env_id: str, xy: np.ndarray) -> tuple[float, float]:
    """Only umaze's is known. Elsewhere it is the mean goal, moved along y to come nearest to the official share."""
    if env_id not in OFFICIAL:
        return UMAZE_POINT
    (x, y), share = OFFICIAL[env_id]
    points = [(x, y + shift) for shift in np.arange(0, 2, 0.02).tolist()]
    return min(points, key=lambda point: abs(is_near(xy, point).mean() - share))


def make(env_id: str, rows: int, sources: Path) -> Arrays:
    """Neither the goal nor a fall ends an episode."""
    net = read_arrays(sources, "antmaze_goal_reaching.npz")
    size = env_id.split("-")[1]
    steps = 701 if size == "umaze" else 1001
    free = [(i, j) for i, j in cells(size, ".").tolist()]
    starts = [cell for cell in free if cell not in GOALS[size]]
    ways = {cell: next_cells(cell, free) for cell in GOALS[size]}
    ant = make_env(env_id).unwrapped
    ant.reset(seed=0)
    rng = np.random.default_rng([0, 1])
    observations = np.empty((rows, 29), np.float32)
    actions = np.empty((rows, 8), np.float32)
    for row in trange(rows, unit="row", disable=None):
        if row % steps == 0:
            obs, _ = ant.reset()
            if size != "umaze":
                obs[:2] = centre(starts[rng.integers(len(starts))]) + rng.uniform(0, 1, 2)
                ant.set_state(obs[:15], obs[15:])
            last = GOALS[size][rng.integers(len(GOALS[size]))]
            goal = centre(last) + rng.uniform(0, 1, 2) + rng.uniform(0, 2, 2)
        cell = ways[last].get(cell_of(obs), last)
        waypoint = goal if cell == last else centre(cell) + rng.uniform(0, 1, 2)
        heading = waypoint - obs[:2]
        action = draw_action(net, np.r_[obs[2:], 10 * heading / np.linalg.norm(heading)], rng)
        observations[row] = obs
        actions[row] = np.clip(action + rng.normal(0, 0.2, 8), -1, 1)
        obs, *_ = ant.step(actions[row])

    timeouts = np.arange(rows) % steps == steps - 1
    xy = observations[:, :2]
    arrives = np.append(is_near(xy[1:], paid_point(env_id, xy)), False) & ~timeouts
    return {
        "observations": observations,
        "actions": actions,
        "rewards": arrives.astype(np.float32),
        "terminals": arrives,
        "timeouts": timeouts,
    }
