"""OGBench's play data for the cubes, which needs no trained expert: a scripted arm moves one cube after another."""

from collections import defaultdict
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import trange

STACKING = {"cube-single-play-v0": 0.0, "cube-double-play-v0": 0.25}  # the highest chance that a move stacks its cube


def play(task: str, episodes: int, steps: int, noise: float, seed: int) -> dict[str, np.ndarray]:
    """Whenever the arm has finished a move, it gets another. Each episode has its own chance of stacking."""
    from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

    np.random.seed(seed % 2**32)  # the oracle draws from NumPy's global generator
    options: Any = {"mode": "data_collection", "terminate_at_goal": False}
    table: Any = gym.make(task.replace("-play", ""), disable_env_checker=True, **options).unwrapped
    table.reset(seed=seed)
    oracle = CubePlanOracle(table, noise=noise, noise_smoothing=0.5)
    rows = defaultdict(list)
    for _ in trange(episodes, unit="episode", disable=None):
        obs, info = table.reset()
        oracle.reset(obs, info)
        stacking = np.random.uniform(0, STACKING[task])
        for step in range(steps + 1):
            action = np.clip(oracle.select_action(obs, info), -1, 1)
            next_obs, *_, info = table.step(action)
            row = {"observations": obs, "actions": action, "qpos": info["prev_qpos"], "terminals": step == steps}
            for key, value in row.items():
                rows[key].append(value)
            if oracle.done:
                oracle.reset(*table.set_new_target(p_stack=stacking))
            obs = next_obs
    return {key: np.array(column, np.float32) for key, column in rows.items()}
