"""The version of our script that a fork was copied from, which a merge needs."""

import re
import subprocess
from collections import Counter
from pathlib import Path

from plain_offline_rl.errors import require
from plain_offline_rl.scripts import ROOT, SCRIPTS


def kept_base(fork: Path) -> Path:
    return fork.with_name(f".{fork.name}.base")


def git(*words: str) -> str:
    return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, encoding="utf-8").stdout


def history(path: Path) -> list[str]:
    """Every version of one of our scripts, the oldest first. It is empty without a clone that has them all."""
    if not (ROOT / ".git").exists() or git("rev-parse", "--is-shallow-repository").strip() != "false":
        return []
    name = path.relative_to(ROOT).as_posix()
    commits = git("log", "--reverse", "--format=%H", "--", name).split()
    return [*(git("show", f"{commit}:{name}") for commit in commits), path.read_text(encoding="utf-8")]


def unexplained(fork: str, version: str) -> int:
    """The number of the fork's lines that this version lacks."""
    return (Counter(fork.splitlines()) - Counter(version.splitlines())).total()


def parents(text: str) -> list[Path]:
    """The script that `PAPER` names, or else all."""
    paper = re.search(r'(?m)^PAPER = "(\w+)"', text)
    return [SCRIPTS[paper[1]]] if paper and paper[1] in SCRIPTS else [*SCRIPTS.values()]


def find_base(fork: Path, text: str) -> tuple[Path, str]:
    """Our script, and the version of it that explains most of the fork: in the history, or kept beside the fork.

    In a tie the kept or the older one wins, as too new a base would hide changes from the merge.
    """
    versions = [(path, version) for path in parents(text) for version in history(path)]
    if kept_base(fork).exists():
        kept = kept_base(fork).read_text(encoding="utf-8")
        path = parents(kept)[0]
        versions = [(path, kept), *versions, (path, path.read_text(encoding="utf-8"))]
    advice = "run `plain-offline-rl sync` in a clone of plain-offline-rl that has its whole history"
    require(versions, f"{kept_base(fork)} is missing, so the version that {fork} came from is unknown: {advice}")
    return min(versions, key=lambda pair: unexplained(text, pair[1]))
