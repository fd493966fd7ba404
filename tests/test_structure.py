"""The seam points one way and is frozen, and the package's folders import one way."""

import ast
import graphlib
import inspect
import re
from collections import Counter, defaultdict
from pathlib import Path

from helpers import DATA, ROOT
from plain_offline_rl import addons
from plain_offline_rl.scripts import SCRIPTS

PACKAGES = [path for name in ("plain_offline_rl", "offline_tasks") for path in (ROOT / name).rglob("*.py")]


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def unit(module):
    """A folder of the package, one of its top files, or the other package."""
    words = module.split(".")
    return words[0] if words[0] == "offline_tasks" else ".".join(words[:2])


def test_the_folders_import_one_way():
    needs = defaultdict(set)
    for path in PACKAGES:
        own = unit(".".join(path.relative_to(ROOT).with_suffix("").parts))
        ours = [name for name in imports(path) if name.startswith(("plain_offline_rl.", "offline_tasks"))]
        needs[own] |= {*map(unit, ours)} - {own}
    assert "plain_offline_rl.training" in graphlib.TopologicalSorter(needs).static_order()
    assert not needs["offline_tasks"]


def test_no_two_files_share_a_name():
    names = Counter(path.name for path in PACKAGES if path.name != "__init__.py")
    assert max(names.values()) == 1, names.most_common(3)


def test_a_script_reaches_the_package_through_addons_alone_and_nothing_is_patched():
    for path in SCRIPTS.values():
        ours = {name for name in imports(path) if name.startswith(("plain_offline_rl", "offline_tasks"))}
        assert ours == {"plain_offline_rl.addons"}
    for path in [*SCRIPTS.values(), *PACKAGES]:
        assert not re.search(r"globals\(\)|unittest", path.read_text(encoding="utf-8")), path


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    marks = {inspect.Parameter.KEYWORD_ONLY: "*"}
    return [f"{marks.get(each.kind, '')}{each.name}{'' if each.default is each.empty else '='}" for each in listed]


def test_addons_keeps_every_released_parameter_and_adds_only_optional_ones():
    for line in (DATA / "addons.txt").read_text().splitlines():
        name, *released = line.split()
        now = parameters(getattr(addons, name))
        assert now[: len(released)] == released
        assert all(added.endswith("=") for added in now[len(released) :])


def test_the_manual_describes_all_of_addons():
    page = Path(ROOT, "docs/addons.md").read_text(encoding="utf-8")
    names = [*addons.__all__, *addons.Traits.__annotations__]
    assert [name for name in names if f"`{name}" not in page] == []
