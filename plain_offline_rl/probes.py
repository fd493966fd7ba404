"""A few actions that are stored with a checkpoint, to tell whether a script still gives its policy."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from plain_offline_rl.contract import Checkpoint, Policy, Row
from plain_offline_rl.errors import require

ROWS = 8
TOLERANCE = 1e-4  # of an action's range; other CPUs round differently


@contextmanager
def own_generators() -> Iterator[None]:
    """An actor that samples draws the same numbers each time, and none of the run's."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        np.random.seed(0)
        random.seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@own_generators()
def act(policy: Policy, agent_class: type, inputs: torch.Tensor) -> torch.Tensor:
    """`inputs` are observations, and then any goals. With memory, they are one episode's steps, and each is paid 1."""
    if getattr(agent_class, "has_memory", False):
        actions = []
        memory = None
        for obs in inputs[0].numpy():
            ((action, memory),) = policy([(obs, 1.0, memory)])
            actions.append(action)
        return torch.tensor(np.stack(actions))
    batch = inputs.transpose(0, 1) if len(inputs) > 1 else inputs[0]
    return torch.tensor(policy(batch.numpy()))


def random_inputs(agent_class: type, scaling: Row) -> torch.Tensor:
    shape = 1 + getattr(agent_class, "takes_goals", False), ROWS, *scaling["obs_mean"].shape
    return scaling["obs_mean"] + scaling["obs_std"] * torch.randn(shape, generator=torch.Generator().manual_seed(0))


def make_probe(policy: Policy, agent_class: type, checkpoint: Checkpoint) -> Row | None:
    """There is none for a policy that takes other inputs than ours do, or that does not repeat."""
    inputs = random_inputs(agent_class, checkpoint["scaling"])
    try:
        actions = act(policy, agent_class, inputs)
    except (TypeError, ValueError, RuntimeError, LookupError) as error:
        warnings.warn(f"the checkpoints store no actions, as the policy fails on a batch of observations: {error!r}")
        return None
    if not actions.equal(act(policy, agent_class, inputs)):
        return None
    return {"step": checkpoint["evals"][-1]["step"], "inputs": inputs, "actions": actions}


def current_probe(checkpoint: Checkpoint) -> Row | None:
    """A script that is alone trains on without renewing it."""
    probe = checkpoint.get("probe")
    return probe if probe and probe["step"] == checkpoint["evals"][-1]["step"] else None


def check_probe(policy: Policy, agent_class: type, checkpoint: Checkpoint, path: Path) -> None:
    if probe := current_probe(checkpoint):
        scaling = checkpoint["scaling"]
        allowed = TOLERANCE * scaling["action_radius"] + 1e-6 * scaling["action_center"].abs()
        actions = act(policy, agent_class, probe["inputs"])
        near_ties = checkpoint.get("traits", {}).get("takes_best_draw", 0)  # another CPU may tip one
        same = actions.shape == probe["actions"].shape
        same = same and (~((actions - probe["actions"]).abs() <= allowed)).flatten(1).any(1).sum() <= near_ties
        source = checkpoint["parts"][-1]["source"]
        complaint = f"this script gives other actions than the one that trained {path}"
        advice = "Undo the edit, or start a new run with --init-from. To score changed actions, wrap `make_task`"
        require(same, f"{complaint}, which is kept beside it as {source}. {advice}")
