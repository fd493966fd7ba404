"""What refuses bad input before a run writes anything."""

import csv
import shlex
import sys
import warnings
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from plain_offline_rl.aliases import Args, Checkpoint, Row, Script
from plain_offline_rl.checkpoints import build_agent, read_checkpoint, script_name
from plain_offline_rl.errors import blame, require
from plain_offline_rl.files import read_csv, sha256
from plain_offline_rl.scoring import episodes
from plain_offline_rl.tasks.kinds import make_checked_task
from plain_offline_rl.training.speed import check_modes

LEAST_RATE = 0.2  # of a longer run's first added update, as a share of its very first


def check_folder(script: Script, args: Args, folder: Path) -> Checkpoint | None:
    """Gives the checkpoint that the run goes on from, if there is one."""
    config = folder / "config.json"
    with blame(f"--run-dir {folder}", OSError):
        ours = not config.exists() or b'"dataset_sha256"' in config.read_bytes()
        require(ours, f"{config} is not a run's: move it, or pass another --run-dir")
        if not script.open_checkpoint(args, folder)["evals"]:
            losses = folder / "losses.csv"
            require(not losses.exists(), f"{losses} would be replaced: move it, or pass another --run-dir")
            return None
    old = read_checkpoint(folder / "last.pt")
    require(old["script"] == script_name(script), f"cannot resume {folder}: it is a run of {old['script']}.py")
    length = old["args"]["max_timesteps"]
    require(args.max_timesteps >= length, f"{folder} was run with --max_timesteps {length}")
    return old


def has_results(folder: Path, evals: list[Row]) -> bool:
    """Whether `evals.csv`, which a run writes last, is up to date."""
    columns = {key for row in evals for key in row}
    rows = [{key: "" if row.get(key) is None else str(row[key]) for key in columns} for row in evals]
    with suppress(OSError, ValueError, csv.Error):
        return read_csv(folder / "evals.csv") == rows
    return False


def check_buffer(folder: Path, checkpoint: Checkpoint) -> None:
    for first, end in checkpoint.get("buffer", []):
        path = folder / f"buffer/rows-{first}-{end}.npz"
        with blame(f"cannot read the buffer's {path}", Exception), zipfile.ZipFile(path) as archive:
            require(archive.testzip() is None, "it is damaged")


def learning_rates(script: Script, checkpoint: Checkpoint, length: int, step: int) -> np.ndarray:
    """Those that update `step` would have in a run of this length."""
    agent = build_agent(script, checkpoint | {"args": checkpoint["args"] | {"max_timesteps": length}})
    agent.schedule(step)
    optimizers = [part for part in script.find_state(agent).values() if isinstance(part, torch.optim.Optimizer)]
    return np.array([float(group["lr"]) for optimizer in optimizers for group in optimizer.param_groups])


@torch.random.fork_rng(devices=[])
def check_extension(script: Script, old: Checkpoint, length: int) -> None:
    """A schedule that follows the run's length has little left for a short extension."""
    old_length = old["args"]["max_timesteps"]
    if hasattr(script.Agent, "schedule"):
        step = old["evals"][-1]["step"] + 1
        rates = learning_rates(script, old, length, step)
        first_rates = learning_rates(script, old, length, 1)
        follows_length = rates != learning_rates(script, old, 2 * length, step)
        share = min(rates[follows_length] / first_rates[follows_length].clip(1e-30), default=1)
        advice = "Make it at least half as long again, or start a new run with --init-from"
        require(share >= LEAST_RATE, f"the added updates would start at {share:.1%} of the learning rate. {advice}")
    print(f"Longer   than its {old_length:,} updates. From here on, any schedule follows the new length")


def check_learning(args: Args) -> None:
    """The flags of a script that acts."""
    settings = vars(args)
    if args.max_timesteps < settings.get("warmup_steps", 0):
        warnings.warn(f"all steps are within --warmup-steps {args.warmup_steps}, so this run makes no update")
    if "buffer_size" in settings:
        with blame(f"--buffer-size {args.buffer_size}"):
            torch.empty(args.buffer_size, device=args.device)


def with_checks(script: Script, launch: Callable[[Args, Path], None], args: Args, folder: Path) -> None:
    with blame(f"--device {args.device}", Exception):
        torch.zeros(1, device=args.device)
    check_modes(args)
    old = check_folder(script, args, folder)
    env = make_checked_task(script, args)
    check_learning(args)
    if old and old["evals"][-1]["step"] == args.max_timesteps:
        if hasattr(args, "dataset"):
            same_data = sha256(script.find_dataset(args, env)) == old["dataset_sha256"]
            require(same_data, "cannot resume: the dataset's contents differ")
        if not has_results(folder, old["evals"]):
            with blame(f"cannot write in {folder}", OSError):
                script.write_results(folder, old["evals"])
        print(f"{folder} is finished: {episodes.describe(old['evals'][-1])}")
        return
    env.close()

    if old:
        check_buffer(folder, old)
        if args.max_timesteps > old["args"]["max_timesteps"]:
            check_extension(script, old, args.max_timesteps)
    try:
        launch(args, folder)
    except KeyboardInterrupt:
        print(f"\nStopped. To go on, repeat the command with --run-dir {shlex.quote(str(folder))} --resume")
        sys.exit(130)
    finally:
        episodes.KEPT.clear()
