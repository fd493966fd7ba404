"""Write a checkpoint's policy as ONNX: from a batch of raw observations to actions in the environment's units.

python tools/export.py runs/mine/last.pt --out policy.onnx
"""

import hashlib
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
import tyro
from torch import Tensor, nn

from output import needs_tools_extra, write_whole

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmark"))
from running.scripts import SCRIPTS, author_of, import_script  # noqa: E402

with needs_tools_extra():
    import onnxruntime
    import onnxscript  # noqa: F401, which torch.onnx needs

TOLERANCE = 1e-5  # in the environment's units, or as a share of the largest action if that is over 1


@dataclass
class Args:
    checkpoint: tyro.conf.Positional[Path]  # such as a run's last.pt
    out: Path  # the .onnx file to write
    script: Path | None = None  # the fork that wrote the checkpoint; the project's own scripts need not be named


class Policy(nn.Module):
    """What the script's `make_policy` computes."""

    def __init__(self, script: ModuleType, checkpoint: dict[str, Any]) -> None:
        super().__init__()
        self.agent = script.Agent(checkpoint["shapes"], script.Args(**checkpoint["args"])).cpu()
        script.restore(self.agent, "cpu", checkpoint)
        self.scaling = checkpoint["scaling"]

    def forward(self, observations: Tensor) -> Tensor:
        actions = self.agent.actor((observations - self.scaling["obs_mean"]) / self.scaling["obs_std"])
        return self.scaling["action_center"] + self.scaling["action_radius"] * actions


def examples(checkpoint: dict[str, Any], rows: int) -> Tensor:
    """Observations spread as the dataset's were, where the checkpoint knows how."""
    scaling = checkpoint["scaling"]
    noise = torch.randn(rows, len(scaling["obs_mean"]), generator=torch.Generator().manual_seed(rows))
    return scaling["obs_mean"] + scaling["obs_std"] * noise


def to_onnx(script: ModuleType, checkpoint: dict[str, Any]) -> bytes:
    program: Any = torch.onnx.export(
        Policy(script, checkpoint).eval(),
        (examples(checkpoint, 2),),
        output_names=["actions"],
        dynamic_shapes=[{0: "batch"}],
        verbose=False,
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold the paths and lines of the user's source
    return program.model_proto.SerializeToString()


def largest_error(model: bytes, script: ModuleType, checkpoint: dict[str, Any]) -> float:
    session = onnxruntime.InferenceSession(model)
    policy = script.make_policy(checkpoint)
    errors = []
    for rows in (1, 1000):
        observations = examples(checkpoint, rows).numpy()
        expected = policy(observations)
        (actions,) = session.run(None, {"observations": observations})
        errors.append(abs(actions - expected).max() / max(abs(expected).max(), 1))
    return float(np.max(errors))


def export(script: ModuleType, args: Args) -> None:
    script.require(args.out.suffix.lower() == ".onnx", "--out must end in .onnx")
    checkpoint = script.load_checkpoint(args.checkpoint)
    source = checkpoint.get("parts", [{}])[-1].get("source")
    digest = hashlib.sha256(Path(str(script.__file__)).read_bytes()).hexdigest()
    if source and digest[:8] not in source:
        warnings.warn(f"{script.__file__} differs from the run's {source}. If their actors do, pass that as --script")
    try:
        model = to_onnx(script, checkpoint)
    except torch.onnx.OnnxExporterError as error:
        raise script.InputError(f"ONNX cannot express this actor: {str(error.__cause__)[:300]}") from error
    error_size = largest_error(model, script, checkpoint)
    complaint = (
        f"the export differs from load_policy by {error_size:.1e}, so it was not written. Does the actor sample?"
    )
    script.require(error_size <= TOLERANCE, complaint)
    write_whole(args.out, model)
    print(f"Wrote {args.out}. Under onnxruntime it differs from load_policy by at most {error_size:.1e}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    author = author_of(args.checkpoint) or "td3_bc"
    if not args.script and author not in SCRIPTS:
        sys.exit(f"error: {args.checkpoint} is from a fork: pass --script with the path of {author}.py")
    script = import_script(args.script or SCRIPTS[author])
    try:
        export(script, args)
    except (script.InputError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")


if __name__ == "__main__":
    main()
