"""Group the runs that differ by their seed alone, and mark what cannot be compared with a paper."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from plain_offline_rl.reporting.published import PUBLISHED, published_as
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
}
LETTERS = dict(zip(MARKS, "abcdefghi", strict=True))


@dataclass
class Cell:
    """The runs of one method on one dataset."""

    runs: list[Run]
    script: str  # with its edition, as in "mine v2"
    named: Settings  # the settings in the method's name
    label: str | None = None  # the author's name for the method

    def __post_init__(self) -> None:
        self.first = self.runs[0]
        self.finished = list({run.config["seed"]: run for run in self.runs if run.finished}.values())
        self.scores = np.array([run.score for run in self.finished])
        self.mean = float(self.scores.mean()) if self.finished else None
        self.std = float(self.scores.std(ddof=1)) if len(self.finished) > 1 else None
        self.published_as, defining = published_as(self.first.config["script"], self.first.settings)
        self.published = PUBLISHED.get((self.published_as, self.first.task), {})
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
            "missing seeds": len(self.finished) < max(PAPER_SEEDS, len(list(siblings))),
            "repeated seed": len({run.config["seed"] for run in self.runs}) < len(self.runs),
            "changed settings": self.changes.keys() - {"max_timesteps"} or updates > paper_updates,
            "fewer updates": updates < paper_updates,
            "not official": self.first.has_dataset and self.first.official is False,
            "unverified": self.first.has_dataset and self.first.official is None,
            "raw return": not self.first.normalized,
            "mixed versions": len({version for run in self.runs for version in run.versions}) > 1,
        }
        return [mark for mark in MARKS if applies[mark]]


Cells = dict[str, dict[str, Cell]]  # method, then dataset


def every(cells: Cells) -> list[Cell]:
    return [cell for column in cells.values() for cell in column.values()]


def datasets_of(cells: Cells) -> list[str]:
    return sorted({dataset for column in cells.values() for dataset in column})


def dataset_names(runs: list[Run]) -> dict[tuple[str, str], str]:
    """One for each file's contents. Two files of one name get the start of their hashes."""
    names: dict[tuple[str, str], str] = {}
    for run in runs:
        given = run.config["dataset"] and not run.official
        name = run.data[0] + (f" ({PureWindowsPath(run.config['dataset']).name})" if given else "")
        names[run.data] = min(name, names.get(run.data, name))
    uses = Counter(names.values())
    return {data: f"{name} {data[1][:8]}" if uses[name] > 1 else name for data, name in names.items()}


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


def group(runs: list[Run]) -> Cells:
    datasets = dataset_names(runs)
    methods = {}
    members = defaultdict(list)
    for run, named in zip(runs, named_settings(runs), strict=True):
        edition = run.note["edition"]
        script = run.config["script"] + (f" v{edition}" if edition > 1 else "")
        method = f"{script} {describe(named)}".strip()
        methods[method] = script, named
        members[method, datasets[run.data]].append(run)

    def position(key: tuple[str, str]) -> tuple:
        script, named = methods[key[0]]
        return script, [(name, in_order(named[name])) for name in sorted(named)], key[1]

    cells: Cells = {}
    for method, dataset in sorted(members, key=position):
        cells.setdefault(method, {})[dataset] = Cell(members[method, dataset], *methods[method])
    return cells


def edited_scripts(cells: Cells) -> list[str]:
    """Those whose runs were not all made with the same code, even if those of each cell were."""
    versions = defaultdict[str, set[str]](set)
    for cell in every(cells):
        versions[cell.script].update(*(run.versions for run in cell.runs))
    return [script for script in versions if len(versions[script]) > 1]
