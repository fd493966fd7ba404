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


def read(path: Path) -> tuple[tuple[int, ...], np.ndarray]:
    """The shape of the observations, which may be too large to read, and the actions."""
    if path.suffix.lower() != ".npz":
        with h5py.File(path) as file:
            return file["observations"].shape, file["actions"][()]
    with zipfile.ZipFile(path) as archive, archive.open("observations.npy") as observations:
        np.lib.format.read_magic(observations)
        return np.lib.format.read_array_header_1_0(observations)[0], np.load(archive.open("actions.npy"))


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
        shape, actions = read(Path(dataset).expanduser())
        return NoSimulator(shape[1] if len(shape) > 1 else 1, action_range(actions))
    except Exception as error:  # each reader has errors of its own
        raise gym.error.Error(f"cannot read {dataset} as a dataset, such as tools/convert.py makes: {error}") from error
