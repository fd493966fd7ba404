"""The code that a run is made with: its script, and the files beside that which it imports."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

OUR_PACKAGES = "plain_offline_rl", "offline_tasks"
PLANNED = "OFFLINE_RL_PLANNED_VERSION"  # the variable in which a sweep tells a run the code that it expects


class Source(NamedTuple):
    path: Path
    contents: bytes
    imports: str  # the version of the files that it imports, or nothing if there are none

    @property
    def version(self) -> str:
        return code_version(self.contents) + self.imports


@cache
def code_version(source: bytes) -> str:
    """The same for two sources that differ only in comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()[:8]


def imported_files(path: Path, root: Path) -> Iterator[Path]:
    """Those under `root` that the file's import statements name."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            start = path.parents[level - 1] if level else root
            for alias in node.names:
                words = f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
                stems = [start.joinpath(*words[: count + 1]) for count in range(len(words))]
                files = [file for stem in stems for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")]
                yield from (file for file in files if words[0] not in OUR_PACKAGES and file.is_file())


def own_files(script: Path) -> list[Path]:
    """The script, and then all that it imports from its own folder, directly or not."""
    found = [script.resolve()]
    for path in found:  # which grows
        with suppress(SyntaxError):
            found += sorted({*imported_files(path, found[0].parent)} - {*found})
    return found


def read_source(script: str | Path) -> Source:
    """The script's text and the version of its imports, as they are now, for the run's records."""
    path = Path(script)
    versions = []
    for imported in own_files(path)[1:]:
        with suppress(SyntaxError):
            versions.append(code_version(imported.read_bytes()))
    imports = hashlib.sha256(" ".join(versions).encode()).hexdigest()[:8] if versions else ""
    return Source(path, path.read_bytes(), imports)
