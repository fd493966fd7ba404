"""What a run writes and prints, and what it refuses."""

import hashlib
import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
import torch

from helpers import (
    DEMO,
    OFFLINE,
    ONLINE,
    ROOT,
    STANDALONE,
    TINY,
    python,
    random_columns,
    read_checkpoint,
    read_evals,
    refusal,
    train,
    write,
)

SCRIPTS = ["td3_bc"]


@pytest.mark.only(*OFFLINE, *ONLINE)
def test_a_script_uses_no_private_name_of_pytorch(script):
    source = Path(script.__file__).read_text(encoding="utf-8")
    assert {*re.findall(r"\btorch[\w.]*\._[a-z]\w*", source)} <= {"torch._dynamo"}


@pytest.mark.only(*STANDALONE, *ONLINE)
def test_a_script_declares_what_it_imports(script):
    source = Path(script.__file__).read_text(encoding="utf-8")
    ours = tomllib.loads(source.split("# /// script")[1].split("# ///")[0].replace("\n# ", "\n"))["dependencies"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    known = sum(project["optional-dependencies"].values(), [*project["dependencies"], "gymnasium>=1.4"])
    assert {*ours} <= {*known}
    imported = {*re.findall(r"(?m)^(?:import|from) (\w+)", source)} - sys.stdlib_module_names
    assert imported <= {re.match(r"\w+", requirement)[0] for requirement in ours}


def test_the_run_folder_holds_the_record(script, d4rl):
    last = train(script, "--max-timesteps", 25)
    rows = read_evals("run")
    assert ",".join(rows[0]) == (
        "step,return_mean,return_std,normalized_score,normalized_score_std,episode_length,success_rate,seconds"
    )
    assert [row["step"] for row in rows] == ["0", "10", "20", "25"]
    for row in rows:
        expected = 100 * d4rl.get_normalized_score("hopper-medium-v2", float(row["return_mean"]))
        assert float(row["normalized_score"]) == pytest.approx(expected)
        assert row["success_rate"] == ""
    assert read_checkpoint("run/best.pt")["evals"][-1] == max(last["evals"], key=lambda row: row["return_mean"])
    config = json.loads(Path("run/config.json").read_text())
    assert config["dataset_sha256"] == hashlib.sha256(DEMO.read_bytes()).hexdigest()
    assert (config["max_timesteps"], config["versions"]["torch"]) == (25, torch.__version__)


def test_runs_started_in_the_same_second_get_their_own_folders(script, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    script.main(TINY)
    script.main(TINY)
    assert len(list(Path("runs").iterdir())) == 2


def test_a_gymnasium_id_trains_and_reports_the_raw_return(script, capsys):
    train(script, "--env", "Pendulum-v1", "--dataset", write("data.npz", random_columns(obs_dim=3, action_dim=1)))
    assert {(row["normalized_score"], row["episode_length"]) for row in read_evals("run")} == {("", "200.0")}
    assert "no reference scores" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--env hoper-medium-v2", "hoper-medium"),
        ("--env CartPole-v1", "Discrete(2)"),
        ("--env walker2d-medium-v2", "17"),
        ("--env Pendulum-v1 --dataset None", "--dataset"),
        ("--dataset missing.hdf5", "missing.hdf5"),
        (f"--dataset {ROOT}/offline_tasks/tasks.csv", "plain-offline-rl convert"),
        ("--evaluate missing.pt", "missing.pt"),
        ("--device tpu", "--device"),
        ("--device cuda:99", "--device"),
        ("--run-dir /dev/null/run", "--run-dir"),
        ("--discount 1.5", "--discount"),
        ("--tau nan", "--tau"),
        ("--actor-lr inf", "--actor_lr"),
        ("--batch-size 0", "--batch_size"),
        ("--eval-freq 0", "--eval_freq"),
        ("--hidden-sizes 8 0", "--hidden_sizes"),
        ("--seed=-1", "--seed"),
        (f"--seed {10**30}", "--seed"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(script, flags, cause):
    assert cause in refusal(script, *TINY, *flags.split())


def test_a_fork_in_another_folder_finds_the_package_and_none_of_the_old_stack(script):
    shutil.copy(script.__file__, "mine.py")
    output = python("-X", "importtime", "mine.py", *TINY)
    imported = {line.split("|")[-1].strip() for line in output.splitlines() if line.startswith("import time")}
    assert "plain_offline_rl.addons" in imported
    assert not imported & {"gym", "mujoco_py", "d4rl", "td3_bc", "iql"}
    (folder,) = Path("runs").iterdir()
    assert len(read_evals(folder)) == 3
    for expected in (str(DEMO), " rows", " parameters", "Device   cpu", str(folder), "Step 10: ", "Last ", "Best "):
        assert expected in output
    assert "%|" not in output, "a log file gets no progress bar"
