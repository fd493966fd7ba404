"""The random state of a device such as Apple's MPS. A script itself keeps those of the CPU and of CUDA."""

import torch

from plain_offline_rl.aliases import Checkpoint


def save_device_rng(checkpoint: Checkpoint) -> None:
    device = torch.device(checkpoint["args"]["device"])
    if device.type not in ("cpu", "cuda"):
        checkpoint["rng"][device.type] = torch.get_device_module(device).get_rng_state(device)


def restore_device_rng(checkpoint: Checkpoint) -> None:
    """A run that comes from another kind of device has none to restore."""
    device = torch.device(checkpoint["args"]["device"])
    if device.type not in ("cpu", "cuda") and device.type in checkpoint.get("rng", {}):
        torch.get_device_module(device).set_rng_state(checkpoint["rng"][device.type], device)
