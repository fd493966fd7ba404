"""A sweep's results beside the published ones: python benchmark/report.py runs/demo"""

import sys
from pathlib import Path

import tyro
from matplotlib.figure import Figure

from plain_offline_rl.errors import require
from plain_offline_rl.files import write_whole
from plain_offline_rl.reporting.booktabs import booktabs
from plain_offline_rl.reporting.cells import Cells, datasets_of, every, group, in_order
from plain_offline_rl.reporting.figures import Panels, against_setting, curves, render
from plain_offline_rl.reporting.latex import latex, latex_text
from plain_offline_rl.reporting.records import read_runs
from plain_offline_rl.reporting.scores import as_csv, notes, score_table, statistics
from plain_offline_rl.reporting.tables import markdown, markdown_text
from plain_offline_rl.sweeping.variants import describe, word


def learning_curves(cells: Cells, units: dict[str, str]) -> Figure:
    panels: Panels = {dataset: {} for dataset in datasets_of(cells)}
    for method, column in cells.items():
        for dataset, cell in column.items():
            panels[dataset][method] = [run.curve for run in cell.finished or cell.runs]
    return curves(panels, units, steps_are="Steps" if any(cell.first.acts for cell in every(cells)) else "Updates")


def grid_figure(cells: Cells, units: dict[str, str], name: str) -> Figure | None:
    """A line for each script, and for each combination of the other settings."""
    panels: Panels = {}
    values = {}
    scripts = {cell.script for cell in every(cells) if name in cell.named}
    for column in cells.values():
        for dataset, cell in column.items():
            if cell.script in scripts and name in cell.first.settings and cell.finished:
                value = cell.first.settings[name]
                others = describe({key: cell.named[key] for key in cell.named.keys() - {name}})
                line = panels.setdefault(dataset, {}).setdefault(f"{cell.script} {others}".strip(), {})
                line[word(value)] = cell.mean, cell.std or 0
                values[word(value)] = in_order(value)
    if len(values) < 2:
        return None
    return against_setting(dict(sorted(panels.items())), units, name, sorted(values, key=values.__getitem__))


def make_figures(cells: Cells) -> dict[str, bytes]:
    units = {dataset: cell.unit for column in cells.values() for dataset, cell in column.items()}
    figures: dict[str, Figure | None] = {"curves": learning_curves(cells, units)}
    for name in sorted({name for cell in every(cells) for name in cell.named}):
        figures[f"grid-{name}"] = grid_figure(cells, units, name)
    kinds = "png", "pdf"
    return {f"{name}.{kind}": render(figure, kind) for name, figure in figures.items() if figure for kind in kinds}


def make_tables(cells: Cells, left_out: list[str]) -> dict[str, str]:
    table = score_table(cells)
    lines = notes(cells) + left_out
    across = statistics(cells)
    bullets = [f"- {markdown_text(line)}" for line in lines]
    footnotes = [rf"{{\footnotesize {latex_text(line)}}}" + "\n" for line in lines]
    return {
        "table.md": "\n".join([markdown(*table), *bullets, "", markdown(*across)]),
        "table.tex": "\n".join([latex(*table), *footnotes, latex(*across)]),
        "table_booktabs.tex": booktabs(cells),
        "table.csv": as_csv(cells),
    }


def report(folder: Path, /) -> None:
    """Write tables, figures and statistics into a folder of runs.

    Args:
        folder: the --out of a sweep, or any folder with runs somewhere below it
    """
    runs, left_out = read_runs(folder)
    for line in left_out:
        print("warning:", line, file=sys.stderr)
    require(runs, f"{folder} holds no run with an evaluation")
    cells = group(runs)
    tables = make_tables(cells, left_out)
    files = {name: text.encode() for name, text in tables.items()} | make_figures(cells)
    for name, contents in files.items():
        write_whole(folder / name, contents)
    print(f"{tables['table.md']}\nWrote {', '.join(files)} in {folder}")


def main(argv: list[str] | None = None) -> None:
    tyro.cli(report, args=argv)
