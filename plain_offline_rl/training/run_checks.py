"""What refuses bad input before a run writes anything."""

import json
import os
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import wandb

from plain_offline_rl.checkpoints import build_agent, find_part, read_checkpoint
from plain_offline_rl.contract import Agent, Checkpoint, Env, Row, Traits
from plain_offline_rl.errors import blame, require
from plain_offline_rl.files import sha256
from plain_offline_rl.results import describe, has_results
from plain_offline_rl.tasks.kinds import check_agent_fits
from plain_offline_rl.training.devices import OTHER_BUILDS
from plain_offline_rl.training.speed import check_modes

LEAST_RATE = 0.2  # of a longer run's first added update, as a share of its very first


def check_folder(folder: Path, checkpoint: Checkpoint) -> Checkpoint | None:
    """Gives the checkpoint that the run goes on from as it is stored, if there is one."""
    config = folder / "config.json"
    with blame(f"--run-dir {folder}", OSError):
        ours = not config.exists() or b'"dataset_sha256"' in config.read_bytes()
        require(ours, f"{config} is not a run's: move it, or pass another --run-dir")
        old = read_checkpoint(folder / "last.pt") if (folder / "last.pt").exists() else None
    evaluations = len(old["evals"]) if old else 0
    require(evaluations == len(checkpoint["evals"]), f"another process has just trained in {folder}")
    if not old:
        losses = folder / "losses.csv"
        require(not losses.exists(), f"{losses} would be replaced: move it, or pass another --run-dir")
        return None
    require(old["script"] == checkpoint["script"], f"cannot resume {folder}: it is a run of {old['script']}.py")
    length = old["args"]["max_timesteps"]
    require(checkpoint["args"]["max_timesteps"] >= length, f"{folder} was run with --max_timesteps {length}")
    return old


def needs_nothing(folder: Path, old: Checkpoint, settings: Row) -> bool:
    """Whether the run is finished, on this dataset, and all its records say so."""
    length = settings["max_timesteps"]
    if old["evals"][-1]["step"] != length or not has_results(folder, old["evals"]):
        return False
    with suppress(FileNotFoundError, ValueError, KeyError):
        if json.loads((folder / "config.json").read_bytes())["max_timesteps"] != length:
            return False
    if settings.get("dataset"):
        return sha256(Path(settings["dataset"]).expanduser()) == old["dataset_sha256"]
    return not old["args"].get("dataset")


def check_buffer(folder: Path, checkpoint: Checkpoint) -> None:
    for first, end in checkpoint.get("buffer", []):
        path = folder / f"buffer/rows-{first}-{end}.npz"
        with blame(f"cannot read the buffer's {path}", Exception), zipfile.ZipFile(path) as archive:
            require(archive.testzip() is None, "it is damaged")


@torch.random.fork_rng(devices=[])
def check_extension(old: Checkpoint, length: int, args_class: type, agent_class: type) -> None:
    """A schedule that follows the run's length has little left for a short extension."""

    def agent_for(length: int) -> Agent:
        return build_agent(old | {"args": old["args"] | {"max_timesteps": length}}, args_class, agent_class)

    def learning_rates(length: int, step: int) -> np.ndarray:
        agent = agent_for(length)
        agent.schedule(step)
        parts = [find_part(agent, path) for path in old["optimizers"]]
        optimizers = [part for part in parts if isinstance(part, torch.optim.Optimizer)]
        return np.array([float(group["lr"]) for optimizer in optimizers for group in optimizer.param_groups])

    if hasattr(agent_class, "schedule"):
        step = old["evals"][-1]["step"] + 1
        phases = [agent_for(each).schedule(max(step - 1, 1)) for each in (old["args"]["max_timesteps"], length)]
        require(
            phases[0] == phases[1], "a longer run would be in another phase by now: start a new one, with --init-from"
        )
        rates = learning_rates(length, step)
        first_rates = learning_rates(length, 1)
        follows_length = rates != learning_rates(2 * length, step)
        share = min(rates[follows_length] / first_rates[follows_length].clip(1e-30), default=1)
        advice = "Make it at least half as long again, or start a new run with --init-from"
        require(share >= LEAST_RATE, f"the added updates would start at {share:.1%} of the learning rate. {advice}")
    print(
        f"Longer   than its {old['args']['max_timesteps']:,} updates. From here on, any schedule follows the new length"
    )


def check_acting(settings: Row, traits: Traits) -> None:
    """The flags of a script that acts."""
    if settings["max_timesteps"] < settings.get("warmup_steps", 0):
        warnings.warn(f"all steps are within --warmup-steps {settings['warmup_steps']}, so this run makes no update")
    if 0 < settings["max_timesteps"] - traits.get("offline_updates", 0) <= settings.get("idle_steps", 0):
        warnings.warn(f"all steps online are within --idle-steps {settings['idle_steps']}, so they make no update")
    if "buffer_size" in settings:
        with blame(f"--buffer-size {settings['buffer_size']}"):
            torch.empty(settings["buffer_size"], device=settings["device"])


def should_train(folder: Path, checkpoint: Checkpoint, env: Env, args_class: type, agent_class: type) -> bool:
    """Refuse a run that cannot start or go on, before its data is loaded. It is False for one that is finished."""
    settings = checkpoint["args"]
    advice = f" ({OTHER_BUILDS})" if "cuda" in settings["device"] else ""
    with blame(f"--device {settings['device']}{advice}", Exception):
        torch.ones(1, device=settings["device"]).add(1)  # which a card that this build has dropped cannot do
    check_modes(settings)
    with blame("a WANDB_ variable", (ValueError, wandb.Error)):
        wandb.Settings().update_from_env_vars(dict(os.environ))
    unknown = checkpoint["traits"].keys() - Traits.__annotations__
    require(not unknown, f"`traits` gives {sorted(unknown)}, but the package knows {', '.join(Traits.__annotations__)}")
    check_agent_fits(env, settings["env"], agent_class)
    if checkpoint["traits"].get("acts"):
        check_acting(settings, checkpoint["traits"])
    old = check_folder(folder, checkpoint)
    if not old:
        return True
    if needs_nothing(folder, old, settings):
        print(f"{folder} is finished: {describe(old['evals'][-1])}")
        return False
    if old["evals"][-1]["step"] < settings["max_timesteps"]:
        check_buffer(folder, old)
    if settings["max_timesteps"] > old["args"]["max_timesteps"]:
        check_extension(old, settings["max_timesteps"], args_class, agent_class)
    return True
