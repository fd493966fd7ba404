"""Real small sweeps of a fork: grids, edits, and folders of the first release."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import iql
from helpers import DEMO, ROOT, SMALL, python, random_columns, read_checkpoint, refusal, stopping_at, train
from plain_offline_rl.files import read_csv
from plain_offline_rl.reporting import report
from plain_offline_rl.scripts import import_script
from plain_offline_rl.sweeping import sweep
from plain_offline_rl.sweeping.plan import grid_points

ON_DEMO = ["--out", "out", "--envs", "hopper-medium-v2", "--datasets", str(DEMO)]
MINE = ["--scripts", "mine.py", *ON_DEMO]
SHORT = ["--", *SMALL, "--max-timesteps=10"]


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Starting Python takes far longer than such a run. test_sweep.py starts real processes."""

    def run_locally(jobs, slots):
        for job in jobs:
            import_script(Path(job.command[1])).main(job.command[2:])
        return []

    monkeypatch.setattr(sweep, "run_locally", run_locally)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python tells two versions apart by their second and size
    shutil.copy(ROOT / "iql.py", "mine.py")


def edit(old, new):
    Path("mine.py").write_text(Path("mine.py").read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def table():
    report.report(Path("out"))
    return {row["method"]: row for row in read_csv(Path("out/table.csv"))}


def variants():
    return sorted(path.name.split("batch_size")[0] for path in Path("out").glob("mine*"))


def test_a_grid_on_a_renamed_fork_is_named_in_words_and_plotted(capsys):
    edit("expectile", "level")
    sweep.main([*MINE, "--seeds", "0", "--grid", "beta=10,3", "--grid", "hidden-sizes=[8,8],[4]", *SHORT])
    (folder,) = Path("out").glob("mine-batch_size=16,beta=10,eval_episodes=2,hidden_sizes=8x8,max_timesteps=10/*/*")
    config = json.loads((folder / "config.json").read_text())
    (part,) = config["provenance"]["parts"]
    assert (folder / part["source"]).read_bytes() == Path("mine.py").read_bytes()
    assert shlex.split(part["command"]) == sys.orig_argv
    assert (config["provenance"]["paper"], config["provenance"]["changes"]["beta"]) == ("iql", 10)
    assert "tau" not in config["provenance"]["changes"]

    rows = table()
    assert [*rows] == [f"mine beta={beta} hidden_sizes={sizes}" for beta in (3, 10) for sizes in ("4", "8x8")]
    score = read_checkpoint(folder / "last.pt")["evals"][-1]["normalized_score"]
    assert float(rows["mine beta=10 hidden_sizes=8x8"]["mean"]) == score
    assert {path.name for path in Path("out").glob("grid-*.pdf")} == {"grid-beta.pdf", "grid-hidden_sizes.pdf"}
    sweep.main([*MINE, "--seeds", "0", *SHORT, "--hidden-sizes", "4"])
    assert "1 runs in out, of which 1 are finished" in capsys.readouterr().out, "beta=3 is the default"


def test_a_grid_may_vary_a_flag_that_changes_no_result():
    sweep.main([*MINE, "--seeds", "0", "--grid", "log_freq=2,5", *SHORT])
    assert [*table()] == ["mine log_freq=2", "mine log_freq=5"]


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ("bta=1", "no such flag"),
        ("beta=1,ten", "--beta=ten"),
        ("expectile=0.5,7", "--expectile"),
        ("beta", "beta=1,10"),
        ("beta=1,", "beta=1,10"),
        ("beta=1,1.0", "share"),
        ("seed=0", "--seeds"),
    ],
)
def test_a_wrong_grid_is_refused_before_anything_starts(grid, cause):
    assert cause in refusal(sweep, *MINE, "--grid", grid)


def test_an_edit_stops_the_sweep_until_the_runs_are_kept_or_a_variant_is_begun():
    sweep.main([*MINE, "--seeds", "0", *SHORT])
    edit("# V: expectile regression", "# Only a comment")
    sweep.main([*MINE, "--seeds", "0", *SHORT])
    edit("clamp(max=100)", "clamp(max=2)")
    assert "--on-edit keep" in refusal(sweep, *MINE, "--seeds", "1", *SHORT)
    sweep.main([*MINE, "--seeds", "0", "1", "--on-edit", "keep", *SHORT])
    assert "mixed versions" in table()["mine"]["marks"]

    edit("clamp(max=2)", "clamp(max=1)")
    sweep.main([*MINE, "--seeds", "0", "--on-edit", "new", *SHORT])
    sweep.main([*MINE, "--seeds", "0", "1", *SHORT])
    assert variants() == ["mine-", "mine-v2-"]
    rows = table()
    assert [(row["seeds"], "mixed" in row["marks"]) for row in rows.values()] == [("2", True), ("2", False)]
    assert [*rows] == ["mine", "mine v2"]


def test_a_finished_runs_evaluations_are_rebuilt_and_results_without_a_checkpoint_stay():
    sweep.main([*MINE, "--seeds", "0", *SHORT])
    (evals,) = Path("out").rglob("evals.csv")
    before = evals.read_bytes()
    evals.unlink()
    sweep.main([*MINE, "--seeds", "0", *SHORT])
    without_a_score = before.replace(read_csv(evals)[0]["normalized_score"].encode(), b"")
    for damaged in (before[:-3], before.replace(b",", b";"), without_a_score):
        evals.write_bytes(damaged)
        sweep.main([*MINE, "--seeds", "0", *SHORT])
        assert evals.read_bytes() == before
    evals.with_name("last.pt").unlink()
    with pytest.raises(SystemExit, match="1 of 1 runs failed"):
        sweep.main([*MINE, "--seeds", "0", *SHORT])
    assert evals.read_bytes() == before


def test_a_linked_dataset_keeps_its_name_and_suffix():
    with open("blob", "wb") as file:
        np.savez(file, **random_columns())
    Path("linked.npz").symlink_to("blob")
    sweep.main([*MINE, "--datasets", "linked.npz", "--seeds", "0", *SHORT])
    assert table()["mine"]["dataset"] == "hopper-medium-v2 (linked.npz)"


def test_a_sweep_of_the_first_release_is_found_resumed_and_reported(release, capsys):
    first = release("898d68c")
    shutil.copy(first / "iql.py", "mine.py")
    flags = [*MINE, "--seeds", "0", "1", "2", *SHORT, "--beta=10"]
    commands = map(shlex.split, python(first / "benchmark/sweep.py", "--dry-run", *flags).splitlines())
    finished, half_done, waiting = (command[2:] for command in commands)
    old = import_script(Path("mine.py"))
    old.main(finished)
    with stopping_at(old, 5):
        old.main(half_done)
    Path(waiting[-2].removeprefix("--run-dir=")).mkdir()

    edit("clamp(max=100)", "clamp(max=99)")
    sweep.main(flags)
    assert "3 runs in out, of which 1 are finished" in capsys.readouterr().out
    (variant,) = Path("out").glob("mine*")
    assert len(variant.name) == len("mine-547ae5")
    assert table()["mine"]["seeds"] == "3"


def test_columns_from_different_code_are_named_and_a_new_variant_can_still_be_begun():
    flags = [*MINE, "--seeds", "0", "--grid"]
    sweep.main([*flags, "beta=1", *SHORT])
    edit("clamp(max=100)", "clamp(max=2)")
    sweep.main([*flags, "beta=1,10", "--on-edit", "keep", *SHORT])
    table()
    for name in ("table.md", "table_booktabs.tex"):
        assert "The runs of mine were made with different versions" in Path("out", name).read_text()
    sweep.main([*flags, "beta=1", "--on-edit", "new", *SHORT])
    assert [*table()] == ["mine beta=1", "mine beta=10", "mine v2 beta=1"]


def test_a_run_is_not_taken_for_one_with_an_edited_default():
    sweep.main([*MINE, "--seeds", "0", *SHORT])
    edit("beta: NonNegative = 3.0", "beta: NonNegative = 1.0")
    sweep.main([*MINE, "--seeds", "0", "--on-edit", "keep", *SHORT])
    assert [*table()] == ["mine", "mine beta=1"]


def test_a_grid_on_one_task_leaves_the_baseline_whole_and_its_file_is_named():
    two_tasks = ["--envs", "hopper-medium-v2", "hopper-expert-v1", "--datasets", str(DEMO), str(DEMO)]
    sweep.main([*MINE, *two_tasks, "--seeds", "0", *SHORT])
    sweep.main([*MINE, "--seeds", "0", "--grid", "beta=1", *SHORT])
    assert [*table()] == ["mine", "mine beta=1"]
    assert Path("out/grid-beta.pdf").exists()
    paper = Path("out/table_booktabs.tex").read_text()
    assert r"hopper-expert-v1\\(hopper.hdf5)" in paper
    assert r"batch\_size=16" in paper


def test_an_extended_run_with_a_schedule_is_not_averaged_with_whole_ones():
    train(iql, folder="out/whole")
    train(iql, "--seed", 1, "--max-timesteps", 10, folder="out/extended")
    train(iql, "--seed", 1, "--resume", folder="out/extended")
    assert [*table()] == ["iql", "iql extended_from=10"]


@pytest.mark.parametrize("values", ["(64,32),(8,4)", "[64, 32], (8, 4)"])
def test_a_grid_takes_tuples_in_either_brackets(values):
    assert [re.findall(r"\d+", point["a"]) for point in grid_points([f"a={values}"])] == [["64", "32"], ["8", "4"]]


def test_an_edit_to_a_file_that_a_fork_imports_stops_the_sweep():
    Path("nets").mkdir()
    Path("nets/sizes.py").write_text("WIDTH = 1")
    Path("my_losses.py").write_text("from nets import sizes")
    Path("mine.py").write_text(Path(iql.__file__).read_text().replace("import copy\n", "import copy, my_losses\n"))
    flags = f"--out out --scripts mine.py --envs hopper-medium-v2 --datasets {DEMO} --seeds 0 --".split()
    flags += [*SMALL, "--max-timesteps", "2"]
    sweep.main(flags)
    Path("nets/sizes.py").write_text('"""A docstring."""\nWIDTH = 1  # a comment')
    sweep.main(flags)
    Path("nets/sizes.py").write_text("WIDTH = 2")
    assert "--on-edit" in refusal(sweep, *flags)
