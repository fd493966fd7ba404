"""A W&B run that a fault of W&B, or of the network, does not stop."""

import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import wandb

from plain_offline_rl.contract import Row
from plain_offline_rl.sources import Source


def is_wandbs(error: Exception) -> bool:
    """Any other is a bug in the script's options, and keeps its traceback."""
    return isinstance(error, OSError) or type(error).__module__.startswith("wandb")


def choose_mode() -> str:
    """Offline, unless you are logged in. Inside a caller's run W&B does not log in, but that run shows if it can."""
    mode = wandb.setup().settings.mode
    if mode != "online":
        return mode
    if wandb.run:
        return "offline" if wandb.run.offline or wandb.run.disabled else mode
    return mode if wandb.login(prompt=False, verify=False) else "offline"


def start(options: Row, mode: str | None) -> wandb.Run:
    """A run that the caller has open stays open, and stays `wandb.run`."""
    if mode and not wandb.run:
        wandb.setup(wandb.Settings(mode=mode, x_service_wait=60))  # type: ignore[arg-type]
    ours: Row = {"settings": {"silent": True, "finish_timeout": 60}}
    ours["reinit"] = "create_new" if wandb.run else "finish_previous"
    options = ours | options
    options["mode"] = mode or options.get("mode") or choose_mode()
    return wandb.init(**options)


def start_somehow(options: Row) -> wandb.Run:
    """As asked, if W&B answers. Otherwise offline, and failing that not at all."""
    for mode, fallback in [(None, "offline"), ("offline", "not tracked")]:
        try:
            return start(options, mode)
        except Exception as error:
            if not is_wandbs(error):
                raise
            warnings.warn(f"W&B failed, so this run is {fallback}: {error}")
        if not wandb.run:
            with suppress(Exception):  # none of the script's code runs in here
                wandb.teardown()  # which frees the run's id
    return start(options, "disabled")


@contextmanager
def tracked(options: Row) -> Iterator[wandb.Run]:
    """`options` are those of `wandb.init`."""
    run = start_somehow(options)
    if not run.disabled:
        upload = f"offline; upload with: wandb sync {shlex.quote(run.settings.sync_dir)}"
        print("W&B     ", upload if run.offline else run.url)
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        with suppress(Exception):  # none of the script's code runs in here
            run.finish(exit_code)


def describe_run(run: wandb.Run, source: Source, evals: list[Row]) -> None:
    """Give W&B the script as it was when it started, and the evaluations that a killed run may not have sent."""
    if run.disabled:
        return
    with suppress(OSError, wandb.Error):
        copy = Path(run.dir, source.path.name)
        copy.write_bytes(source.contents)
        run.save(copy, base_path=run.dir, policy="now", glob=False)
        run.define_metric("*", step_metric="step")
        for row in evals:
            scores = {f"eval/{key}": value for key, value in row.items() if key != "step" and value is not None}
            run.log(scores | {"step": row["step"]})
