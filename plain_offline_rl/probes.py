"""A few actions that are stored with a checkpoint, to tell whether a script still gives its policy."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from plain_offline_rl.aliases import Checkpoint, Row, Script
from plain_offline_rl.errors import require

ROWS = 8
TOLERANCE = 1e-4  # of an action's range; other CPUs round differently


@torch.random.fork_rng(devices=[])
def act(script: Script, checkpoint: Checkpoint, inputs: torch.Tensor) -> torch.Tensor:
    policy = script.make_policy(checkpoint)
    torch.default_generator.manual_seed(0)  # for an actor that samples
    if getattr(script.Agent, "has_memory", False):  # the rows are the steps of one episode, with a reward of 1 each
        return torch.tensor(np.stack([policy(*step, 1.0) for step in zip(*inputs.numpy(), strict=True)]))
    return torch.tensor(policy(*inputs.numpy()))


def make_probe(script: Script, checkpoint: Checkpoint, step: int) -> Row | None:
    """There is none for a policy that takes other inputs than observations, goals and rewards, or does not repeat."""
    numpy_state = np.random.get_state()
    try:
        with suppress(Exception):
            scaling = checkpoint["scaling"]
            shape = 1 + getattr(script.Agent, "takes_goals", False), ROWS, len(scaling["obs_mean"])
            spread = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            inputs = scaling["obs_mean"] + scaling["obs_std"] * spread
            actions = act(script, checkpoint, inputs)
            if actions.equal(act(script, checkpoint, inputs)):
                return {"step": step, "inputs": inputs, "actions": actions}
        return None
    finally:
        np.random.set_state(numpy_state)


def current_probe(checkpoint: Checkpoint) -> Row | None:
    """A script that is alone trains on without renewing it."""
    probe = checkpoint.get("probe")
    return probe if probe and probe["step"] == checkpoint["evals"][-1]["step"] else None


def check_probe(script: Script, checkpoint: Checkpoint, path: Path) -> None:
    if probe := current_probe(checkpoint):
        scaling = checkpoint["scaling"]
        allowed = TOLERANCE * scaling["action_radius"] + 1e-6 * scaling["action_center"].abs()
        same = (act(script, checkpoint, probe["inputs"]) - probe["actions"]).abs() <= allowed
        source = checkpoint["parts"][-1]["source"]
        complaint = f"{Path(script.__file__).name} gives other actions than the script that trained {path}"
        require(same.all(), f"{complaint}. Undo the edit, or copy the run's own {source} over it")
