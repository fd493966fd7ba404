"""Reading a checkpoint, and finding the script and the agent that it belongs to."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plain_offline_rl.aliases import Agent, Checkpoint, Script
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.migrations import complete_checkpoint
from plain_offline_rl.probes import check_probe
from plain_offline_rl.scripts import SCRIPTS, find_script, import_script, our_script

FORMAT = 1
# A script that is alone stores any NumPy number as it is, such as a rate that a schedule computed
NUMPY_NUMBERS: Any = [np.float64().__reduce__()[0], np.dtype, *(type(np.dtype(code)) for code in "?ilqfd")]


def read_checkpoint(path: str | Path) -> Checkpoint:
    """It is never unpickled."""
    with blame(f"checkpoint {path}", Exception), zipfile.ZipFile(path) as archive:
        require(archive.testzip() is None, "is damaged")
    try:
        with torch.serialization.safe_globals(NUMPY_NUMBERS):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = checkpoint["format"]
        if version <= FORMAT:
            return complete_checkpoint(checkpoint)
    except Exception as error:  # torch's own message advises unpickling the file
        raise InputError(f"{path} was not written by a script of this project") from error
    raise InputError(f"{path} has format {version}, which needs a newer version of plain-offline-rl")


def script_name(script: Script) -> str:
    return Path(script.__file__).stem


def load_checkpoint(script: Script, path: str | Path) -> Checkpoint:
    """One that fits this script, and that gives the policy in it that was trained."""
    checkpoint = load_weights(script, path)
    check_probe(script, checkpoint, Path(path))
    return checkpoint


def load_weights(script: Script, path: str | Path) -> Checkpoint:
    """One that fits this script."""
    checkpoint = read_checkpoint(path)
    unknown = checkpoint["args"].keys() - vars(script.Args())
    ours = script_name(script)
    require(not unknown, f"{path} is from {checkpoint['script']}.py, with settings that {ours}.py lacks: {unknown}")
    build_agent(script, checkpoint)
    return checkpoint


def author_of(path: Path, fork: str | Path | None, only: str | None = None) -> Script:
    """The given `fork`, or else the one of our scripts that wrote the checkpoint. It may have to be of `only` one."""
    if fork:
        script = import_script(find_script(fork))
    else:
        name = read_checkpoint(path)["script"]
        require(name in SCRIPTS, f"{path} is from a fork: give the path of {name}.py as --script (in Python, script=)")
        script = our_script(name)
    fits = not only or only == getattr(script, "PAPER", None)
    require(fits, f"this tool is for {only}.py and its forks, not for {script_name(script)}.py")
    return script


def find_part(agent: Agent, path: str) -> Any:
    """What holds the state that a checkpoint has under `optimizers` and this path, such as `learners.0.optimizer`."""
    part = agent
    for step in path.split("."):
        if isinstance(part, list | tuple):
            part = dict(enumerate(part))
        part = {str(key): part[key] for key in part}[step] if isinstance(part, dict) else getattr(part, step)
    return nn.ParameterList([part]) if isinstance(part, Tensor) else part


@torch.random.fork_rng(devices=[])
def build_agent(script: Script, checkpoint: Checkpoint) -> Agent:
    """The checkpoint's agent on the CPU, with all its state."""
    agent = script.Agent(checkpoint["shapes"], script.Args(**checkpoint["args"] | {"device": "cpu"}))
    misfits = RuntimeError, ValueError, LookupError, AttributeError
    with blame(f"the checkpoint does not fit the agent of {script_name(script)}.py", misfits):
        agent.load_state_dict(checkpoint["agent"])
        for path, state in checkpoint["optimizers"].items():
            find_part(agent, path).load_state_dict(state)
    return agent.cpu().eval()
