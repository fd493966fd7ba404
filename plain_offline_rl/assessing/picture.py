"""Each policy's actions against those that the log holds for the same observations."""

import io
import math
import textwrap

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from plain_offline_rl.assessing.candidates import Candidate
from plain_offline_rl.assessing.log_sample import Log

POINTS = 1000
MAX_ACTIONS = 8
PANEL = 2.4  # inches


@matplotlib.rc_context({"font.size": 7, "text.parse_math": False, "text.usetex": False})
def draw(candidates: list[Candidate], log: Log) -> bytes:
    """A PNG, with a panel for each policy and action. A policy that imitates the log lies along the diagonal."""
    names = log.action_names[:MAX_ACTIONS]
    columns = len(names) * min(len(candidates), max(1, 4 // len(names)))
    rows = math.ceil(len(candidates) * len(names) / columns)
    figure = Figure((PANEL * columns, PANEL * rows))
    margins = {"left": 0.28 / columns, "right": 1 - 0.07 / columns, "bottom": 0.2 / rows, "top": 1 - 0.15 / rows}
    cells = iter(figure.add_gridspec(rows, columns, wspace=0.54, hspace=0.54, **margins))  # type: ignore[call-overload]
    for candidate in candidates:
        title = candidate.name if len(candidate.name) <= 64 else f"…{candidate.name[-63:]}"
        for index, name in enumerate(names):
            logged = log.actions[:POINTS, index]
            ends = [logged.min(), logged.max()]
            axes = figure.add_subplot(next(cells), xlabel=f"{name}, logged", ylabel=f"{name}, by the policy")
            axes.set_title(textwrap.fill(title, 32), size=7)
            axes.plot(ends, ends, color="grey", linewidth=0.8)
            axes.plot(logged, candidate.actions[:POINTS, index], ".", color="#0072B2", markersize=2, alpha=0.4)
            axes.locator_params(nbins=4)
            if np.abs(ends).max() >= 10_000:
                axes.xaxis.set_major_formatter(EngFormatter())
                axes.yaxis.set_major_formatter(EngFormatter())
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()
