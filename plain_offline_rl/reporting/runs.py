"""Read run folders. One that cannot be read right is skipped, and named."""

import csv
import math
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from statistics import mean

import offline_tasks
from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.contract import Traits
from plain_offline_rl.errors import blame, reason
from plain_offline_rl.files import read_csv
from plain_offline_rl.migrations import config_from, traits_of
from plain_offline_rl.scripts import SCRIPTS, our_script
from plain_offline_rl.sweeping.variants import (
    DECIDE_NOTHING,
    NEEDED,
    Settings,
    as_stored,
    code_versions,
    describe,
    read_config,
    read_sweep_note,
    trained_parts,
    walk,
)
from plain_offline_rl.tasks.kinds import task_name

INCIDENTAL = NEEDED - {"max_timesteps"} | DECIDE_NOTHING
INCIDENTAL |= {"dataset_path", "versions", "provenance", "evaluate", "capture_video"}
OFFICIAL_SHA256 = {task: row["sha256"] for task, row in offline_tasks.TASKS.items()}


@cache
def paper_settings(paper: str, env: str) -> Settings:
    return as_stored(asdict(our_script(paper).parse_args([f"--env={env}"]))) if paper in SCRIPTS else {}


@dataclass
class Run:
    folder: Path
    config: Settings
    curve: dict[int, float]  # the normalised score where the task has one, or else the return
    normalized: bool
    minutes: dict[int, float]  # of wall-clock time until each evaluation, where it was recorded
    note: Settings  # the sweep's
    versions: set[str]  # of its code

    @property
    def task(self) -> str:
        return task_name(self.config["env"])

    @property
    def data(self) -> tuple[str, str]:
        """Where it was scored and what it trained on, whatever the file was called."""
        return self.config["env"].removeprefix("d4rl/"), self.config["dataset_sha256"] or "online"

    @property
    def has_dataset(self) -> bool:
        return self.config["dataset_sha256"] is not None

    @property
    def acts(self) -> bool:
        """Whether its steps are, or include, steps in the environment."""
        return not self.has_dataset or self.traits.get("acts", False)

    @property
    def paper(self) -> str:
        """The name of our script that this is, or is forked from."""
        return self.config["provenance"]["paper"]

    @property
    def traits(self) -> Traits:
        return self.config["provenance"]["traits"]

    @cached_property
    def settings(self) -> Settings:
        """A flag that is newer than the run had its default."""
        settings = paper_settings(self.paper, self.config["env"]) | self.config
        settings |= self.traits.get("resolved", {}) | self.note["patterns"]
        parts = trained_parts(self.config)
        if len({part["precision"] for part in parts}) > 1:
            settings["precision"] = "+".join(sorted({part["precision"] for part in parts}))
        may_have_schedule = self.traits.get("follows_length") or self.config["script"] not in SCRIPTS
        if may_have_schedule and parts and parts[0]["max_timesteps"] < settings["max_timesteps"]:
            settings["extended_from"] = parts[0]["max_timesteps"]
        return settings

    @cached_property
    def changes(self) -> Settings:
        """The settings that differ from the script's defaults, or from the paper's where a fork has edited those."""
        keys = {*self.config["provenance"]["changes"]}
        paper = paper_settings(self.paper, self.config["env"])
        if paper:
            keys |= {key for key, value in self.settings.items() if paper.get(key, ...) != value}
        for key in self.traits.get("resolved", {}):  # a flag that is left at None has the paper's value
            if traits_of(self.paper, self.config | {key: None}).get("resolved", {}).get(key) == self.settings[key]:
                keys.discard(key)
        return {key: self.settings[key] for key in keys - INCIDENTAL}

    def loss_curve(self, name: str) -> dict[int, float]:
        """It is empty if the run did not log this."""
        path = self.folder / "losses.csv"
        with blame(path, (OSError, ValueError, KeyError, csv.Error)):
            rows = read_csv(path) if path.exists() else []
            return {int(row["step"]): float(row[name]) for row in rows if row.get(name)}

    @property
    def paper_updates(self) -> int:
        return paper_settings(self.paper, self.config["env"]).get("max_timesteps", 1_000_000)

    @property
    def finished(self) -> bool:
        return max(self.curve) == self.config["max_timesteps"]

    @property
    def window(self) -> int:
        """How many of the last evaluations make up the score."""
        window, least = self.traits.get("score_window", (1, 1))
        return window if len(self.curve) >= least else 1

    @property
    def score(self) -> float:
        return mean(list(self.curve.values())[-self.window :])

    @property
    def switch(self) -> int | None:
        """The step after which it began to act, if it had learnt offline before that."""
        step = self.traits.get("offline_updates")
        has_both_phases = step is not None and step < self.config["max_timesteps"]
        return step if has_both_phases and (step or self.config.get("init_from")) else None

    @property
    def offline_score(self) -> float | None:
        return None if self.switch is None else self.curve.get(self.switch)

    @property
    def official(self) -> bool | None:
        """Whether it trained on D4RL's own file, or None if no hash of that is known."""
        known = OFFICIAL_SHA256.get(self.task)
        return known == self.config["dataset_sha256"] if known else None


def read_evaluations(folder: Path) -> list[dict[str, str]]:
    if (folder / "evals.csv").exists():
        return [row for row in read_csv(folder / "evals.csv") if any(row.values())]
    evals = read_checkpoint(folder / "last.pt")["evals"]
    return [{key: "" if value is None else str(value) for key, value in row.items()} for row in evals]


def read_curve(rows: list[dict[str, str]]) -> tuple[dict[int, float], bool]:
    """The scores by step, and whether they are normalised."""
    if not rows or not {"step", "return_mean", "normalized_score"} <= rows[0].keys():
        raise ValueError("it has no rows under a run's header, with commas between the cells")
    normalized = any(row["normalized_score"] for row in rows)
    column = "normalized_score" if normalized else "return_mean"
    if not any(row[column] for row in rows):
        raise ValueError("it has no scores, as in a run without a simulator")
    curve = {}
    for number, row in enumerate(rows, 2):
        if None in row or None in row.values():
            raise ValueError(f"row {number} is cut short, or has too many cells")
        if not row[column] or not math.isfinite(float(row[column])):
            raise ValueError(f"row {number} has no {column}")
        curve[int(float(row["step"]))] = float(row[column])
    return dict(sorted(curve.items())), normalized


def as_last_finished(config: Settings, last_step: int) -> Settings:
    """While a finished run is being made longer, it counts at the length that it had."""
    parts = config["provenance"]["parts"]
    ended = [i for i in range(1, len(parts)) if parts[i]["step"] == parts[i - 1]["max_timesteps"]]
    if last_step == config["max_timesteps"] or not ended:
        return config
    provenance = config["provenance"] | {"parts": parts[: ended[-1]]}
    return config | {"max_timesteps": parts[ended[-1]]["step"], "provenance": provenance}


def merge_own_starts(runs: list[Run]) -> None:
    """Seeds that each start from a checkpoint of their own are one method."""
    groups = defaultdict(list)
    for run in runs:
        if run.config.get("init_from") and "init_from" not in run.note["patterns"]:
            others = describe({key: value for key, value in run.changes.items() if key != "init_from"})
            groups[run.config["script"], run.data, others].append(run)
    for group in groups.values():
        seeds = {run.config["seed"] for run in group}
        starts = {run.config["init_from"] for run in group}
        for run in group if len(starts) > 1 else []:
            pattern = re.sub(rf"(?i)(seed\W?_?){run.config['seed']}(?!\d)", r"\1N", run.config["init_from"])
            start = "its own" if len(seeds) == len(starts) == len(group) else pattern
            run.settings["init_from"] = run.changes["init_from"] = start


def read_run(folder: Path) -> Run:
    config = read_config(folder)
    rows = read_evaluations(folder)
    curve, normalized = read_curve(rows)
    minutes = {int(float(row["step"])): float(row["seconds"]) / 60 for row in rows if row.get("seconds")}
    if max(curve) > config["max_timesteps"] and (folder / "last.pt").exists():  # a script alone has made it longer
        config = config_from(read_checkpoint(folder / "last.pt"))
    if (finished := as_last_finished(config, max(curve))) is not config:
        config = finished
        curve = {step: score for step, score in curve.items() if step <= config["max_timesteps"]}
    return Run(folder, config, curve, normalized, minutes, read_sweep_note(folder), code_versions(folder, config))


def read_runs(*roots: Path) -> tuple[list[Run], list[str]]:
    """The runs at or below these folders, and a line for each one that is left out."""
    runs = []
    left_out = []
    names = {}
    for folder, files in walk(*roots):
        name = names[folder] = folder.relative_to(roots[0]) if len(roots) == 1 else folder
        broken = [link for link in files if not (folder / link).exists()]
        left_out += [f"Skipped {name / link}: the link leads nowhere" for link in broken]
        if "evals.csv" in files or {"last.pt", "config.json"} <= {*files}:
            try:
                runs.append(read_run(folder))
            except (OSError, ValueError, csv.Error) as error:
                left_out.append(f"Skipped {name / 'evals.csv'}: {reason(getattr(error, 'strerror', error))}")
        elif "log.txt" in files and folder.match("seed-*"):
            left_out.append(f"No evaluation yet: {name}")

    merge_own_starts(runs)
    with_scores = {run.data for run in runs if run.normalized}
    odd = [run for run in runs if run.data in with_scores and not run.normalized]
    for run in odd:
        left_out.append(f"Skipped {names[run.folder] / 'evals.csv'}: it alone has no normalized_score")
    return [run for run in runs if run not in odd], left_out
