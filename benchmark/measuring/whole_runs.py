"""What a run costs beside its updates."""

import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

import h5py
import numpy as np
import wandb

from plain_offline_rl.errors import require
from plain_offline_rl.files import read_csv
from plain_offline_rl.scripts import DEMO


def write_million_rows(path: Path) -> Path:
    with h5py.File(DEMO) as demo, h5py.File(path, "w") as file:
        for key, column in demo.items():
            file[key] = np.concatenate(100 * [column])
    return path


def short_run(script: Path, flags: list[str], scratch: Path, cache: str) -> tuple[float, float]:
    """Seconds and peak megabytes of a whole run of twenty updates, with this folder as the compiler's cache."""
    command = [sys.executable, str(script), "--max-timesteps=20", f"--run-dir={tempfile.mkdtemp(dir=scratch)}", *flags]
    start = time.perf_counter()
    variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=variables) as process:
        _, status, usage = os.wait4(process.pid, 0)
    require(not status, f"{script.name} {' '.join(flags)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def timed(work: Callable[..., Any], record: list[float], *inputs: object) -> Any:
    start = time.perf_counter()
    result = work(*inputs)
    record.append(time.perf_counter() - start)
    return result


def time_evaluation(script: ModuleType, checkpoint: Path, rounds: int) -> tuple[float, float, float]:
    """For ten episodes side by side: seconds per step, the gain over one at a time, and the share of `env.step`."""
    policy = script.load_policy(checkpoint)
    inside: list[float] = []

    def seconds(evaluations: int, episodes: int) -> tuple[float, float]:
        """Per step of one environment: in all, and inside it."""
        inside.clear()
        total: list[float] = []
        envs = script.make_envs(script.Args(eval_episodes=episodes))
        for env in envs:
            env.step = partial(timed, env.step, inside)
        for seed in range(evaluations):
            timed(script.evaluate, total, policy, envs, script.Args(seed=seed, eval_episodes=episodes))
        return sum(total) / len(inside), sum(inside) / len(inside)

    together, step, alone = np.array([[*seconds(1, 10), seconds(10, 1)[0]] for _ in range(rounds)]).T
    return median(together), median(alone / together), median(step / together)


def time_saving(script: ModuleType, folder: Path, rounds: int) -> float:
    """Seconds for what comes with each evaluation: five checks of the losses, the policy's copy and the files."""
    checkpoint = script.load_checkpoint(folder / "last.pt")
    agent = script.Agent(checkpoint["shapes"], script.Args(**checkpoint["args"]))
    script.restore(agent, checkpoint)
    progress = script.Progress(wandb.init(mode="disabled"), folder, checkpoint)

    result = {key: value for key, value in checkpoint["evals"][-1].items() if key != "step"}

    def save() -> None:
        for _ in range(5):
            progress.log_losses(1, {})
        checkpoint.update(script.snapshot(agent, "cpu"))
        script.make_policy(checkpoint)
        progress.record(1, result)

    seconds: list[float] = []
    with redirect_stdout(io.StringIO()):
        for _ in range(rounds):
            timed(save, seconds)
    return median(seconds)


def sweep_rate(script: Path, dataset: Path, runs: int, flags: list[str], scratch: Path, cache: str) -> float:
    """Updates per second of so many runs at once, over updates 2,500 to 5,000 and the evaluation that follows."""
    out = Path(tempfile.mkdtemp(dir=scratch))
    command = [sys.executable, "-m", "plain_offline_rl", "sweep", f"--out={out}", f"--scripts={script}"]
    command += [
        f"--workers={runs}",
        "--envs=hopper-medium-v2",
        f"--datasets={dataset}",
        "--seeds",
        *map(str, range(runs)),
    ]
    command += ["--", "--max-timesteps=5000", "--eval-freq=2500", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache})
    evals = [read_csv(path) for path in out.rglob("evals.csv")]
    return sum(2500 / (float(rows[2]["seconds"]) - float(rows[1]["seconds"])) for rows in evals)
