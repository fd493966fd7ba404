"""What tells two runs of one script apart: their settings, in words, and the version of their code."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.errors import blame
from plain_offline_rl.migrations import complete_config, config_from
from plain_offline_rl.sources import code_version

Settings = dict[str, Any]
NEEDED = {"script", "env", "seed", "max_timesteps", "dataset", "dataset_sha256"}
DECIDE_NOTHING = {"dataset", "run_dir", "resume", "device", "compile", "log_freq", "wandb_project", "wandb_entity"}
DECIDE_NOTHING |= {"anyway"}


def as_stored(settings: Settings) -> Settings:
    """As `config.json` holds them, where a tuple is a list."""
    return json.loads(json.dumps(settings))


def word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(word, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def describe(settings: Settings) -> str:
    """Such as `beta=10 hidden_sizes=64x64`."""
    return " ".join(f"{key}={word(value)}" for key, value in sorted(settings.items()))


def folder_words(settings: Settings) -> str:
    """Where a folder's name cannot hold the words whole, a hash keeps it unique."""
    words = describe(settings).replace(" ", ",")
    safe = re.sub(r"[^\w=,.+-]", "_", words, flags=re.ASCII)[:150]
    return safe if safe == words else f"{safe}-{hashlib.sha256(words.encode()).hexdigest()[:6]}"


def read_config(folder: Path) -> Settings:
    path = folder / "config.json"
    if not path.exists() and (folder / "last.pt").exists():
        return config_from(read_checkpoint(folder / "last.pt"))
    with blame("its config.json", ValueError):
        config = json.loads(path.read_bytes())
    if not isinstance(config, dict) or NEEDED - config.keys():
        raise ValueError("the config.json beside it is not a run's")
    return complete_config(config)


def trained_parts(config: Settings) -> list[Settings]:
    """The starts and resumes of a run, without those whose updates were all lost."""
    parts = config["provenance"]["parts"]
    return [part for part, later in zip(parts, parts[1:], strict=False) if later["step"] > part["step"]] + parts[-1:]


def code_versions(folder: Path, config: Settings) -> set[str]:
    """Of the sources that trained a run, where its folder still has them."""
    parts = [part for part in trained_parts(config) if part["source"] and (folder / part["source"]).exists()]
    return {code_version((folder / part["source"]).read_bytes()) + part.get("imports", "") for part in parts}


def read_sweep_note(folder: Path) -> Settings:
    """What the sweep knows of a run and the script does not."""
    path = folder / "sweep.json"
    return {"edition": 1, "grid": [], "patterns": {}} | (json.loads(path.read_bytes()) if path.exists() else {})


def walk(*roots: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at or below these once, with the names of its files. Links are followed."""
    seen = set()
    for folder, children, files in chain(*(os.walk(root, followlinks=True) for root in roots)):
        if os.path.realpath(folder) in seen:
            children.clear()
            continue
        seen.add(os.path.realpath(folder))
        children[:] = sorted(child for child in children if child != "wandb" or "config.json" not in files)
        yield Path(folder), files
