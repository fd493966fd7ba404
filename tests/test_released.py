"""What was written against a release, or stored with one, keeps working."""

import importlib
import os
import re
import shutil
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import onnxruntime
import pytest
import torch

import td3_bc
from acting import run_tiny
from helpers import (
    DATA,
    DEMO,
    ONLINE,
    SMALL,
    assert_same_run,
    python,
    read_checkpoint,
    read_evals,
    stopping_at,
    task_flags,
    train,
)
from plain_offline_rl import checkpoints
from plain_offline_rl.exporting import export
from plain_offline_rl.files import read_csv
from plain_offline_rl.forking import sync
from plain_offline_rl.reporting import report
from plain_offline_rl.reporting.runs import read_run
from plain_offline_rl.scripts import import_script
from plain_offline_rl.sweeping import sweep
from recipes import fork

SCRIPTS = ["td3_bc", "iql"]  # those of the first release
RELEASED = ["td3_bc", "iql", "fql", "gciql", "rebrac"]  # the offline scripts of df1e7af
FULL_SIZE = ["--hidden-sizes", 256, 256, "--batch-size", 256, "--seed", 3]
TRAIN_EACH = f"""
from helpers import stopping_at, task_flags, train

for name in {RELEASED}:
    script = __import__(name)
    assert not hasattr(script, "HAS_ADDONS")
    flags = {FULL_SIZE} + task_flags(script)
    train(script, *flags, folder=name + "/whole")
    with stopping_at(script, 15):
        train(script, *flags, folder=name + "/half")
"""


LATEST = [*RELEASED, "awac", "bc", "cql", "dt", "onestep", "iql_finetune", "td3", "her", "maddpg", "sarsa"]
UPGRADE_STEPS = {"cql": "--gap-weight 5 --actor-lr 3e-4 --orthogonal False --normalize False"}  # the changelog's
TRAIN_LATEST = f"""
from acting import run_tiny, stopping_before_saving
from helpers import ONLINE, stopping_at, task_flags, train

for name in {LATEST}:
    script = __import__(name)
    if name in ONLINE:
        run_tiny(script, folder=name + "/whole")
        with stopping_before_saving(script, 111):
            run_tiny(script, folder=name + "/half")
    else:
        train(script, *task_flags(script), folder=name + "/whole")
        with stopping_at(script, 15):
            train(script, *task_flags(script), folder=name + "/half")
"""


def run_in(project, code, folder):
    """With that release's own scripts, packages and test helpers."""
    path = os.pathsep.join(str(project / name) for name in (".", "algorithms", "benchmark", "tests"))
    variables = {"PYTHONPATH": path, "HOME": str(folder), "WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false"}
    python("-c", code, cwd=folder, env=os.environ | variables | {"OFFLINE_RL_EVALUATE_BESIDE": "0"})
    return folder


@pytest.fixture(scope="module")
def released_runs(release, tmp_path_factory):
    """A whole and a half-finished run of each offline script of df1e7af."""
    return run_in(release("df1e7af"), TRAIN_EACH, tmp_path_factory.mktemp("released_runs"))


def test_every_script_gives_the_weights_and_scores_of_the_latest_release_and_resumes_its_runs(release):
    run_in(release("3577c09"), TRAIN_LATEST, Path.cwd())
    for name in LATEST:
        script = importlib.import_module(name)
        expected = read_checkpoint(f"{name}/whole/last.pt")
        flags = UPGRADE_STEPS.get(name, "").split()
        for folder in (f"{name}/new", f"{name}/half"):
            if name in ONLINE:
                assert_same_run(run_tiny(script, "--resume", folder), expected)
            else:
                assert_same_run(train(script, *task_flags(script), *flags, "--resume", folder=folder), expected)
        assert read_run(Path(name, "whole")).traits == read_run(Path(name, "new")).traits


@pytest.mark.only(*RELEASED)
def test_training_gives_the_released_weights_bit_for_bit_and_resumes_a_released_run(released_runs, script):
    runs = released_runs / script.PAPER
    expected = read_checkpoint(runs / "whole/last.pt")
    flags = [*FULL_SIZE, *task_flags(script)]
    papers = ["--normalize", expected["args"]["normalize"]] if task_flags(script) else []  # its test task has no paper
    assert_same_run(train(script, *flags, *papers, folder="new"), expected)
    shutil.copytree(runs / "half", "run")
    resumed = train(script, *flags, "--resume")
    assert [part["step"] for part in resumed["parts"]] == [0, 10]
    assert_same_run(resumed, expected)
    assert list(read_evals("new")[0]) == list(read_evals(runs / "whole")[0])


def test_a_half_finished_run_of_the_first_release_resumes_to_the_same_weights(release, released_runs, script):
    first = import_script(release("898d68c") / f"{script.PAPER}.py")
    with stopping_at(first, 15):
        train(first, *FULL_SIZE)
    resumed = train(script, *FULL_SIZE, "--resume")
    assert [part["step"] for part in resumed["parts"]] == [0, 10]
    assert_same_run(resumed, read_checkpoint(released_runs / script.PAPER / "whole/last.pt"))


def test_a_stored_checkpoint_of_format_1_acts_and_resumes(script):
    path = DATA / f"checkpoints/format1/{script.PAPER}.pt"
    expected = np.load(path.with_suffix(".npz"))
    np.testing.assert_allclose(script.load_policy(path)(expected["observations"]), expected["actions"], atol=1e-6)
    Path("run").mkdir()
    shutil.copy(path, "run/last.pt")
    resumed = train(script, "--resume")
    assert resumed["evals"][:2] == read_checkpoint(path)["evals"]
    torch.testing.assert_close(resumed["agent"], train(script, folder="whole")["agent"])


def test_a_stored_run_folder_of_format_1_resumes_and_is_reported(script, capsys):
    shutil.copytree(DATA / f"run_folders/format1/{script.PAPER}", "run")
    stored = read_evals("run")
    report.report(Path("run"))
    resumed = train(script, "--resume")
    assert read_evals("run")[:2] == stored
    torch.testing.assert_close(resumed["agent"], train(script, folder="whole")["agent"])
    capsys.readouterr()
    report.report(Path("run"))
    assert f"{resumed['evals'][-1]['normalized_score']:.1f}" in capsys.readouterr().out


def test_what_a_folder_of_the_first_release_lacks_is_filled_in_as_it_is_read(script):
    folder = DATA / f"run_folders/format1/{script.PAPER}"
    run = read_run(folder)
    assert run.paper == script.PAPER
    assert run.changes.keys() == {"batch_size", "eval_episodes", "eval_freq", "hidden_sizes", "max_timesteps"}
    start = {"step": 0, "precision": "fp32", "max_timesteps": 20, "source": None}
    assert checkpoints.read_checkpoint(folder / "last.pt")["parts"] == [start]


def test_a_released_run_that_was_killed_before_its_first_checkpoint_starts_afresh():
    Path("run").mkdir()
    shutil.copy(DATA / "run_folders/format1/td3_bc/config.json", "run")
    assert train(td3_bc, "--resume")["evals"][-1]["step"] == 20


@pytest.fixture(params=["df1e7af", "3577c09"])
def old(release, request):
    return release(request.param)


@pytest.fixture
def old_recipes(old):
    """The patches of each example fork in the manual of a release."""
    page = (old / "docs/forking.md").read_text(encoding="utf-8")
    sections = [text for text in re.split(r"\n##+ ", page) if "```diff" in text]
    return {text.splitlines()[0]: re.findall(r"```diff\n(.*?)```", text, re.DOTALL) for text in sections}


def test_each_example_fork_of_the_release_merges_into_the_same_edit_of_todays_script(old, old_recipes):
    assert len(old_recipes) == 7
    for patches in old_recipes.values():
        expected = Path(fork(patches).__file__).read_bytes()
        fork(patches, old / "td3_bc.py")
        sync.main(["mine.py"])
        assert Path("mine.py").read_bytes() == expected


def test_a_fork_of_the_release_is_swept_reported_and_exported_and_trains_the_same_once_merged(old, old_recipes):
    unmerged = fork(old_recipes["Prioritised sampling"], old / "td3_bc.py")
    runs = ["--scripts", "mine.py", "--envs", "hopper-medium-v2", "--datasets", str(DEMO), "--seeds", "0"]
    sweep.main(["--out", "out", *runs, "--", *SMALL, "--max-timesteps=20", "--eval-freq=10"])
    (path,) = Path("out").rglob("last.pt")
    swept = read_checkpoint(path)

    report.main(["out"])
    (row,) = read_csv(Path("out/table.csv"))
    assert (row["method"], float(row["mean"])) == ("mine", swept["evals"][-1]["normalized_score"])

    export.main([str(path), "--script", "mine.py", "--out", "policy.onnx"])
    obs = np.random.default_rng(0).normal(size=(5, 11)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(["actions"], {"observations": obs})
    np.testing.assert_allclose(actions, unmerged.load_policy(path)(obs), rtol=0, atol=1e-5)

    sync.main(["mine.py"])
    sweep.main(["--out", "merged", *runs, "--", *SMALL, "--max-timesteps=20", "--eval-freq=10"])
    (path,) = Path("merged").rglob("last.pt")
    assert_same_run(read_checkpoint(path), swept)
    report.main(["merged"])
    assert read_csv(Path("merged/table.csv")) == [row | {"minutes": ANY}]
    export.main([str(path), "--script", "mine.py", "--out", "merged.onnx"])
    np.testing.assert_array_equal(
        onnxruntime.InferenceSession("merged.onnx").run(None, {"observations": obs}), [actions]
    )
