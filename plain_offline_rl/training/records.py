"""What a run keeps beside its checkpoints: a lock on its folder, `config.json` and its source."""

import errno
import hashlib
import json
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import filelock

from plain_offline_rl.aliases import Agent, Args, Checkpoint, Row, Script
from plain_offline_rl.checkpoints import script_name
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.files import remove_drafts, write_whole
from plain_offline_rl.scoring.episodes import describe
from plain_offline_rl.sources import Source
from plain_offline_rl.training.beside import evaluating_beside
from plain_offline_rl.training.checks import check_folder
from plain_offline_rl.training.flags import task_defaults
from plain_offline_rl.training.progress import guarded_progress
from plain_offline_rl.training.tracking import describe_run, tracked


@contextmanager
def own(folder: Path) -> Iterator[None]:
    """Keep other processes out of the folder, by a lock that the system drops when this one ends."""
    with blame(f"--run-dir {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(folder / ".run.lock", timeout=0, fallback_to_soft=False))
        except filelock.Timeout as error:
            raise InputError(f"another process is training in {folder}") from error
        except (OSError, NotImplementedError):  # many clusters have no flock, and a lock file would outlive a kill
            print(f"Lock     none, as this file system has no locks. Start only one run in {folder}")
        for name in ("config.json", "evals.csv", "losses.csv", "last.pt", "best.pt"):
            remove_drafts(folder / name)
        try:
            yield
        except OSError as error:
            require(error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), f"cannot write in {folder}: {error}")
            raise


def dataset_facts(script: Script, args: Args, checkpoint: Checkpoint) -> Row:
    if not hasattr(args, "dataset"):
        return dict.fromkeys(["dataset", "dataset_path", "dataset_sha256"])
    path = script.find_dataset(args, None if args.dataset else script.make_task(args))
    return {"dataset_path": str(path.resolve()), "dataset_sha256": checkpoint["dataset_sha256"]}


def write_config(script: Script, source: Source, folder: Path, checkpoint: Checkpoint) -> Row:
    """Describe the run, and keep its source. Each start or resume begins a new one of its `parts`."""
    settings = checkpoint["args"]
    part = {
        "step": max((row["step"] for row in checkpoint["evals"]), default=0),
        "precision": settings.get("precision", "fp32"),
        "max_timesteps": settings["max_timesteps"],
        "source": f"source-{hashlib.sha256(source.contents).hexdigest()[:8]}.py",
        "imports": source.imports,
        "command": shlex.join(sys.orig_argv),
    }
    write_whole(folder / part["source"], source.contents)
    checkpoint.setdefault("parts", []).append(part)

    defaults = asdict(task_defaults(script, settings["env"]))
    changes = {key: settings[key] for key in settings if settings[key] != defaults[key]}
    libraries = [name for name in ("torch", "gymnasium", "mujoco", "numpy") if name in sys.modules]
    config = settings | {"script": checkpoint["script"]} | dataset_facts(script, script.Args(**settings), checkpoint)
    config["versions"] = {name: str(sys.modules[name].__version__) for name in libraries}
    config["provenance"] = {"paper": script.PAPER, "changes": changes, "parts": checkpoint["parts"]}
    write_whole(folder / "config.json", json.dumps(config, indent=2).encode())
    return config


def write_if_closed(write_results: Callable, folder: Path, evals: list[Row]) -> None:
    """Windows cannot replace a file that a spreadsheet has open. `last.pt` has the scores too."""
    try:
        write_results(folder, evals)
    except PermissionError as error:
        warnings.warn(f"the results in {folder} must wait for the next evaluation, or for --resume: {error}")


def summarise(script: Script, evals: list[Row]) -> None:
    print(f"Last     {describe(evals[-1])}, at step {evals[-1]['step']:,}")
    score = script.score_name(evals[-1])
    if evals[-1][score] is not None:
        best = max(evals, key=lambda row: row[score])
        print(f"Best     {describe(best)}, at step {best['step']:,}")


@contextmanager
def watch(script: Script, source: Source, agent: Agent, folder: Path, checkpoint: Checkpoint) -> Iterator[Any]:
    """Gives the script's `Progress`, with guards."""
    args = script.Args(**checkpoint["args"])
    with own(folder), patch.object(script, "write_results", partial(write_if_closed, script.write_results)):
        check_folder(script, args, folder)  # again, as another run may have come and gone since
        config = write_config(script, source, folder, checkpoint)
        size = sum(param.numel() for param in agent.parameters() if param.requires_grad)
        print(f"Agent    {checkpoint['script']}, {size:,} parameters, on {args.device}, for --env {args.env}")
        with tracked(script, args, folder, checkpoint) as run:
            describe_run(run, config, f"{script_name(script)}.py", source.contents)
            progress = guarded_progress(script)(run, folder, checkpoint)
            for row in checkpoint["evals"]:  # a killed run may not have sent them
                progress.log("eval", row["step"], {key: row[key] for key in row if key != "step"})
            with evaluating_beside(script, source.contents, progress):
                yield progress
    summarise(script, checkpoint["evals"])
