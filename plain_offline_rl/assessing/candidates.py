"""Finding the checkpoints of runs, and what each would do in the log's states."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from plain_offline_rl.assessing.log_sample import Log
from plain_offline_rl.checkpoints import author_of, read_checkpoint
from plain_offline_rl.contract import Checkpoint, Policy, Script
from plain_offline_rl.errors import require

BATCH = 4096


@dataclass
class Candidate:
    """A policy, as its actions on the log's observations."""

    name: str
    actions: np.ndarray


def checkpoint_files(run: Path) -> list[Path]:
    require(run.exists(), f"{run} does not exist")
    if not run.is_dir():
        return [run]
    paths = [run / "last.pt", run / "best.pt", *sorted(run.glob("checkpoints/step-*.pt"))]
    paths = [path for path in paths if path.is_file()]
    require(paths, f"{run} holds no last.pt: name the folder of one run, or a checkpoint")
    return paths


def fingerprint(checkpoint: Checkpoint) -> bytes:
    digest = hashlib.sha256(checkpoint["script"].encode())
    for value in [*checkpoint["agent"].values(), *checkpoint.get("scaling", {}).values()]:
        if isinstance(value, torch.Tensor):
            digest.update(value.double().numpy().tobytes())
    return digest.digest()


def distinct_checkpoints(runs: list[Path]) -> list[list[Path]]:
    """Each run's, from its latest to its earliest. Equal ones count once."""
    seen = set()
    found = []
    for run in runs:
        steps = {}
        for path in checkpoint_files(run):
            checkpoint = read_checkpoint(path)
            mark = fingerprint(checkpoint)
            if mark not in seen:
                seen.add(mark)
                steps[path] = max((row["step"] for row in checkpoint["evals"]), default=0)
        if steps:
            found.append(sorted(steps, key=steps.__getitem__, reverse=True))
    return found


def thin(runs: list[list[Path]], limit: int) -> list[Path]:
    """At most `limit` checkpoints: each run's latest, and others spread evenly over the run."""
    require(len(runs) <= limit, f"there are {len(runs)} runs: name fewer, or pass --max-candidates {len(runs)}")
    counts = [len(paths) for paths in runs]
    while sum(counts) > limit:
        counts[counts.index(max(counts))] -= 1
    kept = []
    for paths, count in zip(runs, counts, strict=True):
        kept += [paths[index * len(paths) // count] for index in range(count)]
    return kept


def find_authors(paths: list[Path], forks: list[Path]) -> dict[Path, Script]:
    """A fork acts for the checkpoints that a file of its name wrote."""
    names = {path: read_checkpoint(path)["script"] for path in paths}
    for fork in forks:
        writers = ", ".join(sorted({f"{name}.py" for name in names.values()}))
        require(fork.stem in names.values(), f"--script {fork} wrote none of the checkpoints, which are from {writers}")
    given = {fork.stem: fork for fork in forks}
    examples = {name: path for path, name in names.items()}
    scripts = {name: author_of(path, given.get(name)) for name, path in examples.items()}
    return {path: scripts[name] for path, name in names.items()}


def check_fits(script: Script, path: Path, log: Log) -> None:
    checkpoint = read_checkpoint(path)
    require(not getattr(script.Agent, "takes_goals", False), f"{path} needs goals, which a log does not hold")
    remembers = getattr(script.Agent, "has_memory", False)
    require(not remembers, f"{path} acts on an episode's history, and only a policy without memory can be assessed")
    require("scaling" in checkpoint, f"{path}: only a single actor with continuous actions can be assessed")
    trained = len(checkpoint["scaling"]["obs_mean"]), len(checkpoint["scaling"]["action_center"])
    logged = log.observations.shape[1], log.actions.shape[1]
    require(trained == logged, f"{path} has observations and actions of sizes {trained}, but the log {logged}")


@torch.random.fork_rng(devices=[])
def act(name: str, policy: Policy, log: Log) -> Candidate:
    torch.default_generator.manual_seed(0)  # for an actor that samples
    batches = np.split(log.observations, range(BATCH, len(log.observations), BATCH))
    actions = np.concatenate([policy(batch) for batch in batches], dtype=np.float32)
    return Candidate(name, actions if actions.ndim == 2 else actions[:, 0])  # of a chunk, the action for this row


def load_candidates(paths: list[Path], forks: list[Path], log: Log) -> list[Candidate]:
    authors = find_authors(paths, forks)
    for path, script in authors.items():
        check_fits(script, path, log)
    return [act(str(path), script.load_policy(path), log) for path, script in authors.items()]
