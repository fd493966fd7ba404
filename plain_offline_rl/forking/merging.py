"""A three-way merge of a fork with the newest version of its script."""

import ast
import builtins
import subprocess
import symtable
import tempfile
from pathlib import Path

from plain_offline_rl.errors import blame, require


def merge(fork: str, base: str, newest: str, force: bool) -> tuple[str, int]:
    """The merged text, and the number of conflicts that are marked in it. With `force`, the newest wins those."""
    with tempfile.TemporaryDirectory() as scratch:
        names = {"yours": fork, "base": base, "newest": newest}
        for name, text in names.items():
            Path(scratch, name).write_bytes(text.encode())
        with blame("merging needs git", OSError):
            command = ["git", "merge-file", "--stdout", *["--theirs"] * force, *names]
            done = subprocess.run(command, cwd=scratch, capture_output=True, encoding="utf-8")
    require(0 <= done.returncode < 128, f"git merge-file failed: {done.stderr}")
    return done.stdout, done.returncode


def undefined(source: str) -> set[str]:
    """The global names that the source uses, but neither defines nor imports."""
    module = symtable.symtable(source, "fork", "exec")
    tables = [module]
    for table in tables:
        tables.extend(table.get_children())
    used = {symbol.get_name() for table in tables for symbol in table.get_symbols() if symbol.is_global()}
    defined = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    return used - defined - {*dir(builtins), "__file__"}


def defined_twice(source: str) -> set[str]:
    """The global names of which a later function or class hides an earlier one, or a variable."""
    functions, variables = [], set()
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            functions.append(node.name)
        elif isinstance(node, ast.Assign):
            variables |= {target.id for target in node.targets if isinstance(target, ast.Name)}
    return {name for name in functions if functions.count(name) > 1 or name in variables}


def faults(fork: str, merged: str) -> list[str]:
    """What is wrong with a text that merged line by line, and was not wrong with the fork."""
    try:
        lacking = undefined(merged) - undefined(fork)
        hidden = defined_twice(merged) - defined_twice(fork)
    except SyntaxError as error:
        return [f"is not valid Python in line {error.lineno}"]
    return [f"lacks {name}" for name in sorted(lacking)] + [f"defines {name} twice" for name in sorted(hidden)]
