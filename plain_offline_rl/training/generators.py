"""The random state that a script does not keep by itself: Python's, NumPy's, and that of a device such as MPS."""

import random

import numpy as np
import torch

from plain_offline_rl.contract import Row


def other_generators(device_name: str) -> Row:
    """As a checkpoint can hold them."""
    kind, key, *rest = np.random.get_state()
    states = {"python": random.getstate(), "numpy": (kind, np.array(key).tolist(), *rest)}
    device = torch.device(device_name)
    if device.type not in ("cpu", "cuda"):
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def restore_other_generators(states: Row, device_name: str) -> None:
    """A run that comes from a script alone, or from another kind of device, has none to restore."""
    if "python" in states:
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
    device = torch.device(device_name)
    if device.type not in ("cpu", "cuda") and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)
