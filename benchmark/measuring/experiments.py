"""The datasets and runs behind docs/results.md."""

from pathlib import Path

from plain_offline_rl.scripts import SCRIPTS

CHEETAH = ["halfcheetah-medium-v2"]
ROBOTS = [*CHEETAH, "hopper-medium-v2", "walker2d-medium-v2"]
ROWS = 1_000_000
MAZE = "pointmaze-medium-navigate-v0"
FQL = "--normalize-q-loss True --hidden-sizes 256 256 --eval-freq 5000 --eval-episodes 10"
GCIQL = "--batch-size 256 --hidden-sizes 128 128 128 --eval-freq 20000 --eval-episodes 100"
SWEEPS = [  # script, tasks, seeds, updates and other flags
    *[(script, ROBOTS, "0", 1_000_000, "") for script in ("td3_bc", "iql")],
    ("bc", CHEETAH, "0", 1_000_000, ""),
    ("bc", CHEETAH, "0", 1_000_000, "--top-fraction 0.1"),
    ("awac", CHEETAH, "0", 50_000, ""),
    ("cql", CHEETAH, "0", 25_000, ""),
    *[(script, ROBOTS, "0 1 2", 100_000, "") for script in ("td3_bc", "iql")],
    *[(script, ROBOTS[:2], "0 1 2", 100_000, "--precision bf16") for script in ("td3_bc", "iql")],
    ("rebrac", CHEETAH, "0", 1_000_000, "--batch-size 256"),
    ("fql", CHEETAH, "0", 100_000, f"{FQL} --alpha 0.3"),
    ("gciql", [MAZE], "0", 100_000, GCIQL),
]


def dataset(env: str, folder: Path) -> Path:
    return folder / f"{env}-regenerated.hdf5"


def collect_commands(excerpts: Path, folder: Path) -> list[list[str]]:
    """The flags of `collect` for each dataset that `folder` lacks."""
    sources = {env: [f"--checkpoint={excerpts / env.replace('-', '_', 1)}.hdf5"] for env in ROBOTS}
    sources[MAZE] = ["--oracle", "--noise=0.5"]
    missing = [env for env in sources if not dataset(env, folder).exists()]
    return [[f"--env={env}", f"--rows={ROWS}", f"--out={dataset(env, folder)}", *sources[env]] for env in missing]


def sweep_commands(folder: Path) -> list[list[str]]:
    """The flags of `sweep` for each sweep."""
    commands = []
    for script, envs, seeds, updates, flags in SWEEPS:
        datasets = [str(dataset(env, folder)) for env in envs]
        runs = ["--scripts", str(SCRIPTS[script]), "--envs", *envs, "--datasets", *datasets, "--seeds", *seeds.split()]
        commands.append([f"--out={folder}", *runs, "--", "--compile", f"--max-timesteps={updates}", *flags.split()])
    return commands
