"""What a run keeps beside its checkpoints: a lock on its folder, `config.json` and its source."""

import errno
import hashlib
import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock

from plain_offline_rl.aliases import Agent, Args, Checkpoint, Row, Script
from plain_offline_rl.checkpoints import script_name
from plain_offline_rl.errors import blame, require
from plain_offline_rl.files import remove_drafts, write_whole
from plain_offline_rl.scoring.episodes import describe
from plain_offline_rl.training.checks import check_folder
from plain_offline_rl.training.flags import task_defaults
from plain_offline_rl.training.progress import guarded_progress
from plain_offline_rl.training.tracking import describe_run, tracked


@contextmanager
def own(folder: Path) -> Iterator[None]:
    """Keep other processes out of the folder, by a lock that the system drops when this one ends."""
    with blame(f"--run-dir {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    with blame(f"another process is training in {folder}", filelock.Timeout):
        lock = filelock.FileLock(folder / ".run.lock").acquire(timeout=0)
    with lock:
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


def write_config(script: Script, source: bytes, folder: Path, checkpoint: Checkpoint) -> Row:
    """Describe the run, and keep its source. Each start or resume begins a new one of its `parts`."""
    settings = checkpoint["args"]
    part = {
        "step": max((row["step"] for row in checkpoint["evals"]), default=0),
        "precision": settings.get("precision", "fp32"),
        "max_timesteps": settings["max_timesteps"],
        "source": f"source-{hashlib.sha256(source).hexdigest()[:8]}.py",
        "command": shlex.join(sys.orig_argv),
    }
    write_whole(folder / part["source"], source)
    checkpoint.setdefault("parts", []).append(part)

    defaults = asdict(task_defaults(script, settings["env"]))
    changes = {key: settings[key] for key in settings if settings[key] != defaults[key]}
    libraries = [name for name in ("torch", "gymnasium", "mujoco", "numpy") if name in sys.modules]
    config = settings | {"script": checkpoint["script"]} | dataset_facts(script, script.Args(**settings), checkpoint)
    config["versions"] = {name: str(sys.modules[name].__version__) for name in libraries}
    config["provenance"] = {"paper": script.PAPER, "changes": changes, "parts": checkpoint["parts"]}
    write_whole(folder / "config.json", json.dumps(config, indent=2).encode())
    return config


def summarise(script: Script, evals: list[Row]) -> None:
    print(f"Last     {describe(evals[-1])}, at step {evals[-1]['step']:,}")
    score = script.score_name(evals[-1])
    if evals[-1][score] is not None:
        best = max(evals, key=lambda row: row[score])
        print(f"Best     {describe(best)}, at step {best['step']:,}")


@contextmanager
def watch(script: Script, source: bytes, agent: Agent, folder: Path, checkpoint: Checkpoint) -> Iterator[Any]:
    """Gives the script's `Progress`, with guards."""
    args = script.Args(**checkpoint["args"])
    with own(folder):
        check_folder(script, args, folder)  # again, as another run may have come and gone since
        config = write_config(script, source, folder, checkpoint)
        size = sum(param.numel() for param in agent.parameters() if param.requires_grad)
        print(f"Agent    {checkpoint['script']}, {size:,} parameters, on {args.device}, for --env {args.env}")
        with tracked(script, args, folder, checkpoint) as run:
            describe_run(run, config, f"{script_name(script)}.py", source)
            progress = guarded_progress(script)(run, folder, checkpoint)
            for row in checkpoint["evals"]:  # a killed run may not have sent them
                progress.log("eval", row["step"], {key: row[key] for key in row if key != "step"})
            yield progress
    summarise(script, checkpoint["evals"])
