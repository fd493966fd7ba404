"""Naming a run's device, and keeping the run off every other."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

OTHER_BUILDS = "docs/install.md names the builds of PyTorch for other drivers and cards"
CAPTURE_CHECKS = "_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check"  # its new and old name


def unusable_gpu() -> str | None:
    """A card that the driver lists, but that PyTorch does not find, although nobody has hidden it."""
    if not torch.cuda.is_available() and os.getenv("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError, ValueError):
            name, driver = subprocess.check_output(query, text=True, timeout=10).partition("\n")[0].rsplit(", ", 1)
            return f"{name} with driver {driver}"
    return None


def describe_device(name: str) -> str:
    if name.startswith("cuda") and torch.cuda.is_available():
        return f"{name}, {torch.cuda.get_device_properties(name).name}"
    if gpu := unusable_gpu():
        return f"{name}, as torch {torch.__version__} cannot use the {gpu}. {OTHER_BUILDS}"
    return name


@contextmanager
def staying_on(name: str, agent: nn.Module) -> Iterator[None]:
    """Each step of an optimiser asks the current card if it is capturing a graph, and so takes memory there.

    So a run on a card makes that the current one, and the optimisers of a run on the CPU do not ask.
    """
    device = torch.device(name)
    if device.type == "cpu" and torch.cuda.is_available():
        for value in tree_leaves([vars(module) for module in agent.modules()]):
            if isinstance(value, torch.optim.Optimizer):
                vars(value).update(dict.fromkeys(CAPTURE_CHECKS, lambda: None))
    if device.type == "cuda" and device.index is not None:
        with torch.cuda.device(device):
            yield
    else:
        yield
