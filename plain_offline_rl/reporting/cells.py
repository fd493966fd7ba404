"""Group the runs that differ by their seed alone, and mark what cannot be compared with a paper."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from plain_offline_rl.reporting.published import TASKS_PER_DATASET, published_as, published_for, without_task
from plain_offline_rl.reporting.runs import Run
from plain_offline_rl.sweeping.variants import Settings, describe, word

PAPER_SEEDS = 5
MARKS = {
    "unfinished": "some runs are unfinished, and are left out of the score",
    "missing seeds": f"fewer than {PAPER_SEEDS} finished seeds, or fewer than were started",
    "repeated seed": "a seed was run twice, and counts once",
    "changed settings": "not the paper's settings",
    "fewer updates": "fewer updates than in the paper",
    "not official": "the data is not D4RL's official file",
    "unverified": "no hash of an official file is known",
    "raw return": "the task has no reference scores, so this is left out of totals and statistics",
    "mixed versions": "the script's code was edited between these runs, or during one",
    "missing tasks": "the mean is not over all five of the dataset's tasks",
}
LETTERS = dict(zip(MARKS, "abcdefghij", strict=True))


def mean_and_std(by_seed: list[list[Any]]) -> tuple[float | None, float | None]:
    """Over the seeds, of each one's mean. There is neither if a value is missing."""
    if not by_seed or any(None in values for values in by_seed):
        return None, None
    means = np.mean(by_seed, 1)
    return float(means.mean()), float(means.std(ddof=1)) if len(means) > 1 else None


@dataclass
class Cell:
    """The runs of one method on one dataset. Where that has several tasks, a seed's score is its mean over them."""

    runs: list[Run]
    tasks: list[str]
    script: str  # with its edition, as in "mine v2"
    named: Settings  # the settings in the method's name
    label: str | None = None  # the author's name for the method

    def __post_init__(self) -> None:
        self.first = self.runs[0]
        done = {(run.config["seed"], run.task): run for run in self.runs if run.finished}
        seeds = [seed for seed in dict(done.keys()) if all((seed, task) in done for task in self.tasks)]
        by_seed = [[done[seed, task] for task in self.tasks] for seed in seeds]
        self.finished = [run for runs in by_seed for run in runs]
        self.scores = np.array([np.mean([run.score for run in runs]) for runs in by_seed])
        self.mean, self.std = mean_and_std([[run.score for run in runs] for runs in by_seed])
        self.offline_mean, self.offline_std = mean_and_std([[run.offline_score for run in runs] for runs in by_seed])
        self.minutes, _ = mean_and_std([[run.minutes.get(max(run.curve))] for run in self.finished])
        self.published_as, defining = published_as(self.first.config["script"], self.first.settings)
        self.published = published_for(self.published_as, self.tasks)
        self.changes = {key: value for key, value in self.first.changes.items() if key not in defining}
        window = (self.finished or self.runs)[0].window
        self.protocol = f"mean of the last {window} evaluations" if window > 1 else "last evaluation"
        self.unit = "Normalised score" if self.first.normalized else "Return"

    @property
    def marks(self) -> list[str]:
        siblings = self.first.folder.parent.glob("seed-*/log.txt") if self.first.folder.match("seed-*") else []
        updates = self.first.config["max_timesteps"]
        paper_updates = self.first.paper_updates
        applies = {
            "unfinished": not all(run.finished for run in self.runs),
            "missing seeds": len(self.scores) < max(PAPER_SEEDS, len(list(siblings))),
            "repeated seed": len({(run.config["seed"], run.task) for run in self.runs}) < len(self.runs),
            "changed settings": self.changes.keys() - {"max_timesteps"} or updates > paper_updates,
            "fewer updates": updates < paper_updates,
            "not official": self.first.has_dataset and self.first.official is False,
            "unverified": self.first.has_dataset and self.first.official is None,
            "raw return": not self.first.normalized,
            "mixed versions": len({version for run in self.runs for version in run.versions}) > 1,
            "missing tasks": len(self.tasks) > 1 and len({run.task for run in self.runs}) < TASKS_PER_DATASET,
        }
        return [mark for mark in MARKS if applies[mark]]


Cells = dict[str, dict[str, Cell]]  # method, then dataset


def every(cells: Cells) -> list[Cell]:
    return [cell for column in cells.values() for cell in column.values()]


def datasets_of(cells: Cells) -> list[str]:
    return sorted({dataset for column in cells.values() for dataset in column})


def tasks_of(cells: Cells) -> dict[str, list[str]]:
    """For each row."""
    return {dataset: cell.tasks for column in cells.values() for dataset, cell in column.items()}


def row_names(runs: list[Run], join_tasks: bool) -> list[str]:
    """For each run. A row is for one file's contents, so two files of one name get the start of their hashes."""
    keys = [(without_task(run.data[0]) if join_tasks else run.data[0], run.data[1]) for run in runs]
    members = defaultdict(list)
    for key, run in zip(keys, runs, strict=True):
        members[key].append(run)
    names = {}
    for key, own in members.items():
        count = len({run.task for run in own})
        name = f"{key[0]} ({count} tasks)" if count > 1 else own[0].data[0]
        files = [run.config["dataset"] if not run.official else None for run in own]
        names[key] = min(f"{name} ({PureWindowsPath(file).name})" if file else name for file in files)
    uses = Counter(names.values())
    return [f"{names[key]} {key[1][:8]}" if uses[names[key]] > 1 else names[key] for key in keys]


def named_settings(runs: list[Run]) -> list[Settings]:
    """For each run, the values that a grid asked for, and the changes that set it apart from others of its script."""
    asked = {(run.config["script"], key, word(run.settings.get(key))) for run in runs for key in run.note["grid"]}
    changed = {key for run in runs for key in run.changes}
    values = defaultdict(set)
    for run in runs:
        for key in changed:
            values[run.config["script"], key].add(word(run.settings.get(key, ...)))

    def is_named(run: Run, key: str) -> bool:
        script = run.config["script"]
        return (script, key, word(run.settings[key])) in asked or (key in run.changes and len(values[script, key]) > 1)

    return [{key: run.settings[key] for key in run.settings if is_named(run, key)} for run in runs]


def in_order(value: Any) -> tuple[bool, Any]:
    """A key that sorts numbers by their size, before anything else."""
    parts = value if isinstance(value, list) else [value]
    numeric = all(isinstance(part, int | float) for part in parts)
    return not numeric, parts if numeric else str(value)


def group(runs: list[Run], join_tasks: bool = False) -> Cells:
    """With `join_tasks`, the tasks of an OGBench dataset share a row."""
    methods = {}
    members = defaultdict(list)
    tasks = defaultdict(set)
    for run, named, dataset in zip(runs, named_settings(runs), row_names(runs, join_tasks), strict=True):
        edition = run.note["edition"]
        script = run.config["script"] + (f" v{edition}" if edition > 1 else "")
        method = f"{script} {describe(named)}".strip()
        methods[method] = script, named
        members[method, dataset].append(run)
        tasks[dataset].add(run.task)

    def position(key: tuple[str, str]) -> tuple:
        script, named = methods[key[0]]
        return script, [(name, in_order(named[name])) for name in sorted(named)], key[1]

    cells: Cells = {}
    for method, dataset in sorted(members, key=position):
        cell = Cell(members[method, dataset], sorted(tasks[dataset]), *methods[method])
        cells.setdefault(method, {})[dataset] = cell
    return cells


def edited_scripts(cells: Cells) -> list[str]:
    """Those whose runs were not all made with the same code, even if those of each cell were."""
    versions = defaultdict[str, set[str]](set)
    for cell in every(cells):
        versions[cell.script].update(*(run.versions for run in cell.runs))
    return [script for script in versions if len(versions[script]) > 1]
