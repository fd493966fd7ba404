"""Redraw the README's figure and table from the committed results: python benchmark/results.py"""

import csv
import io
import re
from collections import defaultdict
from pathlib import Path
from statistics import mean, stdev

import tyro

import collect
import sweep as sweeps
from reporting.cells import PUBLISHED
from reporting.figures import Curve, Panels, curves, render
from reporting.records import read_csv, read_runs
from reporting.scores import plus_minus
from reporting.tables import markdown
from running.scripts import ROOT, SCRIPTS, require, write_files

RESULTS = ROOT / "benchmark/data/regenerated.csv"
ROBOTS = "halfcheetah", "hopper", "walker2d"
NAMES = {"td3_bc": "TD3+BC", "iql": "IQL", "bc": "Cloning"}
SHORT = "--max-timesteps=100000"
SWEEPS = [  # robots, scripts, seeds and flags
    (["halfcheetah"], ["td3_bc", "iql"], "0", []),
    (ROBOTS, ["td3_bc", "iql"], "012", [SHORT]),
    (ROBOTS, ["td3_bc"], "012", [SHORT, "--alpha=0", "--policy-freq=1"]),
]
Results = dict[tuple[str, int, str, int], Curve]  # by dataset, updates, algorithm and seed


def remake(excerpts: Path, folder: Path) -> None:
    """Regenerate the datasets and make every run. What is there already is kept."""
    files = {robot: folder / f"{robot}-medium-v2-regenerated.hdf5" for robot in ROBOTS}
    for robot, file in files.items():
        policy = excerpts / f"{robot}_medium-v2.hdf5"
        if not file.exists():
            collect.main([f"--checkpoint={policy}", f"--env={robot}-medium-v2", f"--out={file}"])
    for robots, scripts, seeds, flags in SWEEPS:
        envs = [f"{robot}-medium-v2" for robot in robots]
        datasets = [files[robot] for robot in robots]
        paths = [SCRIPTS[script] for script in scripts]
        args = sweeps.Args(folder, None, paths, envs, datasets, [int(seed) for seed in seeds])
        sweeps.sweep(args, ["--compile", *flags])


def read_results() -> Results:
    results: Results = defaultdict(dict)
    for row in read_csv(RESULTS):
        key = row["dataset"], int(row["updates"]), row["algorithm"], int(row["seed"])
        results[key][int(row["step"])] = float(row["normalized_score"])
    return dict(results)


def read_sweep(folder: Path) -> Results:
    results = {}
    for run in read_runs(folder)[0]:
        cloning = {"alpha": 0, "policy_freq": 1}.items() <= run.changes.items()
        changes = run.changes.keys() - {"max_timesteps"} - ({"alpha", "policy_freq"} if cloning else set())
        algorithm = "bc" if cloning else run.config["script"]
        if run.finished and not changes and algorithm in NAMES and "regenerated" in str(run.config["dataset"]):
            curve = {step: round(score, 2) for step, score in run.curve.items()}
            results[run.task, run.config["max_timesteps"], algorithm, run.config["seed"]] = curve
    require(results, f"{folder} has no finished run with the paper's settings on a file named *regenerated*")
    return results


def as_csv(results: Results) -> str:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["dataset", "updates", "algorithm", "seed", "step", "normalized_score"])
    for key in sorted(results):
        table.writerows([*key, step, score] for step, score in results[key].items())
    return text.getvalue()


def by_cell(results: Results) -> dict[tuple[str, int], dict[str, list[Curve]]]:
    cells: dict[tuple[str, int], dict[str, list[Curve]]] = {}
    for key in sorted(results, key=lambda key: (-key[1], key[0], [*NAMES].index(key[2]), key[3])):
        cells.setdefault(key[:2], {}).setdefault(key[2], []).append(results[key])
    return cells


def score(curve: Curve, algorithm: str) -> float:
    """By the report's protocols."""
    window = 10 if algorithm == "td3_bc" and len(curve) >= 100 else 1
    return mean([*curve.values()][-window:])


def table(results: Results) -> str:
    rows = []
    for (dataset, updates), cell in by_cell(results).items():
        seeds = sorted({len(runs) for runs in cell.values()})
        row = [dataset, f"{updates:,}", " to ".join(map(str, seeds))]
        for algorithm in NAMES:
            scores = [score(curve, algorithm) for curve in cell.get(algorithm, [])]
            ours = plus_minus(mean(scores), stdev(scores) if len(scores) > 1 else None) if scores else "not run"
            row.append(f"{ours} ({PUBLISHED[algorithm, dataset]['mean']})")
        rows.append(row)
    return markdown(["Regenerated data", "Updates", "Seeds", *(f"{name} (published)" for name in NAMES.values())], rows)


def figure(results: Results) -> bytes:
    panels: Panels = {}
    for (dataset, updates), cell in by_cell(results).items():
        panels[f"{dataset} regenerated, {updates:,} updates"] = {NAMES[name]: runs for name, runs in cell.items()}
    return render(curves(panels, dict.fromkeys(panels, "Normalised score"), min(len(panels), 4)), "png")


def main(sweep: Path | None = None, remake_from: Path | None = None) -> None:
    """Redraw docs/results.png and the README's table.

    Args:
        sweep: first replace the committed results by the runs that this folder has
        remake_from: a folder with D4RL's medium-v2 files; before that, regenerate them and make every run in --sweep
    """
    require(sweep or not remake_from, "--remake-from needs --sweep FOLDER")
    if sweep and remake_from:
        remake(remake_from, sweep)
    results = read_results() | (read_sweep(sweep) if sweep else {})
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    readme = re.sub(r"(?m)^\| Regenerated data \|.*\n(\|.*\n)*", lambda _: table(results), readme)
    files = {RESULTS: as_csv(results).encode(), ROOT / "README.md": readme.encode()}
    write_files(files | {ROOT / "docs/results.png": figure(results)})
    print(table(results))


if __name__ == "__main__":
    tyro.cli(main)
