"""benchmark/report.py, against values worked out by hand."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import iql
import td3_bc
from helpers import files_limited_to, refusal, stopping_at, train
from plain_offline_rl.files import read_csv
from plain_offline_rl.reporting import report as command
from plain_offline_rl.reporting.estimates import improvement, interval, iqm
from plain_offline_rl.reporting.figures import style
from plain_offline_rl.reporting.latex import latex_text
from plain_offline_rl.reporting.markup import csv_text, markdown_text
from plain_offline_rl.reporting.published import PUBLISHED
from plain_offline_rl.reporting.report import report
from plain_offline_rl.reporting.runs import OFFICIAL_SHA256
from plain_offline_rl.scripts import our_script


def fake_run(scores, script=td3_bc, env="hopper-medium-v2", seed=0, last_step=10**6, **config):
    folder = Path("out", str(len(list(Path().glob("out/*")))))
    folder.mkdir(parents=True)
    settings = asdict(script.parse_args([f"--env={env}", f"--seed={seed}"]))
    settings |= {"script": script.__name__, "dataset_sha256": OFFICIAL_SHA256.get(env) or "unknown"}
    (folder / "config.json").write_text(json.dumps(settings | config))
    steps = np.linspace(0, last_step, len(scores)).astype(int)
    rows = [f"{step},{score},{'' if env[0].isupper() else score}" for step, score in zip(steps, scores, strict=True)]
    (folder / "evals.csv").write_text("\n".join(["step,return_mean,normalized_score", *rows]))
    return folder


def table():
    report(Path("out"))
    return {(row["dataset"], row["method"]): row for row in read_csv(Path("out/table.csv"))}


def test_each_script_is_scored_by_its_papers_protocol_and_never_by_its_best():
    for seed in range(5):
        for script in (td3_bc, iql):
            fake_run([999] * 191 + [seed + n for n in range(10)], script, seed=seed)
    ours = table()
    first, second = ours["hopper-medium-v2", "td3_bc"], ours["hopper-medium-v2", "iql"]
    assert (first["mean"], first["published_mean"], first["marks"]) == ("6.5", "59.3", "")
    assert (second["mean"], second["published_mean"], second["protocol"]) == ("11.0", "66.3", "last evaluation")
    assert float(first["std"]) == pytest.approx(2.5**0.5)
    assert (
        "| hopper-medium-v2 | 11.0 ± 1.6 (n=5) | 66.3 | 6.5 ± 1.6 (n=5) | 59.3 ± 4.2 |"
        in Path("out/table.md").read_text()
    )
    assert Path("out/curves.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/curves.pdf").read_bytes().startswith(b"%PDF")


def test_a_short_run_is_scored_by_its_last_evaluation_beside_its_exact_id():
    fake_run([50] * 98 + [3], env="hopper-medium-v0")
    fake_run([1, 4], env="walker2d-full-replay-v2")
    fake_run([1, 1000], env="Pendulum-v1")
    rows = table()
    assert [(row["mean"], row["published_mean"]) for row in rows.values()] == [
        ("1000.0", ""),
        ("3.0", "99.5"),
        ("4.0", ""),
    ]
    assert "| Total | 7.0 | n/a |" in Path("out/table.md").read_text()
    assert "raw return" in rows["Pendulum-v1", "td3_bc"]["marks"]


@pytest.mark.parametrize(
    ("change", "mark"),
    [
        ({"last_step": 5000}, "unfinished"),
        ({}, "missing seeds"),
        ({"alpha": 1.0}, "changed settings"),
        ({"precision": "bf16"}, "changed settings"),
        ({"max_timesteps": 100, "last_step": 100}, "fewer updates"),
        ({"dataset_sha256": "other"}, "not official"),
        ({"env": "kitchen-mixed-v0"}, "unverified"),
    ],
)
def test_what_cannot_be_compared_is_marked(change, mark):
    fake_run([0, 1], **change)
    (row,) = table().values()
    assert set(row["marks"].split("; ")) == {mark, "missing seeds"}
    assert f", {mark}: " in Path("out/table.md").read_text()


def test_only_finished_runs_with_the_same_settings_and_file_are_averaged():
    fake_run([0, 10])
    fake_run([0, 20], seed=1, compile=True, device="cuda")
    fake_run([0, 20], seed=1)
    fake_run([0, 99], seed=2, last_step=10)
    fake_run([0, 30], seed=3, alpha=1.0)
    fake_run([0, 40], seed=4, dataset="mine.npz", dataset_sha256="a")
    fake_run([0, 50], seed=5, dataset="mine.npz", dataset_sha256="b")
    assert {key: row["mean"] for key, row in table().items()} == {
        ("hopper-medium-v2", "td3_bc"): "15.0",
        ("hopper-medium-v2", "td3_bc alpha=1"): "30.0",
        ("hopper-medium-v2 (mine.npz) a", "td3_bc"): "40.0",
        ("hopper-medium-v2 (mine.npz) b", "td3_bc"): "50.0",
    }


@pytest.mark.parametrize(("parent", "flag", "score"), [(td3_bc, "alpha", "4.5"), (iql, "beta", "9.0")])
def test_a_fork_of_the_first_release_that_renames_a_flag_keeps_its_parents_protocol(parent, flag, score):
    config = fake_run([0] * 191 + [*range(10)], parent) / "config.json"
    config.write_text(config.read_text().replace(f'"{flag}"', '"renamed"').replace(f'"{parent.__name__}"', '"mine"'))
    assert table()["hopper-medium-v2", "mine"]["mean"] == score


@pytest.mark.parametrize(
    ("paper", "env", "score", "published"),
    [
        ("rebrac", "hopper-medium-v2", "10.0", "102.0"),
        ("fql", "antmaze-large-navigate-singletask-task1-v0", "9.0", "80"),
        ("fql", "hopper-medium-v2", "10.0", ""),
        ("gciql", "pointmaze-medium-navigate-v0", "9.0", "53"),
    ],
)
def test_a_baseline_is_scored_by_its_papers_protocol(paper, env, score, published):
    fake_run(range(11), our_script(paper), env, provenance={"paper": paper, "changes": {}, "parts": []})
    (row,) = table().values()
    assert row["mean"] == score
    assert PUBLISHED.get((paper, env), {}).get("mean", "") == published


def test_a_flag_that_is_one_familys_default_does_not_split_a_sweep():
    for env in ("hopper-medium-v2", "antmaze-umaze-v0"):
        fake_run([0, 1], iql, env, beta=10.0)
    assert {method for _, method in table()} == {"iql"}


def test_a_recorded_parent_decides_the_protocol_whatever_the_flags():
    fake_run([0] * 191 + [*range(10)], iql, provenance={"paper": "td3_bc", "changes": {}, "parts": []})
    assert [row["mean"] for row in table().values()] == ["4.5"]


@pytest.mark.only("iql")
def test_a_lone_copys_run_shares_a_cell_with_one_that_had_the_package(script, monkeypatch):
    runs = [train(script, folder="out/installed")]
    monkeypatch.setattr(script, "HAS_ADDONS", False)
    runs.append(train(script, "--seed", 1, folder="out/alone"))
    assert not Path("out/alone/config.json").exists()
    (row,) = table().values()
    assert (row["dataset"], row["method"], row["seeds"]) == ("hopper-medium-v2 (hopper.hdf5)", "iql", "2")
    assert float(row["mean"]) == pytest.approx(np.mean([run["evals"][-1]["normalized_score"] for run in runs]))


def test_a_run_that_never_started_is_listed():
    fake_run([0, 1])
    Path("out/x/seed-3").mkdir(parents=True)
    Path("out/x/seed-3/log.txt").touch()
    table()
    assert "No evaluation yet: x/seed-3" in Path("out/table.md").read_text()


def test_a_copy_of_a_dataset_is_the_same_row():
    fake_run([0, 10], dataset="b.npz", dataset_sha256="same")
    fake_run([0, 20], seed=1, env="d4rl/hopper-medium-v2", dataset="a.npz", dataset_sha256="same")
    assert {key[0]: row["mean"] for key, row in table().items()} == {"hopper-medium-v2 (a.npz)": "15.0"}
    assert "| Total | 15.0 |" in Path("out/table.md").read_text()


def test_linked_folders_are_read_once_and_a_dead_link_is_named(capsys):
    fake_run([0, 10])
    fake_run([0, 20], seed=1).rename("elsewhere")
    for name, target in [("1", "../elsewhere"), ("again", "0"), ("loop", "."), ("dead", "nowhere")]:
        Path("out", name).symlink_to(target)
    (row,) = table().values()
    assert (row["mean"], row["marks"]) == ("15.0", "missing seeds")
    assert "dead: the link leads nowhere" in capsys.readouterr().err


HEADER = "step,return_mean,normalized_score,seconds\n"
WHOLE = HEADER + "0,100,0.5,1\n1000000,2000,30.5,2\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + WHOLE.replace("\n", "\r\n"),
        WHOLE.replace("1000000", "1.00E+06") + ",,,\n\n",
        HEADER + '"1000000","2000","30.5","2"\n0,100,0.5,1',
    ],
)
def test_evaluations_saved_again_by_a_spreadsheet_are_read(text):
    (fake_run([0, 1]) / "evals.csv").write_bytes(text.encode())
    assert [row["mean"] for row in table().values()] == ["30.5"]


@pytest.mark.parametrize(
    "contents",
    [
        WHOLE.replace("0.5,1", ",1").encode(),
        WHOLE.replace("30.5", "").encode(),
        WHOLE.replace("30.5", "").replace("0.5", "").encode(),
        WHOLE.replace("30.5", "nan").encode(),
        WHOLE.replace("30.5", "30,5").encode(),
        WHOLE[:-6].encode(),
        WHOLE.replace(",", ";").replace(".", ",").encode(),
        WHOLE.encode("utf-16"),
        b"",
    ],
)
def test_evaluations_that_cannot_be_read_right_are_skipped_by_name(contents, capsys):
    fake_run([0, 10])
    (fake_run([0, 1], seed=1) / "evals.csv").write_bytes(contents)
    Path("out/evals.csv").write_text("a stray file")
    assert [(row["mean"], row["seeds"]) for row in table().values()] == [("10.0", "1")]
    for text in (capsys.readouterr().err, Path("out/table.md").read_text()):
        assert "Skipped 1/evals.csv" in text
        assert "Skipped evals.csv" in text


@pytest.mark.parametrize(
    ("seeds", "text"), [(2, "needs three seeds"), (4, "7.0 to 7.0 (rough: 4 seeds)"), (5, "7.0 to 7.0")]
)
def test_an_interval_needs_three_seeds_and_is_marked_below_five(seeds, text):
    for seed in range(seeds):
        fake_run([0, 7], seed=seed)
    table()
    assert f"| IQM of td3_bc | 7.0 | {text} | 1 |" in Path("out/table.md").read_text()


def test_a_failed_write_leaves_the_last_good_files():
    fake_run([0, 1])
    table()
    before = {path: path.read_bytes() for path in Path("out").glob("*.*")}
    fake_run([0, 2], seed=1)
    with files_limited_to(50), pytest.raises(SystemExit, match="^error: cannot write"):
        table()
    assert {path: path.read_bytes() for path in Path("out").glob("*.*")} == before


def test_the_papers_table_has_the_best_score_of_each_row_in_bold():
    for seed in (0, 1):
        for env, first, second in [("hopper-medium-v2", 10, 30), ("walker2d-medium-v2", 50, 20)]:
            fake_run([0, first + seed], iql, env, seed)
            fake_run([0, second + seed], td3_bc, env, seed)
    fake_run([0, 99], iql, seed=2, last_step=10)
    table()
    text = Path("out/table_booktabs.tex").read_text()
    assert re.findall(r"mathbf{(.*?)}", text) == ["30.5", "50.5", "61.0"]
    assert "over 2 seeds" in text
    assert text.count(r"\textsuperscript{a}") == 2, "the unfinished run's cell, and the caption"


def test_no_two_lines_differ_by_colour_alone():
    assert len({(look["linestyle"], look["marker"]) for look in map(style, range(20))}) == 20


def test_users_text_stays_text():
    fake_run([0, 1], iql, **{"dataset": r"$\x$.npz", "dataset_sha256": "other"})
    assert table()
    assert latex_text("my_iql (v2)&co 5% --x") == r"my\_iql (v2)\&co 5\% -{}-x"
    assert markdown_text("_a_ td3_bc|<b>*") == r"\_a\_ td3_bc\|\<b\>\*"
    assert csv_text("=1+1") == "'=1+1"


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert iqm([np.array([100, 1, 2, 3]), np.array([-50, 4, 6, 9])]) == (2 + 3 + 4 + 6) / 4
    assert iqm([np.array([0, 1, 2, 6, 100])]) == 3


def test_improvement_counts_pairs_within_each_dataset_and_ties_as_half():
    first, second = [np.array([1, 3]), np.array([100])], [np.array([1, 2, 5]), np.array([101, 102])]
    assert improvement(first, second) == pytest.approx((2.5 / 6 + 0) / 2)
    assert improvement(second, first) == pytest.approx(1 - 2.5 / 12)


def test_the_bootstrap_draws_within_datasets():
    assert interval(iqm, [np.zeros(4), np.full(4, 10.0)]) == (5, 5)
    coins = [np.repeat([0.0, 1.0], 50)]  # their mean is binomial, with 2.5% below 0.40 and above 0.60
    assert interval(lambda scores: scores[0].mean(), coins) == pytest.approx((0.40, 0.60), abs=0.011)


def test_every_method_is_compared_with_one_baseline():
    for beta in (3, 1, 10):
        fake_run([0, beta], iql, beta=beta)
    table()
    pairs = re.findall(r"P\((.*) improves on (.*)\) \| ([\d.]+)", Path("out/table.md").read_text())
    assert pairs == [("iql beta=1", "iql", "0.00"), ("iql beta=10", "iql", "1.00")]


def test_seeds_that_each_start_from_their_own_checkpoint_are_one_method():
    for seed in range(3):
        fake_run([0, seed], seed=seed, init_from=f"runs/{'abc'[seed]}/last.pt")
        for parent in ("long", "short"):
            fake_run([0, seed], iql, seed=seed, init_from=f"{parent}/seed-{seed}/last.pt")
    methods = {method: row["seeds"] for (_, method), row in table().items()}
    assert methods == {"td3_bc": "3"} | {f"iql init_from={name}/seed-N/last.pt": "3" for name in ("long", "short")}


def test_a_run_counts_without_its_evals_csv_and_while_it_is_made_longer(capsys):
    score = train(td3_bc, folder="out/run")["evals"][-1]["normalized_score"]
    Path("out/run/evals.csv").unlink()
    assert [float(row["mean"]) for row in table().values()] == [score]
    with stopping_at(td3_bc, 35):
        train(td3_bc, "--resume", "--max-timesteps", 50, folder="out/run")
    assert [float(row["mean"]) for row in table().values()] == [score]
    longer = train(td3_bc, "--resume", "--max-timesteps", 50, folder="out/run")["evals"][-1]["normalized_score"]
    fake_run([0, 1]).joinpath("config.json").write_text("")
    assert [float(row["mean"]) for row in table().values()] == [longer]
    assert "config.json" in capsys.readouterr().err


def test_an_author_joins_folders_and_names_orders_and_compares_the_columns():
    fake_run([0, 70], iql, beta=10.0)
    fake_run([0, 50])
    Path("out").rename("first")
    fake_run([0, 80], iql, beta=10.0, seed=1)
    fake_run([0, 60], iql)
    labels = ["--labels", "iql beta=10", "Ours_2", "td3_bc", "TD3+BC"]
    flags = ["first", "out", "out/0", "--out", "paper", *labels, "--order", "td3_bc", "Ours_2", "--baseline", "iql"]
    command.main([*flags, "--published", "td3_bc", "cql"])
    rows = read_csv(Path("paper/table.csv"))
    assert [(row["method"], row["mean"]) for row in rows] == [("TD3+BC", "50.0"), ("Ours_2", "75.0"), ("iql", "60.0")]
    assert "P(TD3+BC improves on iql)" in Path("paper/table.md").read_text()
    tex = Path("paper/table_booktabs.tex").read_text()
    (line,) = (line for line in tex.splitlines() if "hopper-medium-v2" in line)
    assert re.findall(r"\d+\.\d", line) == ["50.0", "59.3", "4.2", "75.0", "7.1", "60.0", "58.5"]
    assert r"TD3+BC has its paper's settings. Ours\_2 has beta=10." in tex
    assert "Table 1 of the IQL paper" in tex


@pytest.mark.parametrize(("label", "heading"), [("IQL", "IQL"), ("Ours", "iql")])
def test_published_figures_are_headed_by_their_papers_method_and_never_by_a_variant(label, heading):
    fake_run([0, 60], iql)
    fake_run([0, 70], iql, beta=10.0)
    command.main(["out", "--labels", "iql", label, "iql beta=10", "Mine", "--published", "iql"])
    header = re.search("^Dataset.*", Path("out/table_booktabs.tex").read_text(), re.MULTILINE)[0]
    assert re.findall(r"(\w+)\\\\published", header) == [heading]


@pytest.mark.parametrize("flags", ["--labels a b", "--order a", "--baseline a", "--published a", "--losses a", "a"])
def test_a_name_that_the_report_does_not_have_is_refused(flags):
    fake_run([0, 1])
    assert re.search(r"\ba\b", refusal(command, "out", *flags.split()))


def test_any_logged_loss_is_plotted(monkeypatch):
    train(td3_bc, "--log-freq", 1, folder="out/run")
    drawn = []
    monkeypatch.setattr(command, "render", lambda figure, _: drawn.append(figure) or b"picture")
    command.main(["out", "--losses", "actor_loss"])
    (line,) = drawn[-1].axes[0].lines
    logged = [float(row["actor_loss"]) for row in read_csv(Path("out/run/losses.csv"))[1:]]
    assert line.get_xydata().tolist() == [[step, loss] for step, loss in enumerate(logged, 2)]
    assert Path("out/loss-actor_loss.pdf").exists()
