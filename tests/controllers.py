"""Waypoint controllers for the mazes."""

import numpy as np

from helpers import DATA
from offline_tasks import antmaze, maze2d
from offline_tasks.mazes import cells


def routes(size, goal):
    """For each free cell, the next one on a shortest way to `goal`."""
    free, toward = set(map(tuple, cells(size, "."))), {goal: goal}
    for i, j in (frontier := [goal]):
        for near in [(i, j + 1), (i + 1, j), (i, j - 1), (i - 1, j)]:
            if near in free and near not in toward:
                toward[near] = i, j
                frontier.append(near)
    return toward


def ball(size):
    toward = routes(size, goal := maze2d.GOAL_CELLS[size])

    def policy(obs):
        position = obs[..., :2] + 0.2  # the corridors' centres are at whole numbers less 0.2
        targets = [toward.get(tuple(cell), goal) for cell in np.atleast_2d(position).round().astype(int)]
        return np.clip(10 * (np.reshape(targets, position.shape) - position) - obs[..., 2:], -1, 1)

    return policy


def ant(size):
    """Steers a gait that was cloned from real antmaze rows, and that takes the turn to make as an input."""
    toward, gait = routes(size, goal := antmaze.GOAL_CELLS[size]), dict(np.load(DATA / "antmaze_gait.npz"))

    def act(obs):
        cell = toward.get((round(obs[1] / 4) + 1, round(obs[0] / 4) + 1), goal)
        way = antmaze.position(cell) + 0.75 * (cell == goal) - obs[:2]
        w, x, y, z = obs[3:7]
        yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        turn, velocity = np.arctan2(way[1], way[0]) - yaw, complex(*obs[15:17]) * np.exp(-1j * yaw)
        tilt = 2 * (x * z - w * y), 2 * (y * z + w * x)
        h = np.r_[obs[2], tilt, np.sin(turn), np.cos(turn), velocity.real, velocity.imag, obs[7:15], obs[17:]]
        h = (h - gait["mu"]) / gait["sd"]
        for layer in "01":
            h = np.maximum(h @ gait["W" + layer] + gait["b" + layer], 0)
        return np.tanh(h @ gait["W2"] + gait["b2"])

    return lambda batch: np.array([act(obs) for obs in batch])
