"""The project's own results on regenerated data, as the tables and figures of the README and the manual."""

import csv
import io
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from measuring.experiments import LOCOMOTION, MAZES, ROBOTS
from plain_offline_rl.files import read_csv
from plain_offline_rl.migrations import traits_of
from plain_offline_rl.reporting.figures import Curve, Panels, add_levels, curves, render
from plain_offline_rl.reporting.markup import markdown
from plain_offline_rl.reporting.published import PUBLISHED
from plain_offline_rl.reporting.runs import read_runs
from plain_offline_rl.reporting.scores import plus_minus
from plain_offline_rl.scripts import ROOT, our_script
from plain_offline_rl.sweeping.variants import describe
from remaking.datasets import is_stand_in, path_of

HEADLINE = {"td3_bc": "TD3+BC", "iql": "IQL", "bc": "BC", "bc top_fraction=0.1": "10% BC", "dt": "DT", "awac": "AWAC"}
HEADLINE |= {"cql": "CQL", "onestep": "One-step RL"}
BASELINES = {"rebrac": "ReBRAC", "fql": "FQL", "gciql": "GCIQL"}
PAPERS = ("td3_bc", "iql")
DRAWN = [*ROBOTS, "antmaze-umaze-v2"]
CORL = {(row["script"], row["dataset"]): row for row in read_csv(ROOT / "benchmark/data/corl.csv")}
RIVALS = ("td3_bc", "bc")
BF16 = "precision=bf16"


class Key(NamedTuple):
    dataset: str
    updates: int
    algorithm: str
    settings: str  # those that are not the paper's
    seed: int


Results = dict[Key, Curve]


def read_results(path: Path) -> Results:
    results: Results = {}
    for row in read_csv(path):
        key = Key(row["dataset"], int(row["updates"]), row["algorithm"], row["settings"], int(row["seed"]))
        results.setdefault(key, {})[int(row["step"])] = float(row["normalized_score"])
    return results


def read_sweep(folder: Path) -> Results:
    """The finished runs on files named as the recipes name them. Those in HEADLINE may change only the precision."""
    results = {}
    for run in read_runs(folder)[0]:
        config = run.config
        settings = describe({key: value for key, value in run.changes.items() if key != "max_timesteps"})
        method = f"{config['script']} {settings.removesuffix(BF16)}".strip()
        wanted = config["script"] in BASELINES or method in HEADLINE
        if wanted and run.finished and str(config["dataset"]).endswith(path_of(run.task, Path()).name):
            key = Key(run.task, config["max_timesteps"], config["script"], settings, config["seed"])
            results[key] = {step: round(score, 2) for step, score in run.curve.items()}
    return results


def as_csv(results: Results) -> bytes:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow([*Key._fields, "step", "normalized_score"])
    for key in sorted(results):
        table.writerows([*key, step, score] for step, score in results[key].items())
    return text.getvalue().encode()


def by_cell(results: Results) -> dict[tuple[str, str, int], list[Curve]]:
    """The runs with their paper's settings by dataset, method and updates. Only a method's longest on a dataset."""
    methods = {key: f"{key.algorithm} {key.settings}".strip() for key in sorted(results)}
    longest = {(key.dataset, method): key.updates for key, method in methods.items()}
    cells: dict[tuple[str, str, int], list[Curve]] = {}
    for dataset, method in product(sorted({key.dataset for key in results}), HEADLINE):
        if (dataset, method) in longest:
            cells[dataset, method, longest[dataset, method]] = []
    for key, method in methods.items():
        cells.get((key.dataset, method, key.updates), []).append(results[key])
    return cells


def is_paper_cell(method: str, updates: int) -> bool:
    return method in PAPERS and updates == our_script(method).Args.max_timesteps


def score(curve: Curve, algorithm: str) -> float:
    """By the report's protocols."""
    window, least = traits_of(algorithm.split()[0], {}).get("score_window", (1, 1))
    return mean([*curve.values()][-window if len(curve) >= least else -1 :])


def summary(scores: list[float]) -> str:
    return plus_minus(mean(scores), stdev(scores) if len(scores) > 1 else None) if scores else "not run"


def full_runs(results: Results) -> dict[tuple[str, str], list[Curve]]:
    """Those of TD3+BC and IQL that have their paper's settings and length, by dataset and method."""
    cells = by_cell(results).items()
    return {(task, method): runs for (task, method, updates), runs in cells if is_paper_cell(method, updates)}


def published(method: str, dataset: str) -> dict[str, str]:
    """The paper's figure, or else CORL's."""
    return PUBLISHED.get((method, dataset)) or CORL.get((method, dataset), {})


def published_text(method: str, dataset: str) -> str:
    figure = published(method, dataset)
    return plus_minus(figure.get("mean"), figure.get("std")) + " (CORL)" * ((method, dataset) in CORL)


def paper_table(results: Results, datasets: list[str]) -> str:
    """A row for each dataset, and the total of the locomotion rows that both methods have."""
    runs = full_runs(results)
    scores = {cell: [score(curve, cell[1]) for curve in runs.get(cell, [])] for cell in product(datasets, PAPERS)}
    rows = []
    for dataset in datasets:
        row = [dataset, "Stand-in" if is_stand_in(dataset) else "Regenerated"]
        for method in PAPERS:
            row += [summary(scores[dataset, method]), published_text(method, dataset)]
        rows.append(row)
    locomotion = [dataset for dataset in datasets if dataset in LOCOMOTION]
    summed = [dataset for dataset in locomotion if all(scores[dataset, method] for method in PAPERS)]
    if len(summed) > 1:
        total = [f"Total of {len(summed)} locomotion rows", ""]
        for method in PAPERS:
            total.append(plus_minus(sum(mean(scores[dataset, method]) for dataset in summed)))
            total.append(plus_minus(sum(float(published(method, dataset)["mean"]) for dataset in summed)))
        rows.insert(len(locomotion), total)
    return markdown(["Dataset", "Our data", "TD3+BC", "Published", "IQL", "Published"], rows)


def readme_table(results: Results) -> str:
    have_runs = {dataset for dataset, _ in full_runs(results)}
    return paper_table(results, [dataset for dataset in [*ROBOTS, *MAZES] if dataset in have_runs])


def others_table(results: Results) -> str:
    """Each run with its paper's settings that the table of TD3+BC and IQL has no place for."""
    rows = []
    for (dataset, method, updates), runs in by_cell(results).items():
        if not is_paper_cell(method, updates):
            name = f"{dataset}, a stand-in" if is_stand_in(dataset) else dataset
            lengths = [f"{updates:,}", f"{our_script(method.split()[0]).Args.max_timesteps:,}"]
            ours = summary([score(curve, method) for curve in runs])
            rows.append([name, HEADLINE[method], *lengths, ours, published_text(method, dataset)])
    return markdown(["Regenerated data", "Algorithm", "Updates", "Full length", "Score", "Published"], rows)


def headline_figure(results: Results) -> bytes:
    """TD3+BC and IQL at full length, with their published scores."""
    runs = full_runs(results)
    panels: Panels = {}
    levels: dict[str, list[float | None]] = {}
    for dataset, method in product(DRAWN, PAPERS):
        if (dataset, method) in runs:
            panels.setdefault(f"{dataset} regenerated", {})[HEADLINE[method]] = runs[dataset, method]
            levels.setdefault(dataset, []).append(float(published(method, dataset)["mean"]))
    figure = curves(panels, dict.fromkeys(panels, "Normalised score"), len(panels))
    add_levels(figure, [*levels.values()])
    return render(figure, "png")


def precision_table(results: Results) -> str:
    """Each cell that has runs in bf16, beside the same seeds in float32."""
    pairs: dict[tuple[str, str, int], list[tuple[float, float]]] = {}
    for key in sorted(results):
        twin = key._replace(settings="")
        if key.settings == BF16 and twin in results:
            pair = score(results[twin], key.algorithm), score(results[key], key.algorithm)
            pairs.setdefault((key.dataset, key.algorithm, key.updates), []).append(pair)
    rows = []
    for (dataset, algorithm, updates), seeds in pairs.items():
        scores = [summary(list(column)) for column in zip(*seeds, strict=True)]
        rows.append([dataset, HEADLINE[algorithm], f"{updates:,}", str(len(seeds)), *scores])
    return markdown(["Regenerated data", "Algorithm", "Updates", "Seeds", "Float32", "bf16"], rows)


def baseline_runs(results: Results) -> list[Key]:
    return [key for algorithm in BASELINES for key in sorted(results) if key.algorithm == algorithm]


def rivals(results: Results, run: Key, algorithm: str) -> list[Curve]:
    """The curves of `algorithm` on the dataset of `run`, cut at its length."""
    rival = (run.dataset, algorithm, "")
    long_enough = [key for key in sorted(results, reverse=True) if key.updates >= run.updates]  # a seed's shortest wins
    same = {key.seed: results[key] for key in long_enough if (key.dataset, key.algorithm, key.settings) == rival}
    return [{step: score for step, score in curve.items() if step <= run.updates} for curve in same.values()]


def baseline_table(results: Results) -> str:
    rows = []
    for run in baseline_runs(results):
        row = [BASELINES[run.algorithm], run.dataset, run.settings, f"{run.updates:,}", str(run.seed)]
        row.append(plus_minus(results[run][run.updates]))
        row += [summary([curve[run.updates] for curve in rivals(results, run, name)]) for name in RIVALS]
        rows.append([*row, plus_minus(PUBLISHED.get((run.algorithm, run.dataset), {}).get("mean"))])
    header = ["Baseline", "Regenerated data", "Settings", "Updates", "Seed", "Score", "TD3+BC", "BC", "Published"]
    return markdown(header, rows)


def baseline_figure(results: Results) -> bytes:
    """Of each baseline's longest run."""
    panels: Panels = {}
    for run in {key.algorithm: key for key in baseline_runs(results)}.values():
        panel = {"The baseline": [results[run]]}
        panel |= {HEADLINE[name]: rivals(results, run, name) for name in RIVALS}
        if theirs := published(run.algorithm, run.dataset):
            panel["Published, at 1,000,000 updates"] = [dict.fromkeys((0, run.updates), float(theirs["mean"]))]
        title = f"{BASELINES[run.algorithm]}, {run.dataset} regenerated"
        panels[title] = {name: runs for name, runs in panel.items() if runs}
    return draw(panels)


def draw(panels: Panels) -> bytes:
    return render(curves(panels, dict.fromkeys(panels, "Normalised score"), min(len(panels), 4)), "png")
