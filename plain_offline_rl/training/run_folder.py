"""What a run keeps beside its checkpoints: a lock on its folder, `config.json` and its source."""

import errno
import hashlib
import inspect
import json
import os
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import filelock
import wandb
from torch import nn

from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.contract import Args, Checkpoint, Part, Row
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.files import remove_drafts, write_whole
from plain_offline_rl.results import as_table, best_of, describe, has_results
from plain_offline_rl.sources import PLANNED, Source, own_files
from plain_offline_rl.tasks.kinds import task_name
from plain_offline_rl.training.devices import describe_device, staying_on
from plain_offline_rl.training.generators import restore_other_generators
from plain_offline_rl.training.losses import drop_losses_after
from plain_offline_rl.training.run_checks import check_folder
from plain_offline_rl.training.tracking import describe_run, tracked

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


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
        yield


@contextmanager
def explaining_stops(folder: Path) -> Iterator[None]:
    """Ctrl-C and a full disk, in one line each. PyTorch reports the latter as an error of its own."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"\nStopped. To go on, repeat the command with --run-dir {shlex.quote(str(folder))} --resume")
        sys.exit(130)
    except (OSError, RuntimeError) as error:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, OSError) and cause.errno in NO_ROOM):
            cause = cause.__context__
        if not cause:
            raise
        raise InputError(f"cannot write in {folder}: {cause}. Make room, and go on with --resume") from error


def begin_part(folder: Path, checkpoint: Checkpoint, source: Source) -> Part:
    """Each start or resume is one, and keeps its source."""
    name = f"source-{hashlib.sha256(source.contents).hexdigest()[:8]}.py"
    write_whole(folder / name, source.contents)
    earlier = checkpoint["parts"][-1]["source"] if "parts" in checkpoint else None
    if earlier not in (None, name):
        print(f"Edited   {source.path.name} differs from {earlier}, which has trained this run so far")
    return {
        "step": max((row["step"] for row in checkpoint["evals"]), default=0),
        "precision": checkpoint["args"].get("precision", "fp32"),
        "max_timesteps": checkpoint["args"]["max_timesteps"],
        "source": name,
        "imports": source.imports,
        "command": shlex.join(sys.orig_argv),
    }


def reward_units(checkpoint: Checkpoint) -> Row:
    scaling = checkpoint.get("scaling", {})
    return {key: float(scaling[key]) for key in ("reward_scale", "reward_shift") if key in scaling}


def make_config(checkpoint: Checkpoint, defaults: Row, foreign_agent: str | None) -> Row:
    settings = checkpoint["args"] | ({"agent": foreign_agent} if foreign_agent else {})
    path = checkpoint.get("dataset_path")
    libraries = [name for name in ("torch", "gymnasium", "mujoco", "numpy") if name in sys.modules]
    provenance = {
        "paper": checkpoint["paper"],
        "changes": {key: settings[key] for key in settings if settings[key] != defaults.get(key)},
        "parts": checkpoint["parts"],
        "traits": checkpoint["traits"],
    }
    if units := reward_units(checkpoint):
        provenance["units"] = units
    return {
        "dataset": None,
        **settings,
        "script": checkpoint["script"],
        "dataset_path": path and str(Path(path).resolve()),
        "dataset_sha256": checkpoint.get("dataset_sha256"),
        "versions": {name: str(sys.modules[name].__version__) for name in libraries},
        "provenance": provenance,
    }


def defined_elsewhere(agent: nn.Module, source: Source) -> str | None:
    """The name of an agent's class whose code is not in the script's files, as that of a notebook's cell is not."""
    kind = type(agent)
    methods = [inspect.unwrap(value) for value in vars(kind).values() if inspect.isfunction(value)]
    files = {Path(method.__code__.co_filename).resolve() for method in methods}
    return None if files <= {*own_files(source.path)} else f"{kind.__module__}.{kind.__qualname__}"


def mend_results(folder: Path, evals: list[Row]) -> None:
    """The files that a run writes after `last.pt`, in case a kill came between."""
    if evals and not has_results(folder, evals):
        if best_of(evals) is evals[-1]:
            write_whole(folder / "best.pt", (folder / "last.pt").read_bytes())
        with suppress(InputError):  # a spreadsheet may hold it, and `summarise` then says so
            write_whole(folder / "evals.csv", as_table(evals))


def introduce(agent: nn.Module, checkpoint: Checkpoint) -> None:
    settings = checkpoint["args"]
    if units := reward_units(checkpoint):
        print(f"Rewards  become {units['reward_scale']:.5g} * reward {units['reward_shift']:+.5g}, by --normalize")
    size = sum(param.numel() for param in agent.parameters() if param.requires_grad)
    print(f"Agent    {checkpoint['script']}, {size:,} parameters, for --env {settings['env']}")
    print(f"Device   {describe_device(settings['device'])}")


def summarise(folder: Path, evals: list[Row]) -> None:
    if not evals:
        return
    if not has_results(folder, evals):
        warnings.warn(f"{folder / 'evals.csv'} is not up to date. If a program has it open, close that, and --resume")
    rows = {"Last": evals[-1]}
    with suppress(InputError):  # without a simulator there is none
        rows["Best"] = read_checkpoint(folder / "best.pt")["evals"][-1]
    for name, row in rows.items():
        print(f"{name}     {describe(row)}, at step {row['step']:,}")


@contextmanager
def open_run(
    agent: nn.Module,
    folder: Path,
    checkpoint: Checkpoint,
    options: Row,
    source: Source,
    task_settings: Callable[[str], Args],
) -> Iterator[wandb.Run]:
    """Lock the folder, write `config.json` and the source, and give `wandb.init(**options)`.

    It adds this start to the checkpoint's `parts`, and restores the generators that the script does not.
    """
    settings = checkpoint["args"]
    complaint = f"{source.path.name}, or a file that it imports, was edited while this run waited in its sweep"
    require(os.getenv(PLANNED) in (None, source.version), f"{complaint}. Undo the edit, or start the sweep again")
    with own(folder), explaining_stops(folder), staying_on(settings["device"], agent):
        check_folder(folder, checkpoint)  # again, as another run may have come and gone since
        mend_results(folder, checkpoint["evals"])
        part = begin_part(folder, checkpoint, source)
        if part["step"] == settings["max_timesteps"]:  # only its records were behind
            options = options | {"mode": "disabled"}
        else:
            checkpoint["parts"] = [*checkpoint.get("parts", []), part]
        defaults = asdict(task_settings(task_name(settings["env"])))
        config = make_config(checkpoint, defaults, defined_elsewhere(agent, source))
        write_whole(folder / "config.json", json.dumps(config, indent=2).encode())
        drop_losses_after(folder, part["step"])
        introduce(agent, checkpoint)
        with tracked(options | {"config": config | (options.get("config") or {})}) as run:
            describe_run(run, source, checkpoint["evals"])
            restore_other_generators(checkpoint.get("rng", {}), settings["device"])
            yield run
    summarise(folder, checkpoint["evals"])
