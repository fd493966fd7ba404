"""Write a CSV log of a noisy controller that swings up Gymnasium's pendulum: python demo/pendulum_log.py log.csv"""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
import tyro


def control(cos: float, sin: float, speed: float) -> float:
    """Hold the pendulum if it is nearly upright. Otherwise give it the energy to get there."""
    if cos > 0.85:
        return -10 * sin - 2 * speed
    missing_energy = 15 * (1 - cos) - speed**2 / 2
    return 2 * np.sign(missing_energy * speed)


def main(out: Path, /, episodes: int = 100, noise: float = 1.5) -> None:
    env = gym.make("Pendulum-v1")
    rng = np.random.default_rng(0)
    with out.open("x", newline="") as file:
        log = csv.writer(file)
        log.writerow(["trial", "step", "cos", "sin", "speed", "torque", "reward"])
        for trial in range(episodes):
            obs, _ = env.reset(seed=trial)
            for step in range(200):
                torque = np.clip(np.clip(control(*obs), -2, 2) + rng.normal(0, noise), -2, 2)
                following, reward, *_ = env.step(np.array([torque]))
                log.writerow([trial, step, *obs, torque, reward])
                obs = following


if __name__ == "__main__":
    tyro.cli(main)
