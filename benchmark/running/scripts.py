"""Where the algorithm scripts are, and what the commands need to import, run and write beside one."""

import importlib.util
import itertools
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import torch

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = {path.stem: path for path in [ROOT / "td3_bc.py", ROOT / "iql.py", *sorted(ROOT.glob("algorithms/*.py"))]}
IMPORTS = itertools.count()
DEMO = ROOT / "demo/hopper.hdf5"


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"error: {' '.join(complaint.split())}")


def import_script(path: Path) -> ModuleType:
    name = f"script_{next(IMPORTS)}"  # a new one each time, as PyTorch's compiler knows a module by its name
    spec = importlib.util.spec_from_file_location(name, path)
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


our_script = cache(lambda name: import_script(SCRIPTS[name]))


def write_files(files: dict[Path, bytes]) -> None:
    """Each one whole or not at all, so that a full disk leaves the last good version."""
    script = our_script("td3_bc")
    try:
        for path, contents in files.items():
            script.write_if_changed(path, contents)
    except script.InputError as error:
        sys.exit(f"error: {error}")
