"""What the report's tables say."""

import csv
import io

from plain_offline_rl.reporting.cells import LETTERS, MARKS, PAPER_SEEDS, Cells, datasets_of, edited_scripts, every
from plain_offline_rl.reporting.estimates import Scores, improvement, interval, iqm
from plain_offline_rl.reporting.markup import Row, csv_text
from plain_offline_rl.scripts import SCRIPTS
from plain_offline_rl.sweeping.variants import describe

FEWEST_SEEDS = 3  # for an interval


def plus_minus(mean: float | str | None, std: float | str | None = None) -> str:
    return " ± ".join(f"{float(number):.1f}" for number in (mean, std) if number is not None and number != "") or "n/a"


def total(means: dict[str, float | None], cells: Cells) -> float | None:
    """Over all datasets with normalised scores, if each has a mean."""
    summed = {dataset for column in cells.values() for dataset, cell in column.items() if cell.first.normalized}
    values = [value for dataset, value in means.items() if dataset in summed and value is not None]
    return sum(values) if values and len(values) == len(summed) else None


def score_table(cells: Cells) -> tuple[Row, list[Row]]:
    datasets = datasets_of(cells)
    columns = [["Dataset", *datasets, "Total"]]

    def make_column(name: str, texts: dict[str, str], means: dict[str, float | None]) -> list[str]:
        return [name, *(texts.get(dataset, "") for dataset in datasets), plus_minus(total(means, cells))]

    for method, column in cells.items():
        ours = {}
        for dataset, cell in column.items():
            notes = [f"n={len(cell.finished)}", *(LETTERS[mark] for mark in cell.marks)]
            ours[dataset] = f"{plus_minus(cell.mean, cell.std)} ({', '.join(notes)})"
        columns.append(make_column(method, ours, {dataset: cell.mean for dataset, cell in column.items()}))
        published = {dataset: cell.published for dataset, cell in column.items()}
        if any(published.values()):
            script = next(iter(column.values())).published_as
            texts = {dataset: plus_minus(row.get("mean"), row.get("std")) for dataset, row in published.items()}
            means = {dataset: float(row["mean"]) if row else None for dataset, row in published.items()}
            theirs = make_column(f"{script}, published", texts, means)
            columns = [other for other in columns if other != theirs] + [theirs]
    header, *rows = zip(*columns, strict=True)
    return header, list(rows)


def notes(cells: Cells) -> list[str]:
    lines = ["Mean ± sample standard deviation over n seeds. A total needs a score on every dataset."]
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
    table.writerow(
        ["dataset", "method", "mean", "std", "seeds", "protocol", "published_mean", "published_std", "marks"]
    )
    for method, column in cells.items():
        for dataset, cell in column.items():
            ours = cell.mean, cell.std, len(cell.finished), cell.protocol
            theirs = cell.published.get("mean"), cell.published.get("std")
            table.writerow([csv_text(dataset), csv_text(method), *ours, *theirs, "; ".join(cell.marks)])
    return text.getvalue()
