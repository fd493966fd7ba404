"""Training, and looking at an agent, from Python."""

import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from plain_offline_rl.checkpoints import author_of, build_agent, read_for_script
from plain_offline_rl.contract import Agent, Script
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.scripts import find_script, import_script


def write_arrays(columns: Mapping[str, Any], path: Path) -> Path:
    """The same arrays give the same bytes, so a run on them can resume."""
    with blame("the dataset's arrays", (ValueError, TypeError, RuntimeError)):
        arrays: Any = {key: columns[key] for key in sorted(columns)}
        for key, column in arrays.items():
            arrays[key] = np.ascontiguousarray(column.numpy(force=True) if torch.is_tensor(column) else column)
            require(arrays[key].dtype != object, f"{key} is not an array of numbers")
        np.savez(path, **arrays)
    return path


def call_main(module: Script, flags: dict[str, Any]) -> None:
    try:
        module.main([f"--{name}={value}" for name, value in flags.items()])
    except SystemExit as stop:
        if stop.code == 130:
            raise KeyboardInterrupt from None
        unread = f"{Path(module.__file__).name} cannot read a value in {flags}"
        raise InputError(stop.code if isinstance(stop.code, str) else unread) from None


def train(script: str | Path | ModuleType, /, **flags: Any) -> Path:
    """Do what the script's command line does with these flags, and give the run's folder.

    `script` is a name such as "iql", the path of a fork, or a script that you have imported and perhaps changed.
    `dataset` may be a dictionary of arrays. A flag that is left out has the task's own default.
    """
    module: Script = script if isinstance(script, ModuleType) else import_script(find_script(script))
    path = Path(module.__file__)
    known = vars(module.Args()).keys() - {"evaluate", "capture_video"}
    unknown = sorted(flags.keys() - known)
    require(not unknown, f"{path.name} does not train with {', '.join(unknown)}, but with {', '.join(sorted(known))}")
    require(flags.get("run_dir") or not flags.get("resume"), "resume needs run_dir")
    new_folder = f"runs/{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    flags["run_dir"] = Path(flags.get("run_dir") or new_folder).expanduser()
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(flags.get("dataset"), Mapping):
            flags["dataset"] = write_arrays(flags["dataset"], Path(scratch, "arrays.npz"))
        call_main(module, flags)
    return flags["run_dir"]


def load_agent(checkpoint: str | Path, script: str | Path | ModuleType | None = None) -> Agent:
    """The whole agent on the CPU, in `eval()` mode. Its `scaling` leads from the task's units to its own.

    `script` is the fork that wrote the checkpoint, as a path or a module. The project's own need not be named.
    """
    module = author_of(Path(checkpoint), script)
    stored = read_for_script(checkpoint, module.Args, module.Agent, module.make_policy)
    agent = build_agent(stored, module.Args, module.Agent)
    agent.scaling = stored.get("scaling")
    return agent
