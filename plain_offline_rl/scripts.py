"""Where the project's scripts and data are, and how a command imports a script."""

import importlib.util
import itertools
import sys
from functools import cache
from pathlib import Path

from plain_offline_rl.aliases import Script
from plain_offline_rl.errors import InputError

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE.parent  # a clone, or the folder that a wheel was installed in
SHIPPED = PACKAGE if (PACKAGE / "algorithms").is_dir() else ROOT  # a wheel has the clone's other folders in here
DEMO = SHIPPED / "demo/hopper.hdf5"
SCRIPTS = {path.stem: path for path in [ROOT / "td3_bc.py", ROOT / "iql.py", *sorted(SHIPPED.glob("algorithms/*.py"))]}
IMPORTS = itertools.count()


def find_script(given: str | Path) -> Path:
    """A bare name such as `rebrac` is one of ours. Anything else is a path."""
    return SCRIPTS.get(str(given), Path(given))


def import_script(path: Path) -> Script:
    name = f"script_{next(IMPORTS)}"  # a new one each time, as PyTorch's compiler knows a module by its name
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"{path} is not a Python file, nor one of the names {', '.join(SCRIPTS)}")
    if path not in SCRIPTS.values():
        sys.path.append(str(path.resolve().parent))  # as Python does, for a fork that imports the files beside it
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def our_script(name: str) -> Script:
    return import_script(SCRIPTS[name])
