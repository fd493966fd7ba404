"""A sweep's results beside the published ones: python benchmark/report.py runs/demo"""

import csv
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import tyro

from reporting.curves import Panels, draw
from reporting.estimates import Scores, improvement, interval, iqm
from reporting.records import Run, describe, group, read_csv, read_runs
from reporting.tables import Row, csv_text, latex, latex_text, markdown, markdown_text
from running.scripts import ROOT

PUBLISHED = {(row["script"], row["dataset"]): row for row in read_csv(ROOT / "benchmark/data/published.csv")}
PROTOCOLS = {1: "last evaluation", 10: "mean of the last 10 evaluations"}
PAPER_SEEDS, PAPER_UPDATES = 5, 1_000_000
MARKS = {
    "unfinished": "some runs are unfinished, and are left out of the score",
    "missing seeds": f"fewer than {PAPER_SEEDS} finished seeds, or fewer than were started",
    "repeated seed": "a seed was run twice, and counts once",
    "changed settings": "not the paper's settings",
    "fewer updates": "fewer than the paper's million updates",
    "not official": "not D4RL's file for this id",
    "unverified": "no hash of an official file is known",
    "raw return": "the task has no reference scores, so this is left out of totals and statistics",
}
LETTERS = dict(zip(MARKS, "abcdefgh", strict=True))


@dataclass
class Cell:
    """The runs of one method on one dataset."""

    runs: list[Run]

    def __post_init__(self) -> None:
        self.first = self.runs[0]
        self.finished = list({run.config["seed"]: run for run in self.runs if run.finished}.values())
        self.scores = np.array([run.score for run in self.finished])
        self.mean = float(self.scores.mean()) if self.finished else None
        self.std = float(self.scores.std(ddof=1)) if len(self.finished) > 1 else None
        self.published = PUBLISHED.get((self.first.config["script"], self.first.task), {})
        self.protocol = PROTOCOLS[(self.finished or self.runs)[0].window]

    @property
    def marks(self) -> list[str]:
        siblings = self.first.folder.parent.glob("seed-*/log.txt") if self.first.folder.match("seed-*") else []
        applies = {
            "unfinished": not all(run.finished for run in self.runs),
            "missing seeds": len(self.finished) < max(PAPER_SEEDS, len(list(siblings))),
            "repeated seed": len({run.config["seed"] for run in self.runs}) < len(self.runs),
            "changed settings": self.first.changes.keys() - {"max_timesteps"}
            or self.first.config["max_timesteps"] > PAPER_UPDATES,
            "fewer updates": self.first.config["max_timesteps"] < PAPER_UPDATES,
            "not official": self.first.official is False,
            "unverified": self.first.official is None,
            "raw return": not self.first.normalized,
        }
        return [mark for mark in MARKS if applies[mark]]


Cells = dict[str, dict[str, Cell]]  # method, then dataset


def plus_minus(mean: float | str | None, std: float | str | None = None) -> str:
    return " ± ".join(f"{float(number):.1f}" for number in (mean, std) if number is not None and number != "") or "n/a"


def score_table(cells: Cells) -> tuple[Row, list[Row]]:
    datasets = sorted({dataset for column in cells.values() for dataset in column})
    summed = {dataset for column in cells.values() for dataset, cell in column.items() if cell.first.normalized}

    def total(means: dict[str, float | None]) -> str:
        values = [value for dataset in summed if (value := means.get(dataset)) is not None]
        return plus_minus(sum(values) if values and len(values) == len(summed) else None)

    columns = [["Dataset", *datasets, "Total"]]
    for method, column in cells.items():
        ours, papers = {}, {}
        for dataset, cell in column.items():
            notes = [f"n={len(cell.finished)}", *(LETTERS[mark] for mark in cell.marks)]
            ours[dataset] = f"{plus_minus(cell.mean, cell.std)} ({', '.join(notes)})"
            papers[dataset] = plus_minus(cell.published.get("mean"), cell.published.get("std"))
        means = {dataset: cell.mean for dataset, cell in column.items()}
        columns.append([method, *(ours.get(dataset, "") for dataset in datasets), total(means)])
        if published := {dataset: float(cell.published["mean"]) for dataset, cell in column.items() if cell.published}:
            script = next(iter(column.values())).first.config["script"]
            theirs = [f"{script}, published", *(papers.get(dataset, "") for dataset in datasets), total({**published})]
            columns = [other for other in columns if other != theirs] + [theirs]
    header, *rows = zip(*columns, strict=True)
    return header, list(rows)


def notes(cells: Cells, folder: Path) -> list[str]:
    lines = ["Mean ± sample standard deviation over n seeds. A total needs a score on every dataset."]
    for method, column in cells.items():
        lines += [f"{method} is scored by the {name}." for name in sorted({cell.protocol for cell in column.values()})]
        changes = sorted({describe(cell.first.changes) for cell in column.values()} - {""})
        lines += [f"{method} ran with {settings}." for settings in changes]
    every = [cell for column in cells.values() for cell in column.values()]
    sources = sorted({(cell.published["script"], cell.published["source"]) for cell in every if cell.published})
    lines += [f"Published figures for {script}: {source}." for script, source in sources]
    used = {mark for cell in every for mark in cell.marks}
    lines += ["A score with a letter cannot be compared with a published one."] if used else []
    lines += [f"{LETTERS[mark]}, {mark}: {meaning}." for mark, meaning in MARKS.items() if mark in used]
    absent = sorted(log.parent for log in folder.rglob("seed-*/log.txt") if not log.with_name("evals.csv").exists())
    return lines + [f"No evaluation yet: {path.relative_to(folder)}" for path in absent]


def statistics(cells: Cells) -> tuple[Row, list[Row]]:
    scores = {
        method: {dataset: cell.scores for dataset, cell in column.items() if cell.finished and cell.first.normalized}
        for method, column in cells.items()
    }
    rows: list[Row] = []
    for methods in [*combinations(cells, 1), *combinations(cells, 2)]:
        if shared := sorted(set.intersection(*(set(scores[method]) for method in methods))):
            samples: list[Scores] = [[scores[method][dataset] for dataset in shared] for method in methods]
            name = f"IQM of {methods[0]}" if len(methods) == 1 else "P({} improves on {})".format(*methods)
            value, digits = (iqm(*samples), 1) if len(methods) == 1 else (improvement(*samples), 2)
            low, high = interval(iqm if len(methods) == 1 else improvement, *samples)
            several = all(len(seeds) > 1 for sample in samples for seeds in sample)
            bounds = f"{low:.{digits}f} to {high:.{digits}f}" if several else "needs two seeds"
            rows.append([name, f"{value:.{digits}f}", bounds, str(len(shared))])
    return ["Across datasets", "Estimate", "95% interval", "Datasets"], rows


def write_csv(cells: Cells, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["dataset", "method", "mean", "std", "seeds", "protocol", "published_mean", "published_std", "marks"]
        )
        for method, column in cells.items():
            for dataset, cell in column.items():
                ours = cell.mean, cell.std, len(cell.finished), cell.protocol
                theirs = cell.published.get("mean"), cell.published.get("std")
                writer.writerow([csv_text(dataset), csv_text(method), *ours, *theirs, "; ".join(cell.marks)])


def report(folder: Path, /) -> None:
    """Write a table, learning curves and statistics into a folder of runs.

    Args:
        folder: the --out of a sweep, or any folder with runs somewhere below it
    """
    cells: Cells = {}
    panels: Panels = {}
    units = {}
    for (dataset, method), runs in group(read_runs(folder)).items():
        cell = cells.setdefault(method, {})[dataset] = Cell(runs)
        panels.setdefault(dataset, {})[method] = [run.curve for run in cell.finished or cell.runs]
        units[dataset] = "Normalised score" if cell.first.normalized else "Return"
    table, lines, across = score_table(cells), notes(cells, folder), statistics(cells)
    text = "\n".join([markdown(*table), *(f"- {markdown_text(line)}" for line in lines), "", markdown(*across)])
    (folder / "table.md").write_text(text, encoding="utf-8")
    paragraphs = [latex(*table), *(rf"{{\footnotesize {latex_text(line)}}}" + "\n" for line in lines), latex(*across)]
    (folder / "table.tex").write_text("\n".join(paragraphs), encoding="utf-8")
    write_csv(cells, folder / "table.csv")
    draw(panels, units, [folder / "curves.png", folder / "curves.pdf"])
    print(f"{text}\nWrote table.md, table.tex, table.csv, curves.png and curves.pdf in {folder}")


if __name__ == "__main__":
    tyro.cli(report)
