"""The sweeps that have a name: the papers' tables, and a quick one to try."""

from dataclasses import dataclass, field
from pathlib import Path

from plain_offline_rl.scripts import DEMO


@dataclass
class Suite:
    scripts: list[str]
    envs: list[str]
    datasets: list[Path] = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2, 3, 4])
    flags: list[str] = field(default_factory=list)
    columns: dict[str, list[dict[str, str]]] = field(default_factory=dict)  # of a script that fills more than one
    run_by: dict[str, str] = field(default_factory=dict)  # the only script that runs an id; others are as published


def ids(tasks: str, kinds: str, version: str) -> list[str]:
    return [f"{task}-{kind}-{version}" for kind in kinds.split() for task in tasks.split()]


def single_tasks(datasets: str) -> list[str]:
    """The five of each of these OGBench datasets."""
    return [f"{dataset}-singletask-task{task}-v0" for dataset in datasets.split() for task in range(1, 6)]


BOTH = ["td3_bc", "iql"]
ROBOTS = "halfcheetah hopper walker2d"
TD3_BC_KINDS = "random medium medium-replay medium-expert expert"
IQL_TABLES = {
    "locomotion": ids(ROBOTS, "medium medium-replay medium-expert", "v2"),
    "antmaze": ids("antmaze", "umaze umaze-diverse medium-play medium-diverse large-play large-diverse", "v0"),
    "kitchen": ids("kitchen", "complete partial mixed", "v0"),
    "adroit": ids("pen hammer door relocate", "human cloned", "v0"),
}
TABLE_1 = ["bc", "dt", "awac", "onestep", "td3_bc", "cql", "iql"]
IQL_ALONE = IQL_TABLES["antmaze"] + IQL_TABLES["kitchen"]  # where the other columns' code or settings are unknown
FQL_TABLE = [
    *single_tasks("antmaze-large-navigate antmaze-giant-navigate humanoidmaze-medium-navigate"),
    *single_tasks("humanoidmaze-large-navigate antsoccer-arena-navigate"),
    *single_tasks("cube-single-play cube-double-play scene-play puzzle-3x3-play puzzle-4x4-play"),
]
QC_TABLE = single_tasks("puzzle-3x3-play scene-play cube-double-play cube-triple-play")  # its fifth has 100M rows
QC_COLUMNS = [{}, {"best_of_n": "True"}, {"chunk": "1"}, {"best_of_n": "True", "chunk": "1"}]
SUITES = {
    "demo": Suite(BOTH, ["hopper-medium-v2"], [DEMO], [0, 1], ["--max-timesteps=3000", "--eval-freq=500"]),
    **{f"td3_bc-{v}": Suite(["td3_bc"], ids(ROBOTS, TD3_BC_KINDS, v)) for v in ("v0", "v2")},
    **{f"iql-{name}": Suite(["iql"], envs) for name, envs in IQL_TABLES.items()},
    "iql-table": Suite(
        TABLE_1,
        IQL_TABLES["locomotion"] + IQL_ALONE,
        columns={"bc": [{}, {"top_fraction": "0.1"}]},
        run_by=dict.fromkeys(IQL_ALONE, "iql"),
    ),
    "td3_bc-table-v0": Suite(["bc", "awac", "cql", "td3_bc"], ids(ROBOTS, TD3_BC_KINDS, "v0")),
    "td3_bc-table-v2": Suite(["dt", "td3_bc"], ids(ROBOTS, TD3_BC_KINDS, "v2")),
    "fql-table": Suite(["iql", "rebrac", "fql"], FQL_TABLE),
    "qc-table": Suite(["iql_finetune", "rlpd", "qc"], QC_TABLE, columns={"qc": QC_COLUMNS}),
}
