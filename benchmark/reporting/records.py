"""Read run folders, and group the runs that differ by their seed alone."""

import csv
import json
import re
import sys
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path, PureWindowsPath
from statistics import mean
from typing import Any

from running.scripts import ROOT, SCRIPTS, import_script

INCIDENTAL = {"script", "env", "seed", "dataset", "dataset_path", "dataset_sha256", "versions", "run_dir", "resume"}
INCIDENTAL |= {"log_freq", "wandb_project", "wandb_entity", "device", "compile", "evaluate", "capture_video"}
OURS = {name: import_script(path) for name, path in SCRIPTS.items()}


def read_csv(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


OFFICIAL_SHA256 = {row["id"]: row["sha256"] for row in read_csv(ROOT / "offline_tasks/tasks.csv")}


@cache
def paper_settings(script: str, env: str) -> dict[str, Any]:
    return json.loads(json.dumps(asdict(OURS[script].parse_args([f"--env={env}"]))))


@dataclass
class Run:
    folder: Path
    config: dict[str, Any]
    curve: dict[int, float]  # the normalised score where the task has one, or else the return
    normalized: bool

    @property
    def task(self) -> str:
        return re.sub("^(legacy|d4rl)/", "", self.config["env"])

    @property
    def parent(self) -> str | None:
        """Our script that this is, or is forked from, judging by the flags that only one of ours has."""
        flags = {name: set(paper_settings(name, "hopper-medium-v2")) for name in OURS}
        kept = {name: len((flags[name] - set.intersection(*flags.values())) & self.config.keys()) for name in OURS}
        return max(kept, key=kept.__getitem__) if any(kept.values()) else None

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that are not the paper's."""
        paper = paper_settings(self.parent, self.config["env"]) if self.parent else {}
        settings = {key: value for key, value in self.config.items() if key not in INCIDENTAL}
        return {key: value for key, value in settings.items() if key not in paper or value != paper[key]}

    @property
    def finished(self) -> bool:
        return max(self.curve) == self.config["max_timesteps"]

    @property
    def window(self) -> int:
        """How many of the last evaluations make up the score."""
        return 10 if self.parent == "td3_bc" and len(self.curve) >= 100 else 1

    @property
    def score(self) -> float:
        return mean(list(self.curve.values())[-self.window :])

    @property
    def official(self) -> bool | None:
        """Whether it trained on D4RL's own file, or None if no hash of that is known."""
        known = OFFICIAL_SHA256.get(self.task)
        return known == self.config["dataset_sha256"] if known else None

    @property
    def dataset(self) -> str:
        given = self.config["dataset"] and not self.official
        return self.config["env"] + (f" ({PureWindowsPath(self.config['dataset']).name})" if given else "")


def read_run(folder: Path) -> Run:
    try:
        config, evals = json.loads((folder / "config.json").read_bytes()), read_csv(folder / "evals.csv")
        column = "normalized_score" if evals[0]["normalized_score"] else "return_mean"
        curve = {int(row["step"]): float(row[column]) for row in evals}
        if missing := {"script", "env", "seed", "max_timesteps", "dataset", "dataset_sha256"} - config.keys():
            raise KeyError(*sorted(missing))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        sys.exit(f"error: cannot read the config.json and evals.csv of {folder}: {error!r}")
    return Run(folder, config, dict(sorted(curve.items())), column == "normalized_score")


def read_runs(folder: Path) -> list[Run]:
    runs = [read_run(path.parent) for path in sorted(folder.rglob("evals.csv"))]
    if not runs:
        sys.exit(f"error: {folder} holds no run with an evaluation")
    return runs


def group(runs: list[Run]) -> dict[tuple[str, str], list[Run]]:
    """By dataset and method. A method's name has the settings that set it apart from other runs of its script."""
    configs, files, groups = defaultdict(list), defaultdict(set), defaultdict(list)
    for run in runs:
        configs[run.config["script"]].append(run.config)
        files[run.dataset].add(run.config["dataset_sha256"])
    for run in runs:
        others = configs[script := run.config["script"]]
        apart = {
            key: value for key, value in run.changes.items() if any(other.get(key, ...) != value for other in others)
        }
        dataset = run.dataset + (f" {run.config['dataset_sha256'][:8]}" if len(files[run.dataset]) > 1 else "")
        groups[dataset, f"{script} {describe(apart)}".strip()].append(run)
    return dict(sorted(groups.items()))


def describe(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(settings.items()))
