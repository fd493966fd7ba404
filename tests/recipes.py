"""Applies the patches of docs/forking.md to a copy of a script."""

import re
from pathlib import Path

from helpers import MARKER, ROOT
from scripts import import_script

SECTIONS = (ROOT / "docs/forking.md").read_text(encoding="utf-8").split("\n### ")[1:]
RECIPES = {section.splitlines()[0]: re.findall(r"```diff\n(.*?)```", section, re.DOTALL) for section in SECTIONS}


def fork(patches, original="td3_bc.py"):
    above, below = (ROOT / original).read_text(encoding="utf-8").split(MARKER)
    assert patches
    for patch in patches:
        old, new = ("".join(line[1:] for line in patch.splitlines(True) if line[0] != sign) for sign in "+-")
        assert above.count("\n" + old) == 1, old
        above = above.replace("\n" + old, "\n" + new)
    Path("mine.py").write_text(above + MARKER + below, encoding="utf-8")
    return import_script(Path("mine.py"))
