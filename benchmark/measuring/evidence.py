"""The project's own results on regenerated data, as the tables and figures of the README and the manual."""

import csv
import io
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

from plain_offline_rl.files import read_csv
from plain_offline_rl.reporting.figures import Curve, Panels, curves, render
from plain_offline_rl.reporting.published import PUBLISHED
from plain_offline_rl.reporting.records import read_runs
from plain_offline_rl.reporting.scores import plus_minus
from plain_offline_rl.reporting.tables import markdown
from plain_offline_rl.sweeping.variants import describe

HEADLINE = {"td3_bc": "TD3+BC", "iql": "IQL", "bc": "Cloning"}
BASELINES = {"rebrac": "ReBRAC", "fql": "FQL", "gciql": "GCIQL"}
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
    """The finished runs on files named *regenerated*. Those in HEADLINE may change only the precision."""
    results = {}
    for run in read_runs(folder)[0]:
        config = run.config
        settings = describe({key: value for key, value in run.changes.items() if key != "max_timesteps"})
        wanted = config["script"] in BASELINES or config["script"] in HEADLINE and settings in ("", BF16)
        if wanted and run.finished and "regenerated" in str(config["dataset"]):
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


def by_cell(results: Results) -> dict[tuple[str, int], dict[str, list[Curve]]]:
    """The README's runs by dataset and updates, longest first, and then by algorithm."""
    cells: dict[tuple[str, int], dict[str, list[Curve]]] = {}
    keys = [
        key for algorithm in HEADLINE for key in sorted(results) if (key.algorithm, key.settings) == (algorithm, "")
    ]
    for key in sorted(keys, key=lambda key: (-key.updates, key.dataset)):
        cells.setdefault((key.dataset, key.updates), {}).setdefault(key.algorithm, []).append(results[key])
    return cells


def score(curve: Curve, algorithm: str) -> float:
    """By the report's protocols."""
    window = 10 if algorithm == "td3_bc" and len(curve) >= 100 else 1
    return mean([*curve.values()][-window:])


def summary(scores: list[float]) -> str:
    return plus_minus(mean(scores), stdev(scores) if len(scores) > 1 else None) if scores else "not run"


def headline_table(results: Results) -> str:
    rows = []
    for (dataset, updates), cell in by_cell(results).items():
        seeds = [len(runs) for runs in cell.values()]
        row = [dataset, f"{updates:,}", " to ".join(map(str, sorted({min(seeds), max(seeds)})))]
        for algorithm in HEADLINE:
            ours = summary([score(curve, algorithm) for curve in cell.get(algorithm, [])])
            row.append(f"{ours} ({PUBLISHED[algorithm, dataset]['mean']})")
        rows.append(row)
    names = [f"{name} (published)" for name in HEADLINE.values()]
    return markdown(["Regenerated data", "Updates", "Seeds", *names], rows)


def headline_figure(results: Results) -> bytes:
    panels: Panels = {}
    for (dataset, updates), cell in by_cell(results).items():
        panels[f"{dataset} regenerated, {updates:,} updates"] = {HEADLINE[name]: runs for name, runs in cell.items()}
    return draw(panels)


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
    """The curves of TD3+BC or cloning, up to the length of `run`. Neither has a schedule, so that is a shorter run."""
    rival = (run.dataset, algorithm, "")
    long_enough = [key for key in sorted(results, reverse=True) if key.updates >= run.updates]  # a seed's shortest wins
    same = {key.seed: results[key] for key in long_enough if (key.dataset, key.algorithm, key.settings) == rival}
    return [{step: score for step, score in curve.items() if step <= run.updates} for curve in same.values()]


def baseline_table(results: Results) -> str:
    rows = []
    for run in baseline_runs(results):
        row = [BASELINES[run.algorithm], run.dataset, run.settings, f"{run.updates:,}", str(run.seed)]
        row.append(plus_minus(results[run][run.updates]))
        row += [summary([curve[run.updates] for curve in rivals(results, run, name)]) for name in ("td3_bc", "bc")]
        rows.append([*row, plus_minus(PUBLISHED.get((run.algorithm, run.dataset), {}).get("mean"))])
    header = ["Baseline", "Regenerated data", "Settings", "Updates", "Seed", "Score", "TD3+BC", "Cloning", "Published"]
    return markdown(header, rows)


def baseline_figure(results: Results) -> bytes:
    """Of each baseline's longest run."""
    panels: Panels = {}
    for run in {key.algorithm: key for key in baseline_runs(results)}.values():
        panel = {"The baseline": [results[run]]}
        panel |= {HEADLINE[name]: rivals(results, run, name) for name in ("td3_bc", "bc")}
        if published := PUBLISHED.get((run.algorithm, run.dataset)):
            panel["Published, at 1,000,000 updates"] = [dict.fromkeys((0, run.updates), float(published["mean"]))]
        title = f"{BASELINES[run.algorithm]}, {run.dataset} regenerated"
        panels[title] = {name: runs for name, runs in panel.items() if runs}
    return draw(panels)


def draw(panels: Panels) -> bytes:
    return render(curves(panels, dict.fromkeys(panels, "Normalised score"), min(len(panels), 4)), "png")
