"""What is checked, and what is added, each time that a script saves its checkpoint."""

import copy
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from plain_offline_rl.contract import Checkpoint, MakePolicy
from plain_offline_rl.errors import require
from plain_offline_rl.files import atomic_write
from plain_offline_rl.migrations import COLUMN_FACTS, complete_scaling
from plain_offline_rl.probes import make_probe
from plain_offline_rl.tasks.datasets import read_attributes
from plain_offline_rl.training.generators import other_generators


def portable(value: Any) -> Any:
    """Plain `torch.load` refuses a NumPy number, and without a GPU also a tensor that was on one."""
    if isinstance(value, dict):
        result = copy.copy(value)  # a `state_dict` has attributes too
        result.update({key: portable(item) for key, item in value.items()})
        return result
    if type(value) in (list, tuple):
        return type(value)(map(portable, value))
    if torch.is_tensor(value):
        return value.cpu()
    return value.item() if isinstance(value, np.generic) else value


def has_diverged(checkpoint: Checkpoint) -> bool:
    """Huge gradients overflow an optimiser's moments, and then the weights stay finite but never move again.

    A buffer may be infinite on purpose, so the agent's own state counts only if it has a NaN.
    """
    moments = tree_leaves([state["state"] for state in checkpoint["optimizers"].values() if "param_groups" in state])
    overflows = not all(value.isfinite().all() for value in moments if torch.is_tensor(value))
    return overflows or any(value.isnan().any() for value in checkpoint["agent"].values() if torch.is_tensor(value))


def before_save(folder: Path, checkpoint: Checkpoint, agent_class: type, make_policy: MakePolicy) -> Checkpoint:
    """Refuse a run that has diverged, and give entries to save with the checkpoint.

    With no score to choose by, it also keeps checkpoints 1, 2, 4, 8 and so on.
    """
    evals = checkpoint["evals"]
    settings = checkpoint["args"]
    step = evals[-1]["step"]
    require(not has_diverged(checkpoint), f"training diverged by step {step:,}. {folder} has the last good checkpoint")
    evals[-1].update(portable(evals[-1]))
    entries: Checkpoint = {
        "agent": portable(checkpoint["agent"]),
        "optimizers": portable(checkpoint["optimizers"]),
        "rng": checkpoint["rng"] | other_generators(settings["device"]),
    }
    if "scaling" in checkpoint:
        entries["scaling"] = complete_scaling(checkpoint["scaling"], checkpoint["shapes"]["actions"][-1:])
        entries["probe"] = make_probe(make_policy(checkpoint), agent_class, checkpoint)
    if len(evals) == 1:
        attributes = read_attributes(checkpoint.get("dataset_path"))
        entries["columns"] = {key: attributes[key] for key in COLUMN_FACTS if key in attributes}
    if evals[-1]["return_mean"] is None and (len(evals) - 1).bit_count() == 1:
        with atomic_write(folder / f"checkpoints/step-{step}.pt") as file:
            torch.save(checkpoint | entries, file)
    sys.stdout.flush()
    return entries
