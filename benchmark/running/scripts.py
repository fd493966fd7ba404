"""Where the algorithm scripts are, and how to import one, ours or a fork, whatever its file is called."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import torch

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = {name: ROOT / f"{name}.py" for name in ("td3_bc", "iql")}
DEMO = ROOT / "demo/hopper.hdf5"


def import_script(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"script_{path.stem.replace('.', '_')}", path)
    if spec is None or spec.loader is None or not path.is_file():
        sys.exit(f"error: {path} is not a Python file")
    sys.path.append(str(path.resolve().parent))  # so that it finds what it would find when run
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def author_of(checkpoint: Path | None) -> str | None:
    """The name of the script that wrote it. None for any other file, of which a script's loader will say more."""
    try:
        return str(torch.load(str(checkpoint), map_location="cpu", weights_only=True)["script"])
    except Exception:
        return None
