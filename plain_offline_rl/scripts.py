"""Where the project's scripts and data are, and how a command imports a script."""

import importlib.util
import itertools
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from plain_offline_rl.contract import Script
from plain_offline_rl.errors import InputError
from plain_offline_rl.sources import own_files

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE.parent  # a clone, or the folder that a wheel was installed in
SHIPPED = PACKAGE if (PACKAGE / "algorithms").is_dir() else ROOT  # a wheel has the clone's other folders in here
DEMO = SHIPPED / "demo/hopper.hdf5"
SCRIPTS = {path.stem: path for path in [ROOT / "td3_bc.py", ROOT / "iql.py", *sorted(SHIPPED.glob("algorithms/*.py"))]}
IMPORTS = itertools.count()


def find_script(given: str | Path) -> Path:
    """A bare name such as `rebrac` is one of ours. Anything else is a path."""
    return SCRIPTS.get(str(given), Path(given))


def forget(files: list[Path], root: Path) -> None:
    """So that they are read again. Python tells two versions of a file apart by their second and size alone."""
    for path in files:
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(path))).unlink()
        if path.is_relative_to(root):
            sys.modules.pop(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"), None)
    importlib.invalidate_caches()


def import_script(path: Path) -> Script:
    """As it is now, with the files beside it that it imports."""
    name = f"script_{next(IMPORTS)}"  # a new one each time, as PyTorch's compiler knows a module by its name
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InputError(f"{path} is not a Python file, nor one of the names {', '.join(SCRIPTS)}")
    if path not in SCRIPTS.values():
        root = path.resolve().parent
        sys.path[:] = [str(root), *(folder for folder in sys.path if folder != str(root))]  # as for `python mine.py`
        forget(own_files(path)[1:], root)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@cache
def our_script(name: str) -> Script:
    return import_script(SCRIPTS[name])
