"""Policies that other people trained, stored as plain arrays."""

from pathlib import Path

import h5py
import numpy as np

from plain_offline_rl.contract import Policy


def load_clone(path: Path) -> Policy:
    """A three-layer ReLU network with a tanh output, on observations standardised by its `mean` and `std`."""
    net = dict(np.load(path))

    def policy(obs: np.ndarray) -> np.ndarray:
        x = (obs - net["mean"]) / net["std"]
        for layer in "01":
            x = np.maximum(net[f"{layer}/weight"] @ x + net[f"{layer}/bias"], 0)
        return np.tanh(net["2/weight"] @ x + net["2/bias"])

    return policy


class Recorder:
    """The stochastic policy that recorded a D4RL file, which the file carries under `metadata/policy`."""

    LAYERS = "fc0", "fc1", "last_fc", "last_fc_log_std"

    def __init__(self, path: Path, seed: int) -> None:
        self.path = path
        self.rng = np.random.default_rng([seed, 2])  # a stream apart from the environment's and the added noise's
        with h5py.File(path) as file:
            if "metadata/policy" not in file:
                raise ValueError("carries no policy. D4RL's medium-v2 and expert-v2 locomotion files do")
            policy = file["metadata/policy"]
            kind = [policy[key].asstr()[()] for key in ("output_distribution", "nonlinearity") if key in policy]
            if kind != ["tanh_gaussian", "relu"]:
                raise ValueError(f"its policy is of the kind {kind}, and only tanh_gaussian with relu can be sampled")
            self.weights = {name: policy[name]["weight"][()] for name in self.LAYERS}
            self.biases = {name: policy[name]["bias"][()] for name in self.LAYERS}

    def layer(self, name: str, x: np.ndarray) -> np.ndarray:
        return x @ self.weights[name].T + self.biases[name]

    def gaussian(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the action before its tanh."""
        hidden = self.layer("fc0", obs).clip(min=0)
        hidden = self.layer("fc1", hidden).clip(min=0)
        log_std = self.layer("last_fc_log_std", hidden).clip(-20, 2)
        return self.layer("last_fc", hidden), np.exp(log_std)

    @property
    def sizes(self) -> tuple[int, int]:
        """Of an observation and of an action."""
        return self.weights["fc0"].shape[1], self.weights["last_fc"].shape[0]

    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return np.tanh(self.rng.normal(*self.gaussian(obs.astype(np.float32))))
