"""What the report's tables say."""

import csv
import io
import re
from dataclasses import dataclass

from offline_tasks import OGBENCH_ID, TASKS
from plain_offline_rl.reporting.cells import (
    LETTERS,
    MARKS,
    PAPER_SEEDS,
    Cell,
    Cells,
    datasets_of,
    edited_scripts,
    every,
)
from plain_offline_rl.reporting.estimates import Scores, improvement, interval, iqm
from plain_offline_rl.reporting.markup import Row, csv_text
from plain_offline_rl.scripts import SCRIPTS
from plain_offline_rl.sweeping.variants import describe

FEWEST_SEEDS = 3  # for an interval


def plus_minus(mean: float | str | None, std: float | str | None = None) -> str:
    return " ± ".join(f"{float(number):.1f}" for number in (mean, std) if number is not None and number != "") or "n/a"


@dataclass
class Entry:
    """What a table shows of a cell, a published figure or a total."""

    mean: float | None = None
    std: float | None = None
    offline_mean: float | None = None  # of a method that goes on online
    offline_std: float | None = None

    def __str__(self) -> str:
        offline = "" if self.offline_mean is None else f"{plus_minus(self.offline_mean, self.offline_std)} → "
        return offline + plus_minus(self.mean, self.std)


def measured(cell: Cell) -> Entry:
    return Entry(cell.mean, cell.std, cell.offline_mean, cell.offline_std)


def as_published(row: dict[str, str]) -> Entry:
    return Entry(**{key: float(row[key]) for key in ("mean", "std", "offline_mean") if row.get(key)})


def total_name(cells: Cells) -> str:
    """OGBench's papers give the mean of their rows, and D4RL's the sum."""
    tasks = [cell.first.task for cell in every(cells) if cell.first.normalized]
    is_ogbench = tasks and all(re.fullmatch(OGBENCH_ID, task) and task not in TASKS for task in tasks)
    return "Mean" if is_ogbench else "Total"


def total(entries: dict[str, Entry], cells: Cells) -> Entry:
    """Over all datasets with normalised scores, if each has one."""
    datasets = {dataset for column in cells.values() for dataset, cell in column.items() if cell.first.normalized}
    counted = [entries.get(dataset, Entry()) for dataset in sorted(datasets)]

    def combine(values: list[float | None]) -> float | None:
        if not values or None in values:
            return None
        return sum(filter(None, values)) / (len(values) if total_name(cells) == "Mean" else 1)

    return Entry(combine([each.mean for each in counted]), None, combine([each.offline_mean for each in counted]))


def minutes_column(column: dict[str, Cell], cells: Cells) -> list[str]:
    """The mean wall-clock time of one run, for each dataset and for the total, which has none."""
    return [*(plus_minus(column[dataset].minutes) if dataset in column else "" for dataset in datasets_of(cells)), ""]


def score_table(cells: Cells, with_time: bool) -> tuple[Row, list[Row]]:
    datasets = datasets_of(cells)
    columns = [["Dataset", *datasets, total_name(cells)]]

    def make_column(name: str, entries: dict[str, Entry], remarks: dict[str, str]) -> list[str]:
        texts = {dataset: f"{entry}{remarks.get(dataset, '')}" for dataset, entry in entries.items()}
        return [name, *(texts.get(dataset, "") for dataset in datasets), str(total(entries, cells))]

    for method, column in cells.items():
        remarks = {}
        for dataset, cell in column.items():
            notes = [f"n={len(cell.scores)}", *(LETTERS[mark] for mark in cell.marks)]
            remarks[dataset] = f" ({', '.join(notes)})"
        columns.append(make_column(method, {dataset: measured(cell) for dataset, cell in column.items()}, remarks))
        if with_time:
            columns.append([f"{method}, minutes", *minutes_column(column, cells)])
        if any(cell.published for cell in column.values()):
            script = next(iter(column.values())).published_as
            published = {dataset: as_published(cell.published) for dataset, cell in column.items()}
            theirs = make_column(f"{script}, published", published, {})
            columns = [other for other in columns if other != theirs] + [theirs]
    header, *rows = zip(*columns, strict=True)
    return header, list(rows)


def reading_aids(cells: Cells) -> list[str]:
    """Sentences for the kinds of row and cell that the table has."""
    aids = []
    if any(cell.offline_mean is not None for cell in every(cells)):
        aids.append("An arrow leads from the score at the end of the offline phase to the final one.")
    if any(len(cell.tasks) > 1 for cell in every(cells)):
        aids.append("In a row of several tasks, a seed's score is its mean over all of them.")
    return aids


def notes(cells: Cells) -> list[str]:
    lines = ["Mean ± sample standard deviation over n seeds. A total needs a score on every dataset."]
    lines += reading_aids(cells)
    for method, column in cells.items():
        lines += [f"{method} is scored by the {name}." for name in sorted({cell.protocol for cell in column.values()})]
        changes = sorted({describe(cell.first.changes) for cell in column.values()} - {""})
        lines += [f"{method} ran with {settings}." for settings in changes]
    lines += [
        f"The runs of {script} were made with different versions of its code." for script in edited_scripts(cells)
    ]
    sources = sorted({(cell.published["script"], cell.published["source"]) for cell in every(cells) if cell.published})
    lines += [f"Published figures for {script}: {source}." for script, source in sources]
    used = {mark for cell in every(cells) for mark in cell.marks}
    if used:
        lines.append("A score with a letter cannot be compared with a published one.")
    return lines + [f"{LETTERS[mark]}, {mark}: {meaning}." for mark, meaning in MARKS.items() if mark in used]


def estimate(samples: list[Scores]) -> list[str]:
    """For one method or a pair: the statistic, and its interval."""
    statistic, digits = (iqm, 1) if len(samples) == 1 else (improvement, 2)
    value = f"{statistic(*samples):.{digits}f}"  # type: ignore[operator]
    seeds = min(len(scores) for sample in samples for scores in sample)
    if seeds < FEWEST_SEEDS:
        return [value, "needs three seeds"]
    low, high = interval(statistic, *samples)  # type: ignore[arg-type]
    caution = f" (rough: {seeds} seeds)" if seeds < PAPER_SEEDS else ""
    return [value, f"{low:.{digits}f} to {high:.{digits}f}{caution}"]


def baseline(cells: Cells) -> str:
    """One of the project's own scripts if there is one, with the fewest changes. The earlier script wins a tie."""

    def distance(method: str) -> tuple[bool, int, int]:
        cell = next(iter(cells[method].values()))
        return cell.script not in SCRIPTS, len(cell.first.changes), [*SCRIPTS, cell.script].index(cell.script)

    return min(cells, key=distance)


def statistics(cells: Cells, base: str) -> tuple[Row, list[Row]]:
    scores = {
        method: {dataset: cell.scores for dataset, cell in column.items() if cell.finished and cell.first.normalized}
        for method, column in cells.items()
    }
    rows: list[Row] = []
    for methods in [[method] for method in cells] + [[method, base] for method in cells if method != base]:
        shared = sorted(set.intersection(*(set(scores[method]) for method in methods)))
        if shared:
            name = f"IQM of {methods[0]}" if len(methods) == 1 else "P({} improves on {})".format(*methods)
            samples = [[scores[method][dataset] for dataset in shared] for method in methods]
            rows.append([name, *estimate(samples), str(len(shared))])
    return ["Across datasets", "Estimate", "95% interval", "Datasets"], rows


def as_csv(cells: Cells) -> str:
    text = io.StringIO()
    table = csv.writer(text)
    header = ["dataset", "method", "mean", "std", "seeds", "protocol", "published_mean", "published_std", "marks"]
    table.writerow([*header, "offline_mean", "offline_std", "minutes"])
    for method, column in cells.items():
        for dataset, cell in column.items():
            ours = cell.mean, cell.std, len(cell.scores), cell.protocol
            theirs = cell.published.get("mean"), cell.published.get("std")
            more = "; ".join(cell.marks), cell.offline_mean, cell.offline_std, cell.minutes
            table.writerow([csv_text(dataset), csv_text(method), *ours, *theirs, *more])
    return text.getvalue()
