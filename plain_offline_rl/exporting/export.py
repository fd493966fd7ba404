"""Write a checkpoint's policy as ONNX: from a batch of raw observations to actions in the environment's units.

plain-offline-rl export runs/mine/last.pt --out policy.onnx
"""

import inspect
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor, nn

from plain_offline_rl.checkpoints import author_of, build_agent, read_for_script
from plain_offline_rl.contract import Checkpoint, Script
from plain_offline_rl.errors import InputError, needs_extra, require
from plain_offline_rl.files import write_whole
from plain_offline_rl.probes import current_probe
from plain_offline_rl.scripts import SCRIPTS
from plain_offline_rl.sources import code_version

with needs_extra("tools"):
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401, which torch.onnx needs

TOLERANCE = 1e-5  # in the environment's units, or relative for an action that can exceed 1
NEAR_TIES = 0.01  # the share of rows on which rounding may tip an actor's choice among its draws
OPSET = 18  # the lowest that PyTorch's exporter writes by itself
STEPS = 50  # for which a policy with memory is checked


@dataclass
class Args:
    checkpoint: tyro.conf.Positional[Path]  # such as a run's last.pt
    out: Path  # the .onnx file to write
    script: Path | None = None  # the fork that wrote the checkpoint; the project's own scripts need not be named


class Policy(nn.Module):
    """What the script's `make_policy` computes. Each kind of actor has a subclass."""

    outputs: list[str]

    def __init__(self, script: Script, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.agent = build_agent(checkpoint, script.Args, script.Agent)
        self.scaling = checkpoint["scaling"]
        self.near_ties = NEAR_TIES if checkpoint.get("traits", {}).get("takes_best_draw") else 0

    def in_agent_units(self, observations: Tensor) -> Tensor:
        return (observations - self.scaling["obs_mean"]) / self.scaling["obs_std"]

    def in_task_units(self, actions: Tensor) -> Tensor:
        actions = self.scaling["action_center"] + self.scaling["action_radius"] * actions
        low, high = self.scaling["action_limits"]
        return actions.maximum(low).minimum(high)

    def random_observations(self, rows: int) -> Tensor:
        """Spread as the dataset was, where the checkpoint knows how."""
        mean = self.scaling["obs_mean"]
        return mean + self.scaling["obs_std"] * torch.randn(rows, len(mean))

    def noise(self, rows: int) -> dict[str, Tensor]:
        """Seed 0's first draw, for an actor that takes it. It is shaped as an action, or by its `noise_shape`."""
        torch.manual_seed(0)
        actor = self.agent.actor
        if "noise" not in inspect.signature(actor.forward).parameters:
            return {}
        return {"noise": torch.randn(rows, *getattr(actor, "noise_shape", self.scaling["action_center"].shape))}

    def action_error(self, actions: np.ndarray, expected: np.ndarray) -> float:
        sizes = (self.scaling["action_center"].abs() + self.scaling["action_radius"]).clamp(min=1).numpy()
        errors = np.sort((abs(actions - expected) / sizes).reshape(len(actions), -1).max(1))
        return errors[-1 - int(self.near_ties * len(errors))]


class PlainPolicy(Policy):
    outputs = ["actions"]

    def forward(self, observations: Tensor, goals: Tensor | None = None, noise: Tensor | None = None) -> Tensor:
        scaled = [self.in_agent_units(state) for state in (observations, goals) if state is not None]
        actions = self.agent.actor(*scaled) if noise is None else self.agent.actor(*scaled, noise=noise)
        return self.in_task_units(actions)

    def examples(self, rows: int) -> dict[str, Tensor]:
        noise = self.noise(rows)
        names = ["observations", "goals"] if getattr(self.agent, "takes_goals", False) else ["observations"]
        return {name: self.random_observations(rows) for name in names} | noise

    def errors(self, session: onnxruntime.InferenceSession, reference: Any) -> Iterator[float]:
        for rows in (3, 1000):
            inputs = {name: value.numpy() for name, value in self.examples(rows).items()}
            torch.manual_seed(0)
            pairs = [inputs[name] for name in ("observations", "goals") if name in inputs]
            expected = reference(np.stack(pairs, 1) if "goals" in inputs else pairs[0])
            (actions,) = session.run(None, inputs)
            yield self.action_error(actions, expected)


class PolicyWithMemory(Policy):
    """The file holds no state: its caller starts each episode with a memory of zeros, and passes on the next one."""

    outputs = ["actions", "next_memory"]

    def forward(
        self, observations: Tensor, rewards: Tensor, memory: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        options = {} if noise is None else {"noise": noise}
        actions, memory = self.agent.actor(self.in_agent_units(observations), rewards, memory, **options)
        return self.in_task_units(actions), memory

    def examples(self, rows: int) -> dict[str, Tensor]:
        noise = self.noise(rows)
        memory = torch.zeros(rows, *self.agent.actor.memory_shape)
        return {"observations": self.random_observations(rows), "rewards": torch.randn(rows), "memory": memory} | noise

    def errors(self, session: onnxruntime.InferenceSession, reference: Any) -> Iterator[float]:
        """Along three episodes. Both take each step from the same memory, so that rounding does not add up."""
        steps = self.examples(3 * STEPS)
        inputs = {name: value.numpy() for name, value in self.examples(3).items()}
        for observations, rewards in zip(steps["observations"].split(3), steps["rewards"].split(3), strict=True):
            inputs |= {"observations": observations.numpy(), "rewards": rewards.numpy()}
            actions, memory = session.run(None, inputs)
            torch.manual_seed(0)
            decisions = reference(
                zip(inputs["observations"], inputs["rewards"], torch.tensor(inputs["memory"]), strict=True)
            )
            expected, inputs["memory"] = map(np.stack, zip(*decisions, strict=True))
            yield self.action_error(actions, expected)
            yield (abs(memory - inputs["memory"]) / abs(inputs["memory"]).clip(min=1)).max()


def description(checkpoint: Checkpoint) -> dict[str, str]:
    """For the file's metadata, as JSON lists in the order of the inputs and the outputs."""
    scaling = checkpoint["scaling"]
    ends = torch.stack([scaling["action_center"] + sign * scaling["action_radius"] for sign in (-1, 1)])
    low, high = scaling["action_limits"].where(scaling["action_limits"].isfinite(), ends)
    facts = {"action_low": low.tolist(), "action_high": high.tolist()} | checkpoint["columns"]
    return {key: json.dumps(value) for key, value in facts.items()}


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter's warnings are about its own workings."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


@quietly()
def to_onnx(policy: PlainPolicy | PolicyWithMemory, metadata: dict[str, str]) -> bytes:
    inputs = policy.examples(2)
    batch = torch.export.Dim("batch")
    shapes = {name: {0: batch} for name in inputs}
    program: Any = torch.onnx.export(
        policy,
        (),
        kwargs=inputs,
        output_names=policy.outputs,
        dynamic_shapes=shapes,
        dynamo=True,
        verbose=False,
        opset_version=OPSET,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold the paths and lines of the user's source
    program.model.metadata_props.update(metadata)
    model = program.model_proto
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    for part in (model.graph, *model.graph.input, *model.graph.output, *model.graph.value_info):
        part.ClearField("metadata_props")  # which only later versions know
    return model.SerializeToString()


def largest_error(model: bytes, policy: PlainPolicy | PolicyWithMemory, reference: Any) -> float:
    onnxruntime.set_default_logger_severity(3)  # errors alone
    session = onnxruntime.InferenceSession(model)
    return float(np.max([*policy.errors(session, reference)]))


def check_source(script: Script, checkpoint: Checkpoint, path: Path) -> None:
    """Without stored actions, only the same code is sure to give a fork's policy."""
    source = path.parent / (checkpoint["parts"][-1]["source"] or "")
    is_fork = Path(script.__file__).resolve() not in SCRIPTS.values()
    if is_fork and source.is_file() and not current_probe(checkpoint):
        same = code_version(source.read_bytes()) == code_version(Path(script.__file__).read_bytes())
        require(same, f"{script.__file__} was edited since this run, and may act differently: pass --script {source}")


def export(script: Script, args: Args) -> None:
    require(args.out.suffix.lower() == ".onnx", "--out must end in .onnx")
    checkpoint = read_for_script(args.checkpoint, script.Args, script.Agent, script.make_policy)
    require("scaling" in checkpoint, "only a single actor with continuous actions can be exported: use load_policy")
    check_source(script, checkpoint, args.checkpoint)
    kind = PolicyWithMemory if getattr(script.Agent, "has_memory", False) else PlainPolicy
    policy = kind(script, checkpoint).eval()
    try:
        model = to_onnx(policy, description(checkpoint))
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"ONNX cannot express this actor: {str(error.__cause__)[:300]}") from error
    error_size = largest_error(model, policy, script.make_policy(checkpoint))
    hint = "It holds the actor and the scaling, so move any edit of `make_policy` into the actor. "
    hint += "An actor that samples must take its noise as the argument `noise`"
    require(error_size <= TOLERANCE, f"the export differs from load_policy by {error_size:.1e}. {hint}")
    write_whole(args.out, model)
    print(f"Wrote {args.out}. Under onnxruntime it differs from load_policy by at most {error_size:.1e}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    export(author_of(args.checkpoint, args.script), args)
