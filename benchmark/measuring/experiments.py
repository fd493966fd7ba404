"""The datasets and runs behind docs/results.md."""

from collections.abc import Iterator
from pathlib import Path

from plain_offline_rl.errors import require
from plain_offline_rl.scripts import SCRIPTS
from remaking.datasets import remake

CHEETAH = ["halfcheetah-medium-v2"]
ROBOTS = [*CHEETAH, "hopper-medium-v2", "walker2d-medium-v2"]
LOCOMOTION = [env.replace("medium", kind) for kind in ("medium", "medium-replay", "medium-expert") for env in ROBOTS]
MAZES = ["antmaze-umaze-v2", "antmaze-medium-play-v2", "antmaze-large-play-v2"]
TASKS = [*LOCOMOTION, *MAZES, "door-human-v1"]
ROWS = 1_000_000
MAZE = "pointmaze-medium-navigate-v0"
FQL = "--normalize-q-loss True --hidden-sizes 256 256 --eval-freq 5000 --eval-episodes 10"
GCIQL = "--batch-size 256 --hidden-sizes 128 128 128 --eval-freq 20000 --eval-episodes 100"
SWEEPS = [  # script, tasks, seeds, updates and other flags
    ("td3_bc", [*LOCOMOTION, "antmaze-umaze-v2"], "0", 1_000_000, ""),
    ("iql", TASKS, "0", 1_000_000, ""),
    ("bc", CHEETAH, "0", 1_000_000, ""),
    ("bc", CHEETAH, "0", 1_000_000, "--top-fraction 0.1"),
    ("awac", CHEETAH, "0", 50_000, ""),
    ("dt", CHEETAH, "0", 10_000, ""),
    ("cql", CHEETAH, "0", 50_000, ""),
    ("onestep", CHEETAH, "0", 208_000, ""),
    *[(script, ROBOTS[:2], "0 1 2", 100_000, "") for script in ("td3_bc", "iql")],
    *[(script, ROBOTS[:2], "0 1 2", 100_000, "--precision bf16") for script in ("td3_bc", "iql")],
    ("rebrac", CHEETAH, "0", 1_000_000, "--batch-size 256"),
    ("fql", CHEETAH, "0", 100_000, f"{FQL} --alpha 0.3"),
    ("gciql", [MAZE], "0", 100_000, GCIQL),
]


def sweep_commands(sources: Path, folder: Path, cell: tuple[str, str] | None) -> Iterator[list[str]]:
    """The flags of `sweep` for each script and task, or only for that `cell`. It first makes any missing dataset."""
    chosen = [(env, sweep) for sweep in SWEEPS for env in sweep[1] if cell in (None, (sweep[0], env))]
    require(chosen, f"--cell {' '.join(cell or ())} is not among the SWEEPS of {__file__}")
    for env, (script, _, seeds, updates, flags) in chosen:
        runs = ["--scripts", str(SCRIPTS[script]), "--envs", env, "--datasets", str(remake(env, ROWS, sources, folder))]
        runs += ["--seeds", *seeds.split()]
        yield [f"--out={folder}", *runs, "--", "--compile", f"--max-timesteps={updates}", *flags.split()]
