"""Training, and looking at an agent, from Python."""

import os
import time
from pathlib import Path
from typing import Any

from plain_offline_rl.aliases import Agent
from plain_offline_rl.checkpoints import author_of, build_agent, load_checkpoint
from plain_offline_rl.errors import InputError, require
from plain_offline_rl.scripts import find_script, import_script
from plain_offline_rl.training.flags import with_package_flags


def train(script: str | Path, /, **flags: Any) -> Path:
    """Do what the script's command line does with these flags, and give the run's folder.

    `script` is a name such as "iql", or the path of a fork. A flag that is left out has the task's own default.
    """
    path = find_script(script)
    module = import_script(path)
    known = vars(with_package_flags(module.Args)()).keys() - {"evaluate", "capture_video"}
    unknown = sorted(flags.keys() - known)
    require(not unknown, f"{path.name} does not train with {', '.join(unknown)}, but with {', '.join(sorted(known))}")
    require(flags.get("run_dir") or not flags.get("resume"), "resume needs run_dir")
    new_folder = f"runs/{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder = Path(flags.get("run_dir") or new_folder).expanduser()
    try:
        module.main([f"--{name}={value}" for name, value in (flags | {"run_dir": folder}).items()])
    except SystemExit as stop:
        if stop.code == 130:
            raise KeyboardInterrupt from None
        complaint = stop.code if isinstance(stop.code, str) else f"{path.name} cannot read a value in {flags}"
        raise InputError(complaint) from None
    return folder


def load_agent(checkpoint: str | Path, script: str | Path | None = None) -> Agent:
    """The whole agent on the CPU, in `eval()` mode. Its `scaling` leads from the task's units to its own.

    `script` is the path of the fork that wrote the checkpoint. The project's own scripts need not be named.
    """
    module = author_of(Path(checkpoint), script)
    stored = load_checkpoint(module, checkpoint)
    agent = build_agent(module, stored)
    agent.scaling = stored.get("scaling")
    return agent
