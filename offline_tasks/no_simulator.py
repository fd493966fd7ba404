"""`--env none`: what stands in for an environment when there is only a dataset."""

import gymnasium as gym
import numpy as np

SCORES = "return_mean", "return_std", "normalized_score", "normalized_score_std", "episode_length", "success_rate"


class NoSimulator(gym.Env):
    """It has spaces, but cannot step. An evaluation in it gives its metadata's `blank_result`."""

    def __init__(self, shape: tuple[int, ...], action_space: gym.spaces.Box) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = action_space
        self.metadata = {"blank_result": dict.fromkeys(SCORES), "at_once": 1}


def within_float32(low: np.ndarray, high: np.ndarray, dtype: type = np.float32) -> gym.spaces.Box:
    """A policy acts in float32, so limits that it cannot hold are rounded inwards."""
    low32 = low.astype(np.float32)
    high32 = high.astype(np.float32)
    inner_low = np.where(low32 < low, np.nextafter(low32, high32), low32)
    inner_high = np.where(high32 > high, np.nextafter(high32, low32), high32)
    return gym.spaces.Box(inner_low, inner_high, dtype=dtype)


def action_range(actions: np.ndarray) -> gym.spaces.Box:
    """From the least to the greatest value. An action that never changes gets a sliver, to have a unit at all."""
    actions = np.nan_to_num(actions.astype(np.float32).reshape(len(actions), -1))  # the loader names a NaN's row
    low = actions.min(0)
    high = actions.max(0)
    sliver = np.where(low == high, 1e-6 * np.maximum(abs(low), 1), 0)
    return gym.spaces.Box(low - sliver, high + sliver)
