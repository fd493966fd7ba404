"""The scores as a table for a paper."""

from plain_offline_rl.reporting.cells import LETTERS, MARKS, Cell, Cells, datasets_of, edited_scripts, every
from plain_offline_rl.reporting.latex import latex_text, tabular
from plain_offline_rl.reporting.scores import total
from plain_offline_rl.sweeping.variants import Settings, describe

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


def span(values: set[int]) -> str:
    return f"{min(values):,}" if len(values) == 1 else f"{min(values):,} to {max(values):,}"


def unnamed_changes(cell: Cell) -> Settings:
    """Those that neither the column's name nor the rest of the caption gives, and that bear on the score."""
    told = {*cell.named, "max_timesteps", "eval_freq"}
    return {key: value for key, value in cell.first.changes.items() if key not in told}


def caption(table: Cells, marks: dict[str, str]) -> str:
    cells = every(table)
    units = " or ".join(sorted({cell.unit.lower() for cell in cells})).capitalize()
    updates = span({cell.first.config["max_timesteps"] for cell in cells})
    protocols = " or the ".join(sorted({cell.protocol for cell in cells}))
    seeds = span({len(cell.finished) for cell in cells})
    spread = f"mean ± standard deviation over {seeds} seeds" if seeds != "1" else "one seed"
    text = latex_text(f"{units} after {updates} updates, by the {protocols}: {spread}. The best of a row is in bold.")
    unnamed = {describe(unnamed_changes(cell)) for cell in cells} - {""}
    if unnamed:
        text += latex_text(f" Settings that are not the paper's: {'; '.join(sorted(unnamed))}.")
    for script in edited_scripts(table):
        text += latex_text(f" The runs of {script} were made with different versions of its code.")
    for mark, sign in marks.items():
        sentence = MARKS[mark][0].upper() + MARKS[mark][1:]
        text += f" {sign}{latex_text(sentence)}."
    return text


def booktabs(cells: Cells) -> str:
    """A `table` that needs the booktabs package. A mark that every cell has is said once, in the caption."""
    marks = {}
    for mark in MARKS:
        has = [mark in cell.marks for cell in every(cells)]
        if any(has) and not (all(has) and mark in COMPARING):
            marks[mark] = "" if all(has) else rf"\textsuperscript{{{LETTERS[mark]}}}"

    def entry(cell: Cell, rivals: list[float | None]) -> str:
        spread = "" if cell.std is None else rf"\,{{\scriptsize$\pm${cell.std:.1f}}}"
        return number(cell.mean, rivals) + spread + "".join(marks.get(mark, "") for mark in cell.marks)

    firsts = [next(iter(column.values())) for column in cells.values()]
    header = ["Dataset", *(stacked([cell.script, *describe(cell.named).split()], "r") for cell in firsts)]
    rows = []
    for dataset in datasets_of(cells):
        row = [column.get(dataset) for column in cells.values()]
        means = [cell.mean for cell in row if cell]
        name = stacked(dataset.split(" ", 1), "l")
        rows.append([name, *(entry(cell, means) if cell else "" for cell in row)])
    totals = [total({dataset: cell.mean for dataset, cell in column.items()}, cells) for column in cells.values()]
    groups = [[header], rows]
    if len(rows) > 1 and any(value is not None for value in totals):
        groups.append([["Total", *(number(value, totals) for value in totals)]])
    start = [r"\begin{table}", r"\centering", r"\small", rf"\caption{{{caption(cells, marks)}}}", r"\smallskip"]
    body = tabular("l" + "r" * len(cells), groups, booktabs=True)
    return "\n".join([*start, body + r"\end{table}", ""])
