"""Reading a checkpoint, and finding the script and the agent that it belongs to."""

import textwrap
import zipfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plain_offline_rl.contract import Agent, Checkpoint, MakePolicy, Script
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


def read_weights(path: str | Path, args_class: type, agent_class: type) -> Checkpoint:
    """One that fits a script's `Args` and `Agent`."""
    checkpoint = read_checkpoint(path)
    unknown = checkpoint["args"].keys() - vars(args_class())
    require(not unknown, f"{path} is from {checkpoint['script']}.py, with settings that this script lacks: {unknown}")
    build_agent(checkpoint, args_class, agent_class)
    return checkpoint


def read_for_script(path: str | Path, args_class: type, agent_class: type, make_policy: MakePolicy) -> Checkpoint:
    """A checkpoint of any release, in today's form. It must fit the script, and give the policy that was trained."""
    checkpoint = read_weights(path, args_class, agent_class)
    check_probe(make_policy(checkpoint), agent_class, checkpoint, Path(path))
    return checkpoint


def author_of(path: Path, fork: str | Path | ModuleType | None) -> Script:
    """The given `fork`, or else the one of our scripts that wrote the checkpoint."""
    if fork:
        return fork if isinstance(fork, ModuleType) else import_script(find_script(fork))
    name = read_checkpoint(path)["script"]
    require(name in SCRIPTS, f"{path} is from a fork: give the path of {name}.py as --script (in Python, script=)")
    return our_script(name)


def find_part(agent: Agent, path: str) -> Any:
    """What holds the state that a checkpoint has under `optimizers` and this path, such as `learners.0.optimizer`."""
    part = agent
    for step in path.split("."):
        if isinstance(part, list | tuple):
            part = dict(enumerate(part))
        part = {str(key): part[key] for key in part}[step] if isinstance(part, dict) else getattr(part, step)
    return nn.ParameterList([part]) if isinstance(part, Tensor) else part


@torch.random.fork_rng(devices=[])
def build_agent(checkpoint: Checkpoint, args_class: type, agent_class: type) -> Agent:
    """The checkpoint's agent on the CPU, with all its state."""
    agent = agent_class(checkpoint["shapes"], args_class(**checkpoint["args"] | {"device": "cpu"}))
    misfits = RuntimeError, ValueError, LookupError, AttributeError
    try:
        agent.load_state_dict(checkpoint["agent"])
        for path, state in checkpoint["optimizers"].items():
            find_part(agent, path).load_state_dict(state)
    except misfits as error:
        first = textwrap.shorten(str(error), 400)  # PyTorch lists every weight
        raise InputError(f"the checkpoint does not fit this script's agent: {first}") from error
    return agent.cpu().eval()
