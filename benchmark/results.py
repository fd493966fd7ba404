"""Redraw the README's figure and table from the committed results: python benchmark/results.py"""

import csv
import re
from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev

import tyro

from reporting.curves import COLOURS, Curve, Panels, draw
from reporting.records import read_csv, read_runs
from reporting.tables import markdown
from running.scripts import ROOT

OURS, AUTHORS = ROOT / "benchmark/data/samples.csv", ROOT / "benchmark/data/samples_by_authors.csv"
STYLES = {
    "TD3+BC": (COLOURS[0], "-"),
    "TD3+BC, authors' code": (COLOURS[0], "--"),
    "IQL": (COLOURS[1], "-"),
    "IQL, authors' code": (COLOURS[1], "--"),
    "Cloning": ("#777777", "-"),
}
NAMES = {"td3_bc": "TD3+BC", "iql": "IQL", "bc": "Cloning"}


def export(sweep: Path) -> None:
    rows = [
        [
            "bc" if run.config.get("alpha") == 0 else run.config["script"],
            run.task,
            run.config["seed"],
            step,
            round(y, 2),
        ]
        for run in read_runs(sweep)
        if run.finished
        for step, y in run.curve.items()
    ]
    with OURS.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([list(read_csv(AUTHORS)[0]), *sorted(rows)])


def read_panels() -> Panels:
    curves = defaultdict[tuple[str, str, str], Curve](dict)
    for path, suffix in ((OURS, ""), (AUTHORS, ", authors' code")):
        for row in read_csv(path):
            key = f"{row['dataset']} sample", NAMES[row["algorithm"]] + suffix, row["seed"]
            curves[key][int(row["step"])] = float(row["normalized_score"])
    return {
        sample: {name: [curve for key, curve in curves.items() if key[:2] == (sample, name)] for name in STYLES}
        for sample in sorted({key[0] for key in curves})
    }


def table(panels: Panels) -> str:
    def last(seeds: list[Curve]) -> str:
        scores = [seed[max(seed)] for seed in seeds]
        return f"{mean(scores):.1f} ± {stdev(scores):.1f}"

    return markdown(["Data", *STYLES], [[sample, *map(last, panel.values())] for sample, panel in panels.items()])


def main(sweep: Path | None = None) -> None:
    """Redraw docs/results.png and the README's table.

    Args:
        sweep: first replace the committed results by the runs in this folder
    """
    if sweep:
        export(sweep)
    panels, readme = read_panels(), ROOT / "README.md"
    draw(panels, dict.fromkeys(panels, "Normalised score"), [ROOT / "docs/results.png"], STYLES)
    text = re.sub(r"(?m)^\| Data \|.*\n(\|.*\n)*", lambda _: table(panels), readme.read_text(encoding="utf-8"))
    readme.write_text(text, encoding="utf-8")
    print(table(panels))


if __name__ == "__main__":
    tyro.cli(main)
