"""Copy the named sections from their originals into the project's other scripts, or into the forks that you name.

python tools/sync.py mine.py

A section that you edited is left as it is, and reported.
"""

import difflib
import sys
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from output import write_whole
from sections.history import History
from sections.merge import merge
from sections.script import Script, SyncError

ROOT = Path(__file__).resolve().parents[1]
PROJECT = [ROOT / "td3_bc.py", ROOT / "iql.py", *sorted(ROOT.glob("algorithms/*.py"))]
ORIGINALS = [path for path in PROJECT if path.stem in ("td3_bc", "td3")]  # the first that has a section owns it


@dataclass
class Args:
    forks: tyro.conf.Positional[list[Path]] = field(default_factory=list)  # the project's own scripts if none is given
    check: bool = False  # change nothing, show the differences, and fail if there is one
    force: bool = False  # replace edited sections too, and keep the old file as NAME.py.orig


def sync(path: Path, originals: dict[str, str], models: list[Script], history: History, args: Args) -> bool:
    """Whether the script now has the originals' sections."""
    script = Script.read(path)
    edited = [name for name, text in script.sections.items() if history.is_edited(name, text)]
    kept = [] if args.force or args.check else edited
    retired = [name for name in script.sections if name in history.digests and name not in originals]
    new = merge(script, originals, models, kept, retired)
    if args.check:
        lines = script.text.splitlines(True), new.text.splitlines(True)
        sys.stdout.writelines(difflib.unified_diff(*lines, str(path), "synced"))
        return new.text == script.text
    if new.text != script.text:
        if args.force and edited:
            backup = path.with_name(f"{path.name}.orig")
            with backup.open("xb") as file:
                file.write(path.read_bytes())
            print(f"{path}: the edited file is kept as {backup}")
        write_whole(path.resolve(), new.contents)
        print(f"{path}: updated")
    for name in kept:
        print(f"{path}: left the edited section '{name}' as it is. --check shows the edit, and --force replaces it")
    return not kept


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__, config=[tyro.conf.FlagCreatePairsOff])
    try:
        originals: dict[str, str] = {}
        for path in ORIGINALS:
            originals |= Script.read(path).sections | originals
        history = History(ROOT / "tools/sections/digests.json")
        unrecorded = history.add(originals)
        if unrecorded and not args.check:
            history.save()
        models = [Script.read(path) for path in PROJECT]
        in_sync = [sync(path, originals, models, history, args) for path in args.forks or PROJECT]
    except (SyncError, OSError) as error:
        sys.exit(f"error: {error}")
    if args.check and unrecorded and not args.forks:
        sys.exit(f"error: the originals of {', '.join(unrecorded)} have changed: run tools/sync.py")
    if not all(in_sync):
        sys.exit("error: some sections differ from their originals")


if __name__ == "__main__":
    main()
