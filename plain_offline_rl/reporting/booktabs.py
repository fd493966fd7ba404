"""The scores as a table for a paper."""

import re

from plain_offline_rl.reporting.cells import LETTERS, MARKS, Cell, Cells, datasets_of, edited_scripts, every, tasks_of
from plain_offline_rl.reporting.latex import latex_text, tabular
from plain_offline_rl.reporting.published import published_for
from plain_offline_rl.reporting.scores import (
    Entry,
    as_published,
    measured,
    minutes_column,
    reading_aids,
    total,
    total_name,
)
from plain_offline_rl.sweeping.variants import describe

COMPARING = {"changed settings", "fewer updates", "unverified", "missing seeds"}  # the caption gives the facts instead


def stacked(lines: list[str], side: str) -> str:
    """A long name on several lines keeps the table within a column."""
    return rf"\begin{{tabular}}{{@{{}}{side}@{{}}}}" + r"\\".join(map(latex_text, lines)) + r"\end{tabular}"


def number(mean: float | None, rivals: list[float | None]) -> str:
    """In bold if it is the best of several, as printed."""
    if mean is None:
        return "n/a"
    printed = [round(rival, 1) for rival in rivals if rival is not None]
    return rf"$\mathbf{{{mean:.1f}}}$" if len(printed) > 1 and round(mean, 1) == max(printed) else f"${mean:.1f}$"


def spread(std: float | None) -> str:
    return "" if std is None else rf"\,{{\scriptsize$\pm${std:.1f}}}"


def typeset(entry: Entry, rivals: list[Entry]) -> str:
    offline = "" if entry.offline_mean is None else rf"{number(entry.offline_mean, [])} $\to$ "
    return offline + number(entry.mean, [rival.mean for rival in rivals]) + spread(entry.std)


def column_total(column: dict[str, Cell], cells: Cells) -> Entry:
    return total({dataset: measured(cell) for dataset, cell in column.items()}, cells)


def span(values: set[int]) -> str:
    return f"{min(values):,}" if len(values) == 1 else f"{min(values):,} to {max(values):,}"


def settings_sentences(table: Cells) -> str:
    """For each method, those that are not its paper's and that bear on the score."""
    text = ""
    for method, column in table.items():
        kinds = set()
        for cell in column.values():
            changes = cell.first.changes | cell.named
            kinds.add(describe({key: changes[key] for key in changes.keys() - {"max_timesteps", "eval_freq"}}))
        words = " or ".join(kind or "its paper's settings" for kind in sorted(kinds))
        text += f" {method} has {words}."
    return latex_text(text)


def caption(table: Cells, marks: dict[str, str]) -> str:
    cells = every(table)
    units = " or ".join(sorted({cell.unit.lower() for cell in cells})).capitalize()
    updates = span({cell.first.config["max_timesteps"] for cell in cells})
    protocols = " or the ".join(sorted({cell.protocol for cell in cells}))
    seeds = span({len(cell.scores) for cell in cells})
    summary = f"mean ± standard deviation over {seeds} seeds" if seeds != "1" else "one seed"
    text = latex_text(f"{units} after {updates} updates, by the {protocols}: {summary}. The best of a row is in bold.")
    text += "".join(f" {sentence}" for sentence in reading_aids(table)) + settings_sentences(table)
    for script in edited_scripts(table):
        text += latex_text(f" The runs of {script} were made with different versions of its code.")
    for mark, sign in marks.items():
        sentence = MARKS[mark][0].upper() + MARKS[mark][1:]
        text += f" {sign}{latex_text(sentence)}."
    return text


def measured_column(column: dict[str, Cell], cells: Cells, marks: dict[str, str]) -> list[str]:
    """Its header, an entry for each dataset, and its total."""
    first = next(iter(column.values()))
    entries = [stacked([first.label] if first.label else [first.script, *describe(first.named).split()], "r")]
    for dataset in datasets_of(cells):
        entry = ""
        if cell := column.get(dataset):
            rivals = [measured(other[dataset]) for other in cells.values() if dataset in other]
            signs = "".join(marks.get(mark, "") for mark in cell.marks)
            entry = typeset(measured(cell), rivals) + signs
        entries.append(entry)
    return [*entries, typeset(column_total(column, cells), [column_total(other, cells) for other in cells.values()])]


def paper_name(cell: Cell) -> str:
    """A label heads a paper's figures only if it spells that paper's method, as TD3+BC does td3_bc."""
    spellings = [re.sub(r"[\W_]", "", name).casefold() for name in (cell.label or "", cell.published_as)]
    return cell.label if cell.label and spellings[0] == spellings[1] else cell.published_as


def published_column(method: str, name: str, cells: Cells) -> list[str]:
    """Its figures are never in bold, as they were measured on other data or by another protocol."""
    rows = {dataset: published_for(method, tasks) for dataset, tasks in tasks_of(cells).items()}
    entries = {dataset: as_published(row) for dataset, row in rows.items() if row}
    texts = [typeset(entries[dataset], []) if dataset in entries else "" for dataset in datasets_of(cells)]
    return [stacked([name, "published"], "r"), *texts, typeset(total(entries, cells), [])]


def sources(published: list[str], cells: Cells) -> str:
    rows = [published_for(method, tasks) for method in published for tasks in tasks_of(cells).values()]
    names = "; ".join(dict.fromkeys(row["source"] for row in rows if row))
    return latex_text(f" Published figures are from: {names}.") if names else ""


def booktabs(cells: Cells, published: list[str], with_time: bool) -> str:
    """A `table` that needs the booktabs package. A mark that every cell has is said once, in the caption."""
    marks = {}
    for mark in MARKS:
        has = [mark in cell.marks for cell in every(cells)]
        if any(has) and not (all(has) and mark in COMPARING):
            marks[mark] = "" if all(has) else rf"\textsuperscript{{{LETTERS[mark]}}}"

    names = [stacked(dataset.split(" ", 1), "l") for dataset in datasets_of(cells)]
    columns = [["Dataset", *names, total_name(cells)]]
    firsts = {method: next(iter(column.values())) for method, column in cells.items()}
    by_changes = sorted(firsts, key=lambda method: len(firsts[method].changes), reverse=True)
    neighbours = {firsts[method].published_as: method for method in by_changes}  # a script's least changed variant
    for method, cell in firsts.items():
        columns.append(measured_column(cells[method], cells, marks))
        if with_time:
            columns.append(["Minutes", *minutes_column(cells[method], cells)])
        if cell.published_as in published and neighbours[cell.published_as] == method:
            columns.append(published_column(cell.published_as, paper_name(cell), cells))
    columns += [published_column(method, method, cells) for method in published if method not in neighbours]

    header, *rows, totals = map(list, zip(*columns, strict=True))
    groups = [[header], rows]
    if len(rows) > 1 and {*totals[1:]} - {"n/a", ""}:
        groups.append([totals])
    text = caption(cells, marks) + sources(published, cells)
    start = [r"\begin{table}", r"\centering", r"\small", rf"\caption{{{text}}}", r"\smallskip"]
    body = tabular("l" + "r" * (len(columns) - 1), groups, booktabs=True)
    return "\n".join([*start, body + r"\end{table}", ""])
