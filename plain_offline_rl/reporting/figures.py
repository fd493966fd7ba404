"""Figures with a panel for each dataset, drawn at the size of a paper's column and legible in greyscale."""

import io
import math
import textwrap
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

Curve = dict[Any, float]  # from a step, or a setting's value, to the score
Panels = dict[str, dict[str, Any]]  # dataset, then method
COLUMN = 3.3  # inches
COLOURS = ["#000000", "#E69F00", "#0072B2", "#CC79A7", "#009E73", "#56B4E9", "#D55E00"]  # Okabe and Ito's palette
DASHES = ["-", "--", ":", "-."]
MARKERS = "os^Dv"
STYLE: Any = {"font.size": 7.5, "pdf.fonttype": 42, "text.parse_math": False, "lines.linewidth": 1.1}


def style(index: int) -> dict[str, Any]:
    """No two methods are told apart by their colour alone."""
    colour, dashes, marker = (options[index % len(options)] for options in (COLOURS, DASHES, MARKERS))
    return {"color": colour, "linestyle": dashes, "marker": marker, "markersize": 3}


@matplotlib.rc_context(STYLE)
def draw(panels: Panels, units: dict[str, str], across: str, plot: Callable[..., Any], columns: int) -> Figure:
    """`plot` draws one method's data on one panel, and gives what the legend shows."""
    methods = list(dict.fromkeys(method for panel in panels.values() for method in panel))
    columns = columns or (min(len(panels), 2) if len(panels) <= 8 else 4)
    rows = math.ceil(len(panels) / columns)
    width = COLUMN if columns <= 2 else 2.05 * COLUMN
    labels = [textwrap.fill(method, int(15 * width)) for method in methods]
    per_row = max(1, min(len(methods), int(width / (0.55 + 0.062 * max(map(len, labels))))))
    legend_lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / per_row)
    figure = Figure((width, (2.1 if columns == 1 else 1.7) * rows + 0.16 * legend_lines), layout="constrained")
    handles = {}
    for index, (dataset, panel) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1, xlabel=across)
        if index % columns == 0 or len({*units.values()}) > 1:
            axes.set_ylabel(units[dataset])
        letters = int(15 * width / columns)
        is_long = max(map(len, dataset.split())) > letters
        axes.set_title(textwrap.fill(dataset, letters, break_on_hyphens=is_long), size=7.5)
        for method, data in panel.items():
            handles[method] = plot(axes, data, style(methods.index(method)))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25, linewidth=0.5)
    shown = [handles[method] for method in methods]
    figure.legend(shown, labels, loc="outside lower center", ncols=per_row, frameon=False, handlelength=3)
    return figure


def curves(panels: Panels, units: dict[str, str], columns: int = 0, steps_are: str = "Updates") -> Figure:
    """The mean over seeds, and a band of one standard deviation, at the steps that all seeds have."""

    def plot(axes: Axes, seeds: list[Curve], look: dict[str, Any]) -> Any:
        steps = sorted(set.intersection(*map(set, seeds)))
        scores = np.array([[seed[step] for step in steps] for seed in seeds])
        mean = scores.mean(0)
        spread = scores.std(0, ddof=1) if len(seeds) > 1 else 0
        axes.fill_between(steps, mean - spread, mean + spread, color=look["color"], alpha=0.13, linewidth=0)
        if all(isinstance(step, int) for step in steps):  # and not times
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        return axes.plot(steps, mean, markevery=max(1, len(steps) // 5), **look)[0]

    return draw(panels, units, steps_are, plot, columns)


@matplotlib.rc_context(STYLE)
def add_levels(figure: Figure, levels: list[list[float | None]]) -> None:
    """In each panel of `curves`, a level line for each method's published score, in that method's colour."""
    for axes, published in zip(figure.axes, levels, strict=True):
        for line, level in zip(axes.get_lines(), published, strict=True):
            if level is not None:
                axes.axhline(level, color=line.get_color(), linewidth=0.7, linestyle=(0, (1, 1)))


def add_switches(figure: Figure, switches: list[set[int]]) -> None:
    """In each panel of `curves`, an upright line at each step where a method began to act."""
    for axes, steps in zip(figure.axes, switches, strict=True):
        for step in steps:
            axes.axvline(step, color="grey", linewidth=0.7, linestyle=(0, (1, 1)), zorder=0)


def against_setting(panels: Panels, units: dict[str, str], name: str, values: list[str]) -> Figure:
    """The mean score, and bars of one standard deviation, at each of a setting's evenly spaced values."""

    def plot(axes: Axes, points: dict[str, tuple[float, float]], look: dict[str, Any]) -> Any:
        positions = sorted(map(values.index, points))
        means, spreads = zip(*(points[values[position]] for position in positions), strict=True)
        crowded = sum(map(len, values)) > 18
        axes.set_xticks(range(len(values)), values, rotation=45 * crowded, ha="right" if crowded else "center")
        axes.set_xlim(-0.4, len(values) - 0.6)
        return axes.errorbar(positions, means, spreads, capsize=2, **look)

    return draw(panels, units, name, plot, 0)


@matplotlib.rc_context(STYLE)
def render(figure: Figure, kind: str) -> bytes:
    contents = io.BytesIO()
    figure.savefig(contents, format=kind, dpi=300)
    return contents.getvalue()
