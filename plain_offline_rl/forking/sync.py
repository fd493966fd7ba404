"""Merge what has changed in the project's scripts into your forks. Your own edits stay.

plain-offline-rl sync mine.py

With no fork, it copies each named section that you have edited in one of the project's scripts into the others.
"""

import ast
import difflib
import sys
import tokenize
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from plain_offline_rl.errors import blame, require
from plain_offline_rl.files import write_whole
from plain_offline_rl.forking.bases import find_base, kept_base
from plain_offline_rl.forking.merging import faults, merge
from plain_offline_rl.forking.sections import with_acting, with_originals
from plain_offline_rl.scripts import SCRIPTS

MARKER = "# ======== The algorithm ends here."


@dataclass
class Args:
    forks: tyro.conf.Positional[list[Path]] = field(default_factory=list)  # the project's own scripts if none is given
    check: bool = False  # change nothing, show the differences, and fail if there is one
    force: bool = False  # where your edit and ours conflict, take ours, and keep the old file as NAME.py.orig
    acting: bool = False  # also add the sections with which an offline fork can go on online


class Source:
    """A Python file, which is written back with its own encoding and line ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with blame(path, OSError), blame(f"{path} is not valid Python", (SyntaxError, ValueError)):
            self.contents = path.read_bytes()
            with tokenize.open(path) as file:
                self.text = file.read()
            ast.parse(self.text)
        self.encoding = file.encoding
        require(MARKER in self.text, f"{path} has no line that starts with '{MARKER}'")

    def write(self, text: str, suffix: str = "") -> None:
        newline = "\r\n" if b"\r\n" in self.contents else "\n"
        with blame(self.path, UnicodeError):
            contents = text.replace("\n", newline).encode(self.encoding)
        write_whole(Path(f"{self.path}{suffix}").resolve(), contents)

    def update(self, text: str, check: bool) -> bool:
        """Whether it now has this text."""
        if check:
            lines = self.text.splitlines(True), text.splitlines(True)
            sys.stdout.writelines(difflib.unified_diff(*lines, str(self.path), "synced"))
        elif text != self.text:
            self.write(text)
            print(f"{self.path}: updated")
        return not check or text == self.text


def sync_fork(fork: Source, args: Args) -> bool:
    parent, base = find_base(fork.path, fork.text)
    newest = parent.read_text(encoding="utf-8")
    merged, conflicts = merge(fork.text, base, newest, force=False)
    forcing = conflicts and args.force and not args.check
    if forcing:
        merged, conflicts = merge(fork.text, base, newest, force=True)
    if args.acting:
        merged = with_acting(merged)
    if args.check:
        return fork.update(merged, check=True)
    problems = [f"has {conflicts} marked conflicts"] if conflicts else faults(fork.text, merged)
    if problems:
        fork.write(merged, ".merged")
        print(f"{fork.path} is unchanged. Mend {fork.path}.merged, which {', '.join(problems)}, and use that instead")
        return False
    if forcing:
        backup = Path(f"{fork.path}.orig")
        require(not backup.exists(), f"{backup} already exists")
        write_whole(backup, fork.contents)
        print(f"{fork.path}: the edited file is kept as {backup}")
    fork.update(merged, check=False)
    if kept_base(fork.path).exists():
        write_whole(kept_base(fork.path), parent.read_bytes())
    return True


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__, config=[tyro.conf.FlagCreatePairsOff])
    require(args.forks or not args.acting, "--acting needs the path of a fork")
    if args.forks:
        in_sync = [sync_fork(Source(path), args) for path in args.forks]
    else:
        in_sync = [Source(SCRIPTS[name]).update(text, args.check) for name, text in with_originals().items()]
    require(all(in_sync), "some scripts are not up to date")
