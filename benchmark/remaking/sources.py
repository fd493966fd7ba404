"""The files that the recipes start from. docs/remaking.md says where each comes from."""

from pathlib import Path

import numpy as np

from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import InputError, blame


def find(folder: Path, name: str) -> Path:
    """Anywhere below the folder."""
    for path in sorted(folder.rglob(name)):
        return path
    raise InputError(f"{folder} holds no {name}: see docs/remaking.md")


def read_arrays(folder: Path, name: str) -> Arrays:
    path = find(folder, name)
    with blame(path, Exception):
        return dict(np.load(path))


def draw_action(net: Arrays, inputs: np.ndarray, rng: np.random.Generator, spread: float = 1.0) -> np.ndarray:
    """From a squashed Gaussian with two ReLU layers, as rlkit names them. `spread` scales its standard deviation."""

    def layer(name: str, x: np.ndarray) -> np.ndarray:
        return net[f"{name}/weight"] @ x + net[f"{name}/bias"]

    hidden = layer("fc0", inputs.astype(np.float32)).clip(min=0)
    hidden = layer("fc1", hidden).clip(min=0)
    std = spread * np.exp(layer("last_fc_log_std", hidden).clip(-20, 2))
    return np.tanh(rng.normal(layer("last_fc", hidden), std))
