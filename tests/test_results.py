"""The committed results, what the docs say of them, and the command that remakes them."""

import shutil
from pathlib import Path

import pytest

import results
import td3_bc
from helpers import DEMO, ROOT, SMALL, read_evals
from measuring import evidence, experiments
from plain_offline_rl.scripts import SCRIPTS, import_script


def test_the_docs_tables_are_the_committed_results():
    committed = evidence.read_results(results.RESULTS)
    manual = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert evidence.readme_table(committed) in (ROOT / "README.md").read_text(encoding="utf-8")
    assert evidence.paper_table(committed, experiments.TASKS) in manual
    assert evidence.others_table(committed) in manual
    assert evidence.baseline_table(committed) in manual
    assert evidence.precision_table(committed) in (ROOT / "docs/speed.md").read_text(encoding="utf-8")


def test_every_committed_run_is_one_that_the_command_remakes():
    planned = set()
    for name, envs, seeds, updates, flags in experiments.SWEEPS:
        script = import_script(SCRIPTS[name])
        for env in envs:
            paper, ours = (vars(script.parse_args(["--env", env, *more])) for more in ([], flags.split()))
            settings = evidence.describe({key: value for key, value in ours.items() if value != paper[key]})
            planned |= {(env, updates, name, settings, int(seed)) for seed in seeds.split()}
    assert evidence.read_results(results.RESULTS).keys() <= planned


def test_runs_in_bf16_stand_beside_the_same_seeds_in_float32_and_in_no_other_table():
    run = evidence.Key("hopper-medium-v2", 10, "td3_bc", "", 0)
    float32 = {run._replace(seed=seed): {10: score} for seed, score in enumerate([40.0, 42.0, 90.0])}
    float32[run._replace(algorithm="rebrac")] = {10: 1.0}
    bf16 = {run._replace(settings="precision=bf16", seed=seed): {10: 50.0 + 4 * seed} for seed in (0, 1, 5)}
    rows = evidence.precision_table(float32 | bf16).splitlines()[2:]
    assert rows == ["| hopper-medium-v2 | TD3+BC | 10 | 2 | 41.0 ± 1.4 | 52.0 ± 2.8 |"]
    for table in (evidence.others_table, evidence.baseline_table):
        assert table(float32 | bf16) == table(float32)


def test_a_shorter_run_is_listed_only_where_no_full_one_exists():
    full = evidence.Key("hopper-medium-v2", 10**6, "iql", "", 0)
    runs = {
        key: {key.updates: 1.0} for key in (full, full._replace(updates=5), full._replace(updates=5, algorithm="dt"))
    }
    assert evidence.readme_table(runs).splitlines()[2:] == [
        "| hopper-medium-v2 | Regenerated | not run | 59.3 ± 4.2 | 1.0 | 66.3 |"
    ]
    assert evidence.others_table(runs).splitlines()[2:] == [
        "| hopper-medium-v2 | DT | 5 | 100,000 | 1.0 | 67.6 ± 1.0 |"
    ]


def test_the_total_has_the_locomotion_rows_that_both_scripts_ran_and_their_published_figures_alone():
    tasks = ["hopper-medium-v2", "walker2d-medium-v2", "hopper-medium-expert-v2", "antmaze-umaze-v2"]
    runs = {
        evidence.Key(task, 10**6, script, "", 0): {10**6: ours * 10**place}
        for place, task in enumerate(tasks)
        for script, ours in (("td3_bc", 1.0), ("iql", 2.0))
    }
    del runs[evidence.Key("walker2d-medium-v2", 10**6, "iql", "", 0)]
    assert evidence.paper_table(runs, tasks).splitlines()[3:] == [
        "| walker2d-medium-v2 | Regenerated | 10.0 | 83.7 ± 2.1 | not run | 78.3 |",
        "| hopper-medium-expert-v2 | Stand-in | 100.0 | 98.0 ± 9.4 | 200.0 | 91.5 |",
        "| Total of 2 locomotion rows |  | 101.0 | 157.3 | 202.0 | 157.8 |",
        "| antmaze-umaze-v2 | Regenerated | 1000.0 | 70.8 ± 39.2 (CORL) | 2000.0 | 77.0 ± 5.5 (CORL) |",
    ]


def test_a_baseline_stands_beside_the_shortest_rivals_that_ran_as_long():
    short = evidence.Key("hopper-medium-v2", 10, "td3_bc", "", 1)
    runs = {short: {10: 90.0}, short._replace(algorithm="bc"): {10: 80.0}}
    runs[short._replace(updates=30, seed=0)] = {10: 30.0, 20: 40.0, 30: 50.0}
    runs[short._replace(updates=40, seed=0)] = dict.fromkeys((10, 20, 30, 40), 70.0)
    runs[short._replace(updates=20, algorithm="rebrac")] = {10: 1.0, 20: 2.0}
    assert "| 20 | 1 | 2.0 | 40.0 | not run |" in evidence.baseline_table(runs)


def test_remaking_replaces_the_runs_that_it_makes_and_keeps_the_others(monkeypatch, samples):
    shutil.copytree(ROOT / "docs", "docs")
    shutil.copy(ROOT / "README.md", ".")
    monkeypatch.setattr(results, "ROOT", Path())
    monkeypatch.setattr(results, "RESULTS", Path(shutil.copy(results.RESULTS, ".")))
    monkeypatch.setattr(experiments, "SWEEPS", [("bc", ["hopper-medium-v2", "door-human-v1"], "7", 3, "")])
    sweep = results.sweeps.main
    monkeypatch.setattr(results.sweeps, "main", lambda flags: sweep([flag for flag in flags if flag != "--compile"]))
    monkeypatch.setattr(experiments, "ROWS", 1000)
    before = evidence.read_results(results.RESULTS)
    results.main(Path("runs"), samples / "datasets/d4rl_excerpts", ("bc", "hopper-medium-v2"))

    (folder,) = Path("runs").glob("*/*/seed-7")
    curve = {int(row["step"]): round(float(row["normalized_score"]), 2) for row in read_evals(folder)}
    assert evidence.read_results(results.RESULTS) == before | {("hopper-medium-v2", 3, "bc", "", 7): curve}
    row = f"| hopper-medium-v2 | BC | 3 | 1,000,000 | {curve[3]:.1f} | 52.9 |"
    assert row in Path("docs/results.md").read_text(encoding="utf-8")
    assert Path("README.md").read_bytes() == (ROOT / "README.md").read_bytes(), "it has full-length runs alone"
    td3_bc.main([*SMALL, f"--dataset={DEMO}", "--max-timesteps=1", "--run-dir=other"])
    with pytest.raises(SystemExit, match="no finished run"):
        results.main(Path("other"))
