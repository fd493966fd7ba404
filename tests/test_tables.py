"""OGBench's tables, offline-to-online cells, wall-clock time and settings, against values worked out by hand."""

from pathlib import Path

import pytest

import fql
import iql
import iql_finetune
import qc
import rebrac
import rlpd
import td3_bc
from helpers import DEMO, read_checkpoint, refusal, scores
from plain_offline_rl.files import read_csv
from plain_offline_rl.reporting import report
from plain_offline_rl.reporting.published import published_for
from plain_offline_rl.sweeping import sweep
from plain_offline_rl.sweeping.suites import SUITES
from test_report import fake_run


def task(number, dataset="cube-double"):
    return f"{dataset}-play-singletask-task{number}-v0"


def rows_of(name):
    lines = [line.strip("| ").split(" | ") for line in Path("out", name).read_text().splitlines() if line[:1] == "|"]
    return {first: rest for first, *rest in lines}


def test_a_row_is_the_mean_of_a_datasets_tasks_and_the_last_is_the_mean_of_the_rows():
    for seed in range(2):
        for number in range(1, 6):
            fake_run([0, 10 * number + 2 * seed], fql, task(number), seed)
        for number in (1, 2):
            fake_run([0, 80 + 10 * number], fql, task(number, "scene"), seed)
    fake_run([0, 100], fql, task(1), seed=2)  # which lacks the other four
    report.main(["out", "--published", "all"])
    rows = rows_of("table.md")
    assert rows["cube-double-play-singletask (5 tasks)"] == ["31.0 ± 1.4 (n=2, b, g)", "29.0 ± 2.0"]
    scene = [float(published_for("fql", [task(number, "scene")])["mean"]) for number in (1, 2)]
    assert rows["scene-play-singletask (2 tasks)"] == ["95.0 ± 0.0 (n=2, b, g, j)", f"{sum(scene) / 2:.1f}"]
    assert rows["Mean"][0] == "63.0"
    assert len(read_csv(Path("out/table.csv"))) == 7
    assert "for its own variant of ReBRAC" in Path("out/table_booktabs.tex").read_text()


def test_a_method_that_lacks_one_of_a_rows_tasks_has_no_score():
    fake_run([0, 10], fql, task(1))
    fake_run([0, 30], fql, task(2))
    fake_run([0, 90], iql, task(1))
    report.main(["out"])
    ours, _, other = rows_of("table.md")["cube-double-play-singletask (2 tasks)"]
    assert (ours.split()[0], other.split()[0]) == ("20.0", "n/a")


def test_a_run_that_goes_online_has_an_arrow_a_marked_switch_its_time_and_its_settings(monkeypatch):
    for number in range(1, 6):
        for dataset in ("cube-double", "cube-triple"):
            fake_run([0, number, 90], qc, task(number, dataset), last_step=2 * 10**6)
            fake_run([0, 40], rlpd, task(number, dataset))
    for path in Path("out").glob("*/evals.csv"):
        header, *lines = path.read_text().splitlines()
        path.write_text("\n".join([f"{header},seconds", *(f"{line},{90 * i}" for i, line in enumerate(lines))]))
    drawn = []
    monkeypatch.setattr(report, "render", lambda figure, _: drawn.append(figure) or b"picture")
    report.main(["out", "--time", "--published", "qc"])

    rows = rows_of("table.md")
    assert rows["Dataset"] == ["qc", "qc, minutes", "qc, published", "rlpd", "rlpd, minutes", "rlpd, published"]
    expected = ["3.0 → 90.0 (n=1, b, g)", "3.0", "39.0 → 100.0", "40.0 (n=1, b, g)", "1.5", "99.0"]
    assert rows["cube-double-play-singletask (5 tasks)"] == expected
    assert rows["Mean"][:3] == ["3.0 → 90.0", "", "21.5 → 76.5"]
    assert r"$3.0$ $\to$ $\mathbf{90.0}$" in Path("out/table_booktabs.tex").read_text()
    *_, switch = drawn[0].axes[0].lines
    assert switch.get_xdata() == [10**6, 10**6]
    assert drawn[-1].axes[0].lines[0].get_xydata().tolist() == [[0, 0], [1.5, 1], [3, 90]]

    settings = rows_of("settings.md")
    assert settings["hidden_sizes"] == ["512x512x512x512", "512x512x512x512"]
    assert settings["alpha, on cube-double-play-singletask (5 tasks)"] == ["300"]
    assert settings["alpha, on cube-triple-play-singletask (5 tasks)"] == ["100"]
    assert "seed" not in settings


def test_the_papers_value_is_no_change_whether_it_is_typed_or_left_out():
    for seed, alpha in enumerate([None, 300.0, 100.0]):
        fake_run([0, 1, 2], qc, task(1), seed, last_step=2 * 10**6, alpha=alpha)
    report.main(["out"])
    rows = [(row["method"], row["seeds"], "changed" in row["marks"]) for row in read_csv(Path("out/table.csv"))]
    assert rows == [("qc", "2", False), ("qc alpha=100", "1", True)]


def test_each_run_of_a_sweep_starts_from_its_own_checkpoint_and_they_share_a_column():
    small = ["--max-timesteps=4", "--eval-episodes=1", "--hidden-sizes", "8"]
    for seed in "01":
        iql.main([f"--dataset={DEMO}", f"--seed={seed}", f"--run-dir=hopper-medium-v2/{seed}", *small])
    runs = ["--out=out", "--scripts=iql_finetune", "--envs=hopper-medium-v2", f"--datasets={DEMO}", "--seeds", "0", "1"]
    sweep.main([*runs, "--", *small, "--init-from", "{env}/{seed}/last.pt"])
    (folder,) = Path("out").glob("*/*")
    for seed in "01":
        offline, online = (read_checkpoint(f"{path}{seed}/last.pt") for path in ("hopper-medium-v2/", folder / "seed-"))
        assert scores(online)[0]["return_mean"] == scores(offline)[-1]["return_mean"]
    report.main(["out"])
    (row,) = read_csv(Path("out/table.csv"))
    assert (row["seeds"], bool(row["offline_mean"])) == ("2", True)
    assert rows_of("settings.md")["init_from"] == ["{env}/{seed}/last.pt"]


@pytest.mark.parametrize(
    ("suite", "methods"),
    [
        ("fql-table", ["fql", "rebrac"]),
        ("qc-table", ["qc", "qc chunk=1", "qc best_of_n=True", "qc best_of_n=True chunk=1", "rlpd", "iql_finetune"]),
    ],
)
def test_each_row_of_a_suite_has_its_published_figures(suite, methods):
    envs = SUITES[suite].envs
    assert all(published_for(method, envs[i : i + 5]) for method in methods for i in range(0, len(envs), 5))
    runs = sweep.plan(sweep.Args(Path("out"), suite, envs=envs[:1], seeds=[0]), [])
    assert {run.folder.parts[-3].replace("-", " ").replace(",", " ") for run in runs} >= {*methods}


def test_the_baselines_have_the_fql_papers_settings_on_ogbench():
    for script in (iql, iql_finetune, rebrac):
        cube, soccer = (
            script.task_settings(f"{name}-singletask-v0") for name in ("cube-double-play", "antsoccer-arena-navigate")
        )
        assert (cube.hidden_sizes, cube.activation, cube.layer_norm) == (4 * (512,), "gelu", True)
        assert (cube.eval_freq, cube.eval_episodes, cube.discount, soccer.discount) == (100_000, 50, 0.99, 0.995)
    assert (iql.task_settings(task(3)).beta, iql.task_settings(task(3)).expectile) == (0.3, 0.9)
    assert (rebrac.task_settings(task(3)).actor_bc_coef, rebrac.task_settings(task(3)).critic_bc_coef) == (0.1, 0)
    for env in SUITES["fql-table"].envs + SUITES["qc-table"].envs:
        assert vars(iql.task_settings(env)).items() - vars(iql_finetune.task_settings(env)).items() == {
            ("max_timesteps", 10**6)
        }
        assert len({script.task_settings(env).sparse for script in (iql_finetune, qc, rlpd)}) == 1


@pytest.mark.parametrize("name", ["cube-quadruple-play-100m-v0", "cube-quadruple-play-100m-singletask-task2-v0"])
def test_a_dataset_that_is_too_large_is_refused_by_its_name(name):
    assert "cube-quadruple-play-100m comes as many files" in refusal(td3_bc, "--env", name)
