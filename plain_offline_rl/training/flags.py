"""A script's command line: other ways to write a flag or an id, and the values that a flag accepts."""

import math
import os
import re
import sys
from dataclasses import fields
from functools import partial

import numpy as np
import tyro
import wandb

from plain_offline_rl.aliases import Args, Script
from plain_offline_rl.checkpoints import load_checkpoint
from plain_offline_rl.errors import blame, require


def task_name(env_id: str) -> str:
    return re.sub("^(legacy|d4rl)/", "", env_id)


def task_defaults(script: Script, env_id: str) -> Args:
    return script.task_settings(task_name(env_id))


def from_wandb_agent(kind: type, word: str) -> list[str]:
    """W&B's agents write switches as --compile=True, and tuples as --hidden_sizes=[256, 256]."""
    flag, _, value = word.partition("=")
    name = flag.removeprefix("--").replace("-", "_")
    if kind.__annotations__.get(name) is bool:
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


def parse(script: Script, argv: list[str] | None, default: Args, description: str | None) -> Args:
    """Flags override the task's defaults, or with --evaluate the checkpoint's settings."""
    words = [part for word in (sys.argv[1:] if argv is None else argv) for part in from_wandb_agent(script.Args, word)]
    cli = partial(tyro.cli, script.Args, args=words, description=description, config=[tyro.conf.FlagCreatePairsOff])
    args = cli(default=default)
    if args.evaluate:
        args = cli(default=script.Args(**load_checkpoint(script, args.evaluate)["args"]))
    elif (defaults := task_defaults(script, args.env)) != default:
        args = cli(default=defaults)
    check_flags(args)
    return args
