"""Applies the patches of docs/forking.md to a copy of a script."""

import re
import shutil
from pathlib import Path

from helpers import MARKER, ROOT
from plain_offline_rl.forking import sync
from plain_offline_rl.scripts import import_script

SECTIONS = re.split(r"\n##+ ", (ROOT / "docs/forking.md").read_text(encoding="utf-8"))
RECIPES = {
    text.splitlines()[0]: re.findall(r"```diff\n(.*?)```", text, re.DOTALL) for text in SECTIONS if "```diff" in text
}


def fork(patches, original="td3_bc.py"):
    source = (ROOT / original).read_text(encoding="utf-8")
    assert patches
    for patch in patches:
        old, new = ("".join(line[1:] for line in patch.splitlines(True) if line[0] != sign) for sign in "+-")
        assert (source.split(MARKER)[0].count("\n" + old) or source.count("\n" + old)) == 1, old
        source = source.replace("\n" + old, "\n" + new, 1)
    Path("mine.py").write_text(source, encoding="utf-8")
    shutil.rmtree("__pycache__", ignore_errors=True)  # Python tells two versions apart by their second and size alone
    if "Player(" in source.split(MARKER)[0] and "class Player" not in source:
        shutil.copy(ROOT / original, ".mine.py.base")
        sync.main(["mine.py", "--acting"])
    return import_script(Path("mine.py"))
