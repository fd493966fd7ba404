"""A script's command line: other ways to write a flag or an id, and the values that a flag accepts."""

import math
import os
import re
import sys
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tyro
import wandb

from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.contract import Args
from plain_offline_rl.errors import blame, require
from plain_offline_rl.streams import escape_unprintable
from plain_offline_rl.training.own_tasks import is_own_task

Flags = TypeVar("Flags")


def run_defaults(args: Args, default: Args) -> Args:
    """A run keeps its task's defaults as they were when it, or its starting point, began.

    Releases have changed those of your own tasks and of OGBench's. A flag that is newer than the run was off.
    """
    last = Path(args.run_dir or "", "last.pt").expanduser()
    start = last if args.resume and last.exists() else vars(args).get("init_from")
    if not start or not (is_own_task(args.env) or "singletask" in args.env):
        return default
    plain = vars(type(default)())
    stored = plain | read_checkpoint(start)["args"]
    return replace(default, **{key: stored[key] for key in plain if getattr(default, key) != plain[key]})


def checkpoint_defaults(path: str, default: Args) -> Args:
    """A flag that the script lacks is left for `read_checkpoint` to refuse."""
    stored = read_checkpoint(path)["args"]
    return type(default)(**{key: stored[key] for key in vars(default) if key in stored})


def from_wandb_agent(kind: type, word: str) -> list[str]:
    """W&B's agents write switches as --compile=True, and tuples as --hidden_sizes=[256, 256]."""
    flag, _, value = word.partition("=")
    name = flag.removeprefix("--").replace("-", "_")
    if any(field.name == name and field.type is bool for field in fields(kind)):
        return {"True": [flag], "False": []}.get(value, [word])
    if isinstance(getattr(kind, name, None), tuple):
        return [flag, *re.findall(r"[^][(), ']+", value)]
    return [word]


def check_flags(args: Args) -> None:
    for field in fields(args):
        value = getattr(args, field.name)
        match getattr(field.type, "__metadata__", None):
            case low, high if value is not None:
                valid = all(low <= number <= high and abs(number) < math.inf for number in np.ravel(value))
                require(valid, f"--{field.name} must be a finite number in [{low}, {high}], not {value}")
    with blame("--wandb-project", wandb.Error):
        wandb.Settings(project=vars(args).get("wandb_project") or os.getenv("WANDB_PROJECT"))
    require(args.run_dir or not args.resume, "--resume needs --run-dir")
    require(args.evaluate or not vars(args).get("capture_video"), "--capture-video needs --evaluate CHECKPOINT")


def parse_flags(kind: type[Flags], *, args: list[str] | None, default: Flags, description: str | None = None) -> Flags:
    """`tyro.cli`, which here also reads flags as W&B's agents write them, and refuses a value outside its range.

    With --evaluate, a flag that is left out has the checkpoint's value.
    """
    escape_unprintable()
    words = [part for word in (sys.argv[1:] if args is None else args) for part in from_wandb_agent(kind, word)]
    cli: Any = partial(tyro.cli, kind, args=words, description=description, config=[tyro.conf.FlagCreatePairsOff])
    parsed = cli(default=default)
    stored = checkpoint_defaults(parsed.evaluate, default) if parsed.evaluate else run_defaults(parsed, default)
    if stored != default:
        parsed = cli(default=stored)
    check_flags(parsed)
    return parsed
