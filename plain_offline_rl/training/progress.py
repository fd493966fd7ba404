"""Guards on a script's `Progress`, through which all that a run logs and saves passes."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from plain_offline_rl.aliases import Agent, Checkpoint, Row, Script
from plain_offline_rl.errors import blame, require
from plain_offline_rl.files import write_whole
from plain_offline_rl.probes import make_probe
from plain_offline_rl.training.devices import restore_device_rng, save_device_rng
from plain_offline_rl.training.losses import LossLog


def without_numpy(value: Any) -> Any:
    """Plain `torch.load` would refuse a checkpoint with a NumPy number in it."""
    if isinstance(value, dict):
        return {key: without_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_numpy, value))
    return value.item() if isinstance(value, np.generic) else value


def has_finite_moments(script: Script, agent: Agent) -> bool:
    """Huge gradients overflow these, and then the weights stay finite but never move again."""
    optimizers = [part for part in script.find_state(agent).values() if isinstance(part, torch.optim.Optimizer)]
    states = [state for optimizer in optimizers for state in optimizer.state.values()]
    return all(value.isfinite().all() for state in states for value in state.values() if torch.is_tensor(value))


def keep_unscored(folder: Path, evals: list[Row]) -> None:
    """With no score to choose by, keep checkpoints 1, 2, 4, 8 and so on, for tools/assess.py."""
    if evals and (len(evals) - 1).bit_count() == 1 and evals[-1]["return_mean"] is None:
        write_whole(folder / f"checkpoints/step-{evals[-1]['step']}.pt", (folder / "last.pt").read_bytes())


def guarded_progress(script: Script) -> type:
    class Progress(script.Progress):
        def __init__(self, run: Any, folder: Path, checkpoint: Checkpoint) -> None:
            super().__init__(run, folder, checkpoint)
            last_step = max((row["step"] for row in checkpoint["evals"]), default=0)
            self.losses = LossLog(folder / "losses.csv", last_step)
            keep_unscored(folder, checkpoint["evals"])
            restore_device_rng(checkpoint)

        def log(self, prefix: str, step: int, row: Row) -> None:
            if prefix == "losses" and row:
                self.losses.add(step, row)
            with suppress(Exception):  # evals.csv is the record, so no fault of W&B may stop the training
                super().log(prefix, step, row)

        def log_losses(self, step: int, metrics: Row, agent: Agent) -> None:
            super().log_losses(step, metrics, agent)
            complaint = f"training diverged by step {step:,}. {self.folder} has the last good checkpoint"
            require(has_finite_moments(script, agent), complaint)

        def record(self, step: int, result: Row) -> None:
            self.checkpoint["optimizers"] = without_numpy(self.checkpoint["optimizers"])
            self.checkpoint["probe"] = make_probe(script, self.checkpoint, step)
            save_device_rng(self.checkpoint)
            self.save(step, result, self.checkpoint)

        def save(self, step: int, result: Row, checkpoint: Checkpoint) -> None:
            """Of that step, although training may have gone on since."""
            subject = f"cannot save step {step:,} in {self.folder}"
            with patch.object(self, "checkpoint", checkpoint), blame(subject, (OSError, RuntimeError)):
                super().record(step, without_numpy(result))
            keep_unscored(self.folder, checkpoint["evals"])
            sys.stdout.flush()

    return Progress
