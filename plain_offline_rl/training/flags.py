"""A script's command line: other ways to write a flag or an id, and the values that a flag accepts."""

import math
import os
import re
import sys
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import tyro
import wandb

from plain_offline_rl.aliases import Args, Script
from plain_offline_rl.checkpoints import load_checkpoint, read_checkpoint
from plain_offline_rl.errors import blame, require
from plain_offline_rl.training.own_tasks import own_settings, with_own_settings


def task_name(env_id: str) -> str:
    return re.sub("^(legacy|d4rl)/", "", env_id)


def task_defaults(script: Script, env_id: str) -> Args:
    return with_own_settings(script, script.task_settings(task_name(env_id)), env_id)


def run_defaults(script: Script, args: Args) -> Args:
    """The task's. Those that the package chooses follow the checkpoint that the run goes on from, if there is one."""
    defaults = task_defaults(script, args.env)
    chosen = own_settings(script, args.env)
    last = Path(args.run_dir or "", "last.pt").expanduser()
    start = last if args.resume and last.exists() else vars(args).get("init_from")
    if not chosen or not start:
        return defaults
    stored = read_checkpoint(start)["args"]
    return replace(defaults, **{key: stored[key] for key in chosen if key in stored})


def with_package_flags(kind: type) -> type:
    """A script's flags, and those that decide no number and that only the package knows."""

    @dataclass
    class Flags(kind):
        anyway: bool = False  # without a simulator: train on a log that looks unsafe to learn from

    return Flags if hasattr(kind, "dataset") else kind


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
        wandb.Settings(project=args.wandb_project or os.getenv("WANDB_PROJECT"))
    require(args.run_dir or not args.resume, "--resume needs --run-dir")
    require(args.evaluate or not args.capture_video, "--capture-video needs --evaluate CHECKPOINT")


def parse(script: Script, argv: list[str] | None, default: Args, description: str | None) -> tuple[Args, bool]:
    """The script's flags, and --anyway. Flags override the task's defaults, or with --evaluate the checkpoint's."""
    kind = with_package_flags(script.Args)
    words = [part for word in (sys.argv[1:] if argv is None else argv) for part in from_wandb_agent(kind, word)]
    cli = partial(tyro.cli, kind, args=words, description=description, config=[tyro.conf.FlagCreatePairsOff])
    args = cli(default=kind(**vars(default)))
    if args.evaluate:
        args = cli(default=kind(**load_checkpoint(script, args.evaluate)["args"]))
    elif (defaults := run_defaults(script, args)) != default:
        args = cli(default=kind(**vars(defaults)))
    check_flags(args)
    anyway = vars(args).pop("anyway", False)
    return script.Args(**vars(args)), anyway
