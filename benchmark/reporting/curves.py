"""Learning curves, with a panel for each dataset."""

import math
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

Curve = dict[int, float]  # from step to score
Panels = dict[str, dict[str, list[Curve]]]  # dataset, then method, then seed
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]  # Okabe and Ito's palette
Style = tuple[str, str]  # colour and dashes


@matplotlib.rc_context({"font.size": 9, "pdf.fonttype": 42, "text.parse_math": False})
def draw(panels: Panels, units: dict[str, str], paths: list[Path], styles: dict[str, Style] | None = None) -> None:
    """The mean over seeds, and a band of one standard deviation, at the steps that all seeds have."""
    methods = list(dict.fromkeys(method for panel in panels.values() for method in panel))
    styles = styles or {name: (COLOURS[i % 7], ["-", "--", ":"][i // 7 % 3]) for i, name in enumerate(methods)}
    columns = min(3, len(panels))
    rows, width = math.ceil(len(panels) / columns), max(3.1 * columns, 4.5)
    legend_columns = max(1, min(len(methods), int(width / (0.7 + 0.07 * max(map(len, methods))))))
    figure = Figure((width, 2.5 * rows + 0.22 * math.ceil(len(methods) / legend_columns)), layout="constrained")
    lines = {}
    for index, (dataset, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index, xlabel="Updates", ylabel=units[dataset])
        axes.set_title(dataset.replace(" (", "\n("), size=9)
        for method, seeds in panel.items():
            steps, (colour, dashes) = sorted(set.intersection(*map(set, seeds))), styles[method]
            scores = np.array([[seed[step] for step in steps] for seed in seeds])
            mean, spread = scores.mean(0), scores.std(0, ddof=1) if len(seeds) > 1 else 0
            (lines[method],) = axes.plot(steps, mean, dashes, color=colour, marker="." if len(steps) == 1 else "")
            axes.fill_between(steps, mean - spread, mean + spread, color=colour, alpha=0.13, linewidth=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0)
        axes.grid(alpha=0.25)
    figure.legend(
        [lines[name] for name in methods], methods, loc="outside lower center", ncols=legend_columns, frameon=False
    )
    for path in paths:
        figure.savefig(path, dpi=200, bbox_inches="tight")
