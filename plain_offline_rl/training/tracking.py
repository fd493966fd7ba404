"""A W&B run whose faults stop nothing."""

import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import wandb

from plain_offline_rl.aliases import Args, Checkpoint, Row, Script


def start_somehow(script: Script, args: Args, folder: Path, checkpoint: Checkpoint) -> Any:
    """As the script starts it, if W&B answers. Otherwise offline, and failing that not at all."""
    offline: Row = {"mode": "offline", "x_service_wait": 60}
    for overrides in ({}, offline):
        try:
            wandb.setup(wandb.Settings(silent=True, finish_timeout=60, reinit="finish_previous", **overrides))
            return script.start_wandb(args, folder, checkpoint)
        except Exception as error:
            warnings.warn(f"W&B failed, so this run is {'not tracked' if overrides else 'offline'}: {error}")
            with suppress(Exception):
                wandb.teardown()  # which frees the run's id
    return Mock()  # takes any call, and does nothing


@contextmanager
def tracked(script: Script, args: Args, folder: Path, checkpoint: Checkpoint) -> Iterator[Any]:
    run = start_somehow(script, args, folder, checkpoint)
    if not run.disabled:
        print("W&B     ", run.url or f"offline; upload with: wandb sync {shlex.quote(run.settings.sync_dir)}")
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        with suppress(Exception):
            run.finish(exit_code)


def describe_run(run: Any, config: Row, name: str, source: bytes) -> None:
    """Give W&B the whole config, and the script as it was when it started."""
    if not run.disabled:
        with suppress(Exception):
            run.config.update(config, allow_val_change=True)
            copy = Path(run.dir, name)
            copy.write_bytes(source)
            run.save(copy, base_path=run.dir, policy="now", glob=False)
