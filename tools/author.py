"""The script that wrote a checkpoint, which a tool needs in order to read it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmark"))
from running.scripts import SCRIPTS, author_of, import_script  # noqa: E402


@contextmanager
def script_of(checkpoint: Path, fork: Path | None, only: str | None = None) -> Iterator[ModuleType]:
    """One of ours or the given `fork`, if need be of `only` one algorithm. Bad input in the block becomes one line."""
    author = author_of(checkpoint) or only or "td3_bc"
    if not fork and author not in SCRIPTS:
        sys.exit(f"error: {checkpoint} is from a fork: pass --script with the path of {author}.py")
    script = import_script(fork or SCRIPTS[author])
    try:
        if only:
            name = Path(str(script.__file__)).name
            script.require(only == script.PAPER, f"this tool is for {only}.py and its forks, not for {name}")
        yield script
    except (script.InputError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
