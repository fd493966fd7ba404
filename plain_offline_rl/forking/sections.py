"""The named sections that the project's own scripts share."""

import re

from plain_offline_rl.forking.bases import git
from plain_offline_rl.scripts import ROOT, SCRIPTS

SECTION = re.compile(r"(?ms)^# ---- ([^\n]+)\n.*?(?=\s*(?:^# ---- |\Z))")
ACTING = ["Acting", "Agent's units", "Replay buffer"]  # which give Player, InAgentUnits and Buffer


def with_acting(fork: str) -> str:
    """The fork, with any that it lacks of the sections that a script needs to act, and their one further import."""
    ours = {section[1]: section[0] for section in SECTION.finditer(SCRIPTS["iql_finetune"].read_text(encoding="utf-8"))}
    held = {section[1] for section in SECTION.finditer(fork)}
    added = "".join(f"{ours[name]}\n\n\n" for name in ACTING if name not in held)
    fork = fork.replace("\n# ---- Checkpoints\n", f"\n{added}# ---- Checkpoints\n", 1)
    return re.sub(r"(?m)^from collections import ChainMap$", r"\g<0>, deque", fork)


def committed_sections() -> set[str]:
    paths = [path for path in SCRIPTS.values() if path.is_relative_to(ROOT) and (ROOT / ".git").exists()]
    texts = [git("show", f"HEAD:{path.relative_to(ROOT).as_posix()}") for path in paths]
    return {section[0] for text in texts for section in SECTION.finditer(text)}


def with_originals() -> dict[str, str]:
    """Each script's text, with every section as the script that was edited since the last commit has it.

    If several were, or none, the first of the scripts counts.
    """
    texts = {name: path.read_text(encoding="utf-8") for name, path in SCRIPTS.items()}
    committed = committed_sections()
    copies = [section for text in texts.values() for section in SECTION.finditer(text)]
    originals: dict[str, str] = {}
    for section in sorted(copies, key=lambda section: section[0] in committed):
        originals.setdefault(section[1], section[0])
    return {name: SECTION.sub(lambda section: originals[section[1]], text) for name, text in texts.items()}
