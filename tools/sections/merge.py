"""Puts the originals' sections into a script, with all that they need and the script lacks."""

import ast
import builtins
import re
import symtable
from collections import Counter
from dataclasses import replace
from functools import cache

from sections.script import Script, SyncError


@cache
def defined(source: str) -> set[str]:
    symbols = symtable.symtable(source, "script", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


@cache
def undefined(source: str) -> set[str]:
    tables = [symtable.symtable(source, "script", "exec")]
    for table in tables:
        tables.extend(table.get_children())
    used = {symbol.get_name() for table in tables for symbol in table.get_symbols() if symbol.is_global()}
    return (used | {"main"}) - defined(source) - {*dir(builtins), "__file__"}


def lines_of(source: str, node: ast.stmt) -> str:
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
    return "\n".join(source.split("\n")[first - 1 : node.end_lineno]) + "\n"


def insert_after(source: str, node: ast.stmt, text: str) -> str:
    lines = source.split("\n")
    return "\n".join(lines[: node.end_lineno]) + "\n" + text + "\n".join(lines[node.end_lineno :])


def flags(script: Script) -> dict[str, ast.stmt]:
    classes = [node for node in ast.parse(script.upper).body if isinstance(node, ast.ClassDef) and node.name == "Args"]
    if not classes:
        raise SyncError(f"{script.path} has no class Args above the marker")
    return {ast.unparse(node.target): node for node in classes[0].body if isinstance(node, ast.AnnAssign)}


def borrow(upper: str, name: str, models: list[Script]) -> str:
    """`upper` with the import or the definition of `name` from the first model that has one."""
    statements = [(node, lines_of(model.upper, node)) for model in models for node in ast.parse(model.upper).body]
    for node, text in statements:
        if name not in defined(text):
            continue
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return f"{upper}{text}\n\n"
        if isinstance(node, ast.ImportFrom):
            text = f"from {node.module} import {name}\n"
        imports = [node for node in ast.parse(upper).body if isinstance(node, ast.Import | ast.ImportFrom)]
        return insert_after(upper, imports[-1], text)
    return upper


def merge(
    script: Script, originals: dict[str, str], models: list[Script], kept: list[str], retired: list[str]
) -> Script:
    """`kept` sections stay as they are. What the script lacks comes from the model that is most like it, if it can."""
    lines = set(script.upper.splitlines())
    models = sorted(models, key=lambda model: -len(lines & set(model.upper.splitlines())))
    new = replace(script, marker=models[0].marker, sections={})
    for name, text in script.sections.items():
        if name in kept or name not in retired:
            new.sections[name] = text if name in kept else originals.get(name, text)

    tried = undefined(script.text) - {"main"}  # the fork's own business, as after a star import
    while missing := sorted(undefined(new.text) - tried):
        tried.add(missing[0])
        offered = [(model, name) for model in models for name in model.sections if name in originals]
        owner = next(((model, name) for model, name in offered if missing[0] in defined(originals[name])), None)
        if owner and owner[1] not in new.sections:
            new.sections = with_section(new.sections, owner[1], originals, [*owner[0].sections])
        else:
            new.upper = borrow(new.upper, missing[0], models)

    used = set(re.findall(r"\bargs\.(\w+)", "\n".join(new.sections.values())))
    lacking = used - flags(new).keys()
    for model in models:
        for name, node in flags(model).items():
            if name in lacking:
                lacking.remove(name)
                new.upper = insert_after(new.upper, [*flags(new).values()][-1], lines_of(model.upper, node))
    check(script, new)
    return new


def with_section(sections: dict[str, str], name: str, originals: dict[str, str], order: list[str]) -> dict[str, str]:
    names = [*sections]
    later = [names.index(other) for other in order[order.index(name) :] if other in names]
    names.insert(min(later, default=len(names)), name)
    return {key: sections.get(key) or originals[key] for key in names}


def defined_twice(script: Script) -> set[str]:
    counts = Counter(name for part in [script.upper, *script.sections.values()] for name in defined(part))
    return {name for name, count in counts.items() if count > 1}


def check(old: Script, new: Script) -> None:
    """Refuse a result in which a name has vanished, or in which one of ours would hide one of the user's."""
    for fault, find in [("lack", lambda script: undefined(script.text)), ("define twice", defined_twice)]:
        if names := sorted(find(new) - find(old)):
            raise SyncError(
                f"{old.path} is unchanged, as with the new sections it would {fault}: {', '.join(names)}. "
                "Rename what is yours; if you edited a section, use --force and make the edit again"
            )
