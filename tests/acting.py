"""Tiny runs of the scripts that learn by acting."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

from helpers import DEMO, interruption, read_checkpoint

COMMON = "--hidden-sizes 16 16 --batch-size 16 --eval-episodes 2 --device cpu --max-timesteps 120 --eval-freq 37"
TINY = {  # with evaluations inside episodes, and buffers that wrap
    "iql_finetune": f"--dataset {DEMO} --offline-updates 20 --dataset-rows 30 --buffer-size 60 --dropout 0.1",
    "qc": f"--dataset {DEMO} --offline-updates 20 --idle-steps 9 --flow-steps 3 --buffer-size 1",
    "rlpd": f"--dataset {DEMO} --warmup-steps 20 --critics 3 --critic-steps 2",
    "td3": "--env Hopper-v5 --warmup-steps 20 --buffer-size 50 --noise ou --noise-end 0 --noise-decay 50",
    "her": "--env FetchPush-v4 --max-episode-steps 11 --cycle-updates 3 --buffer-size 50",
    "maddpg": "--warmup-steps 20 --update-freq 10 --buffer-size 50 --action-noise 0.2 --random-action 0.2",
    "sarsa": "--env CartPole-v1 --slip 0.2 --batch-size 3 --explore-start 1 --explore-end 0 --explore-decay 50",
}


def tiny(script):
    return f"{COMMON} {TINY[script.PAPER]}".split()


def run(script, flags, folder="run"):
    """A run in this process. Gives the last checkpoint."""
    script.main([f"--run-dir={folder}", "--device=cpu", *flags.split()])
    return read_checkpoint(Path(folder, "last.pt"))


def run_tiny(script, flags="", folder="run"):
    return run(script, f"{COMMON} {TINY[script.PAPER]} {flags}", folder)


def stored_rows(folder="run"):
    """All that the buffer's files hold."""
    paths = sorted(Path(folder, "buffer").iterdir(), key=lambda path: int(path.name.split("-")[1]))
    files = [dict(np.load(path)) for path in paths]
    return {key: np.concatenate([file[key] for file in files]) for key in files[0]}


@contextlib.contextmanager
def stopping_before_saving(script, step):
    """As by a kill after the buffer's file of `step` is written, but before its checkpoint is."""
    record = script.Progress.record

    def interrupted(progress, now, result):
        if now == step:
            raise KeyboardInterrupt
        record(progress, now, result)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script.Progress, "record", interrupted)
        with interruption():
            yield
