"""A sweep's results beside the published ones: plain-offline-rl report runs/demo"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean

import tyro
from matplotlib.figure import Figure

from plain_offline_rl.errors import require
from plain_offline_rl.files import write_whole
from plain_offline_rl.reporting.booktabs import booktabs
from plain_offline_rl.reporting.cells import Cells, datasets_of, every, group, in_order, tasks_of
from plain_offline_rl.reporting.figures import Panels, add_switches, against_setting, curves, render
from plain_offline_rl.reporting.labels import arrange
from plain_offline_rl.reporting.latex import latex, latex_text
from plain_offline_rl.reporting.markup import markdown, markdown_text
from plain_offline_rl.reporting.published import chosen_methods
from plain_offline_rl.reporting.runs import read_runs
from plain_offline_rl.reporting.scores import as_csv, baseline, notes, score_table, statistics
from plain_offline_rl.reporting.settings import settings_table
from plain_offline_rl.sweeping.folders import slug
from plain_offline_rl.sweeping.variants import describe, word


@dataclass(kw_only=True)
class Options:
    out: Path | None = None  # the folder to write in; the first of the runs' if not given
    labels: dict[str, str] = field(default_factory=dict)  # a method and then its name, as in: 'mine beta=10' Ours
    order: list[str] = field(default_factory=list)  # the methods, or labels, that come first
    baseline: str | None = None  # the method that each other one is compared with
    published: list[str] = field(default_factory=list)  # the published columns of the booktabs table, or all
    losses: list[str] = field(default_factory=list)  # logged values to plot, such as critic_loss
    time: bool = False  # add each method's wall-clock time to the tables, and plot the scores against it


@dataclass
class Args(Options):
    folders: tyro.conf.Positional[list[Path]]  # the --out of sweeps, or any folders with runs somewhere below them


def learning_curves(cells: Cells, units: dict[str, str]) -> Figure:
    panels: Panels = {dataset: {} for dataset in datasets_of(cells)}
    for method, column in cells.items():
        for dataset, cell in column.items():
            panels[dataset][method] = [run.curve for run in cell.finished or cell.runs]
    acts = any(cell.first.acts for cell in every(cells))
    figure = curves(panels, units, steps_are="Steps" if acts else "Updates")
    rows = [[column[dataset].first for column in cells.values() if dataset in column] for dataset in panels]
    add_switches(figure, [{run.switch for run in runs if run.switch} for runs in rows])
    return figure


def time_curves(cells: Cells, units: dict[str, str]) -> Figure:
    """Each evaluation stands at the seeds' mean time."""
    panels: Panels = {}
    for method, column in cells.items():
        for dataset, cell in column.items():
            runs = cell.finished or cell.runs
            steps = set.intersection(*(run.minutes.keys() & run.curve for run in runs))
            times = {step: mean(run.minutes[step] for run in runs) for step in steps}
            if times:
                timed = [{times[step]: run.curve[step] for step in steps} for run in runs]
                panels.setdefault(dataset, {})[method] = timed
    require(panels, "--time: no run's evals.csv has the column seconds")
    return curves(dict(sorted(panels.items())), units, steps_are="Minutes")


def loss_figure(cells: Cells, name: str) -> Figure:
    panels: Panels = {}
    for method, column in cells.items():
        for dataset, cell in column.items():
            logged = [curve for run in cell.finished or cell.runs if (curve := run.loss_curve(name))]
            if logged:
                panels.setdefault(dataset, {})[method] = logged
    require(panels, f"--losses {name}: no run's losses.csv has that column")
    return curves(dict(sorted(panels.items())), dict.fromkeys(panels, name))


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


def make_figures(cells: Cells, options: Options) -> dict[str, bytes]:
    units = {dataset: cell.unit for column in cells.values() for dataset, cell in column.items()}
    figures: dict[str, Figure | None] = {"curves": learning_curves(cells, units)}
    for name in sorted({name for cell in every(cells) for name in cell.named}):
        figures[f"grid-{name}"] = grid_figure(cells, units, name)
    figures |= {slug("loss", name): loss_figure(cells, name) for name in options.losses}
    if options.time:
        figures["curves-time"] = time_curves(cells, units)
    kinds = "png", "pdf"
    return {f"{name}.{kind}": render(figure, kind) for name, figure in figures.items() if figure for kind in kinds}


def make_tables(cells: Cells, by_task: Cells, left_out: list[str], options: Options) -> dict[str, str]:
    """The statistics and the CSV keep OGBench's tasks apart."""
    table = score_table(cells, options.time)
    settings = settings_table(cells)
    lines = notes(cells) + left_out
    base = options.labels.get(options.baseline or "", options.baseline) or baseline(cells)
    require(base in cells, f"--baseline {base}: the methods are {', '.join(map(repr, cells))}")
    across = statistics(by_task, base)
    published = chosen_methods(options.published, [*tasks_of(cells).values()])
    bullets = [f"- {markdown_text(line)}" for line in lines]
    footnotes = [rf"{{\footnotesize {latex_text(line)}}}" + "\n" for line in lines]
    return {
        "table.md": "\n".join([markdown(*table), *bullets, "", markdown(*across)]),
        "table.tex": "\n".join([latex(*table), *footnotes, latex(*across)]),
        "table_booktabs.tex": booktabs(cells, published, options.time),
        "table.csv": as_csv(by_task),
        "settings.md": markdown(*settings),
        "settings.tex": latex(*settings),
    }


def report(*folders: Path, options: Options | None = None) -> None:
    options = options or Options()
    require(folders, "name at least one folder")
    for folder in folders:
        require(folder.is_dir(), f"{folder} holds no run, as it is no folder")
    runs, left_out = read_runs(*folders)
    for line in left_out:
        print("warning:", line, file=sys.stderr)
    require(runs, f"{' or '.join(map(str, folders))} holds no run with an evaluation")
    by_task, by_dataset = (arrange(group(runs, join), options.labels, options.order) for join in (False, True))
    tables = make_tables(by_dataset, by_task, left_out, options)
    files = {name: text.encode() for name, text in tables.items()} | make_figures(by_task, options)
    out = options.out or folders[0]
    for name, contents in files.items():
        write_whole(out / name, contents)
    print(f"{tables['table.md']}\nWrote {', '.join(files)} in {out}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    report(*args.folders, options=args)
