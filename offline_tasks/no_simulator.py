"""`--env none`: what stands in for an environment when there is only a dataset."""

import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np

SCORES = "return_mean", "return_std", "normalized_score", "normalized_score_std", "episode_length", "success_rate"


class NoSimulator(gym.Env):
    """It has spaces, but cannot step. An evaluation in it gives its metadata's `blank_result`."""

    def __init__(self, obs_dim: int, action_space: gym.spaces.Box) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (obs_dim,))
        self.action_space = action_space
        self.metadata = {"blank_result": dict.fromkeys(SCORES), "at_once": 1}


def read(path: Path) -> tuple[tuple[int, ...], gym.spaces.Box]:
    """The shape of the observations, which may be too large to read, and the range of the actions."""
    if path.suffix.lower() != ".npz":
        with h5py.File(path) as file:
            space = action_range(file["actions"][()])  # beyond which the log shows nothing, whatever the limits allow
            if "action_low" in file.attrs:
                limits = file.attrs["action_low"], file.attrs["action_high"]
                space = within_float32(space.low.clip(*limits), space.high.clip(*limits))
            return file["observations"].shape, space
    with zipfile.ZipFile(path) as archive, archive.open("observations.npy") as observations:
        np.lib.format.read_magic(observations)
        shape = np.lib.format.read_array_header_1_0(observations)[0]
        return shape, action_range(np.load(archive.open("actions.npy")))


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


def from_file(dataset: str | Path | None) -> NoSimulator:
    if not dataset:
        raise gym.error.Error("needs --dataset FILE")
    try:
        shape, action_space = read(Path(dataset).expanduser())
        return NoSimulator(shape[1] if len(shape) > 1 else 1, action_space)
    except Exception as error:  # each reader has errors of its own
        raise gym.error.Error(
            f"cannot read {dataset} as a dataset, such as `plain-offline-rl convert` makes: {error}"
        ) from error
