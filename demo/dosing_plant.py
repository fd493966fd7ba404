"""Write a CSV log of a water works that never stops: python demo/dosing_plant.py log.csv

A pump fills a conical tank that a town draws from, and chlorine is dosed into it. The level should be 3 m, and the
concentration 800 µg/L. The plant's controller is nonlinear, and looks at neither the demand nor the temperature.
"""

import csv
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import tyro

OBSERVATIONS = ["level_m", "chlorine_ugL", "demand_m3h", "water_K", "mains_Pa"]
ACTIONS = ["pump_rpm", "dose_gh"]
LIMITS = np.array([[0, 0], [3000, 400]])
HOURS = 1 / 12  # between two rows


class Plants:
    """Any number of independent plants, each a row of `state`."""

    def __init__(self, count: int, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.state = np.tile([3.0, 800.0, 120.0, 288.0, 4e5], (count, 1))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Gives each plant's reward, which is minus its cost."""
        pump, dose = actions.clip(*LIMITS).T
        level, chlorine, demand, water, mains = self.state.T
        inflow = 250 * (pump / 3000) ** 1.5
        area = 25 + 5 * level**2
        decay = 0.5 * 2 ** ((water - 288) / 10)
        volume = 25 * level + 5 * level**3 / 3
        chlorine = chlorine + HOURS * ((1000 * dose - inflow * chlorine) / (volume + 20) - decay * chlorine)
        level = (level + HOURS * (inflow - demand) / area).clip(0.2, 6)

        shocks = self.rng.standard_normal((3, len(level)))
        demand = (demand + 0.02 * (120 - demand) + 5 * shocks[0]).clip(30, 210)
        water = water + 0.005 * (288 - water) + 0.4 * shocks[1]
        mains = mains + 0.1 * (4e5 - mains) + 5e3 * shocks[2]
        self.state = np.stack([level, chlorine.clip(0), demand, water, mains], 1)
        return -(40 * (level - 3) ** 2 + ((chlorine - 800) / 40) ** 2 + 0.002 * pump + 0.01 * dose)


def controller(state: np.ndarray) -> np.ndarray:
    level, chlorine = state[:, :2].T
    pump = 1700 + 700 * np.tanh((3 - level) ** 3 + 0.3 * (3 - level))
    dose = 130 * np.sqrt(pump / 1700) * np.exp((800 - chlorine) / 1500)
    return np.stack([pump, dose], 1)


def logger(noise: float) -> Callable[[np.ndarray], np.ndarray]:
    """The controller, with the noise that lets its log show what other actions do."""
    rng = np.random.default_rng(1)
    return lambda state: (controller(state) + noise * rng.normal(0, [250, 35], (len(state), 2))).clip(*LIMITS)


def cost(policy: Callable[[np.ndarray], np.ndarray]) -> float:
    """The true mean cost of a step, over five days of fifty plants."""
    plants = Plants(50, seed=2)
    return -float(np.mean([plants.step(policy(plants.state)) for _ in range(1440)]))


def main(out: Path, /, rows: int = 50_000, noise: float = 1.0) -> None:
    plant = Plants(1, seed=0)
    policy = logger(noise)
    with out.open("x", newline="") as file:
        log = csv.writer(file)
        log.writerow(["time", *OBSERVATIONS, *ACTIONS, "reward"])
        for row in range(rows):
            state = plant.state
            actions = policy(state)
            values = [*state[0], *actions[0], *plant.step(actions)]
            log.writerow([datetime(2026, 1, 1) + timedelta(minutes=5 * row), *(f"{value:.7g}" for value in values)])


if __name__ == "__main__":
    tyro.cli(main)
