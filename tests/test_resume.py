"""Runs survive kills, full disks and divergence, and stored checkpoints keep working."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import iql
import td3_bc
from helpers import (
    DEMO,
    OFFLINE,
    TINY,
    assert_same_run,
    files_limited_to,
    random_columns,
    read_checkpoint,
    read_evals,
    refusal,
    scores,
    stopping_at,
    train,
    write,
)
from plain_offline_rl.files import read_csv

SCRIPTS = ["td3_bc"]
RESUME = [*TINY, "--run-dir", "run", "--resume"]


@pytest.mark.only(*OFFLINE)
def test_a_resumed_run_ends_bit_for_bit_as_a_whole_one(script):
    flags = ["--max-timesteps", 200, "--eval-freq", 33, "--resume", *(["--dropout", 0.1] if script is iql else [])]
    whole = train(script, *flags, folder="whole")
    for step in (1, 100, 200):
        with stopping_at(script, step):
            train(script, *flags)
    shutil.copy(DEMO, "moved.h5")
    assert_same_run(train(script, *flags, "--dataset", "moved.h5", "--log-freq", 7, "--wandb-project", "new"), whole)
    assert_same_run(read_checkpoint("run/best.pt"), read_checkpoint("whole/best.pt"))
    seconds = [float(row["seconds"]) for row in read_evals("run")]
    assert len(seconds) == 8
    assert seconds == sorted(seconds)


def test_the_losses_of_a_resumed_run_are_those_of_a_whole_one(script):
    flags = ["--log-freq", 3, "--resume"]
    train(script, *flags, folder="whole")
    with stopping_at(script, 17):
        train(script, *flags)
    with open("run/losses.csv", "a") as file:
        file.write("1")  # a row that a kill cut short
    train(script, *flags)
    assert Path("run/losses.csv").read_text() == Path("whole/losses.csv").read_text()
    rows = read_csv(Path("run/losses.csv"))
    assert [int(row["step"]) for row in rows] == [3, 6, 9, 10, 12, 15, 18, 20]
    assert all(float(row["critic_loss"]) > 0 < float(row["bc_loss"]) for row in rows)


def test_a_loss_that_comes_late_gets_a_column(script):
    train(script, "--log-freq", 1)
    assert [bool(row["actor_loss"]) for row in read_csv(Path("run/losses.csv"))] == [False] + 19 * [True]


KILLED_WHILE_WRITING = """
import os, signal, sys, runpy
script, victim = sys.argv.pop(1), sys.argv.pop(1)
fsync = os.fsync
def half_written(file):
    files = os.listdir("run")
    if "last.pt" in files and any(name.startswith(victim + ".") for name in files):
        file.truncate(file.seek(0, os.SEEK_END) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(file)
os.fsync = half_written
runpy.run_path(script, run_name="__main__")
"""


@pytest.mark.parametrize("victim", ["evals.csv", "best.pt", "last.pt"])
def test_a_kill_in_the_middle_of_a_write_loses_nothing(script, victim):
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, script.__file__, victim, *RESUME]
    assert subprocess.run(command, timeout=300).returncode == -signal.SIGKILL
    assert_same_run(train(script, "--resume"), train(script, folder="whole"))
    assert_same_run(read_checkpoint("run/best.pt"), read_checkpoint("whole/best.pt"))
    assert len(read_evals("run")) == 3
    assert sorted(os.listdir("run")) == sorted(os.listdir("whole"))


def test_a_longer_run_of_td3_bc_equals_one_long_run():
    train(td3_bc)
    assert_same_run(train(td3_bc, "--max-timesteps", 50, "--resume"), train(td3_bc, "--max-timesteps", 50, folder="a"))


def test_a_longer_run_of_iql_follows_the_longer_schedule_unless_that_leaves_no_rate(capsys):
    train(iql)
    assert "2.0% of the learning rate" in refusal(iql, *RESUME, "--max-timesteps", 22)
    with stopping_at(iql, 31):
        train(iql, "--max-timesteps", 60, "--resume")
    assert "any schedule follows the new length" in capsys.readouterr().out
    rate = read_checkpoint("run/last.pt")["optimizers"]["actor_optimizer"]["param_groups"][0]["lr"]
    assert rate == pytest.approx(3e-4 * (1 + np.cos(np.pi * 29 / 60)) / 2)


@pytest.mark.filterwarnings("ignore:.*no bf16")
def test_each_precision_of_a_run_is_recorded(script):
    with stopping_at(script, 15):
        train(script, "--precision", "bf16")
    train(script, "--resume")
    parts = json.loads(Path("run/config.json").read_text())["provenance"]["parts"]
    assert [(part["step"], part["precision"]) for part in parts] == [(0, "bf16"), (10, "fp32")]


def test_a_run_starts_from_anothers_weights_and_scaling_but_keeps_its_own_rates(script):
    source = train(script, "--normalize", True, folder="source")
    other = write("other.npz", random_columns())
    flags = ["--init-from", "source/last.pt", "--dataset", other, "--critic-lr", 0.01]
    whole = train(script, *flags, folder="whole")
    assert scores(whole)[0] == scores(source)[-1] | {"step": 0}
    assert whole["optimizers"]["critic_optimizer"]["param_groups"][0]["lr"] == 0.01
    assert f"--activation {script.Args.activation}" in refusal(script, *TINY, *flags, "--activation", "tanh")
    assert "--discount 0.99" in refusal(script, *TINY, *flags, "--discount", 0.9)
    assert "but the checkpoint (11, 3)" in refusal(script, *TINY, *flags, "--env", "walker2d-medium-v2")
    with stopping_at(script, 15):
        train(script, *flags)
    shutil.rmtree("source")
    assert_same_run(train(script, *flags, "--resume"), whole)


def test_a_run_does_not_start_from_critics_of_other_rewards():
    train(iql, folder="source")
    for flag, needed in [("--reward-shift=-1", "--reward_shift 0"), ("--normalize-reward=False", "reward True")]:
        assert needed in refusal(iql, *TINY, "--init-from", "source/last.pt", flag)


def test_a_finished_run_is_left_alone(script):
    train(script)
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    script.main(RESUME)
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
    assert "--resume" in refusal(script, *TINY, "--run-dir", "run")


def test_a_resume_with_other_settings_is_refused_by_name(script):
    with stopping_at(script, 15):
        train(script)
    for name, value in [
        ("seed", 1),
        ("max_timesteps", 19),
        ("eval_freq", 5),
        ("tau", 0.1),
        ("env", "hopper-expert-v2"),
    ]:
        assert name in refusal(script, *RESUME, f"--{name}", value)
    assert "dataset's contents" in refusal(script, *RESUME, "--dataset", write("other.npz", random_columns()))
    assert "--run-dir" in refusal(script, *TINY, "--resume")
    assert "--batch_size 16" in refusal(script, "--run-dir=run", "--resume"), "before any download"


def test_a_broken_checkpoint_gets_one_line(script):
    checkpoint, whole = train(script), Path("run/last.pt").read_bytes()
    train(iql, folder="other")

    def saved(contents):
        torch.save(contents, "saved.pt")
        return Path("saved.pt").read_bytes()

    weights = checkpoint["agent"]["actor.0.weight"].numpy().tobytes()
    for contents, cause in [
        (b"<html>", "not a zip file"),
        (whole[: len(whole) // 2], "not a zip file"),
        (whole.replace(weights, bytes(len(weights))), "damaged"),
        (saved(checkpoint["agent"]), "not written by"),
        (saved(checkpoint | {"pickled": Path()}), "not written by"),
        (saved(checkpoint | {"format": 2}), "newer version"),
        (Path("other/last.pt").read_bytes(), "that this script lacks"),
    ]:
        Path("run/last.pt").write_bytes(contents)
        for flags in (RESUME, ["--evaluate", "run/last.pt"]):
            message = refusal(script, *flags)
            assert "run/last.pt" in message
            assert cause in message


@pytest.mark.parametrize(("log_freq", "stop"), [(4, 16), (1000, 20)])
def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(either, monkeypatch, log_freq, stop):
    script = either
    schedule = script.Agent.schedule

    def poisoned(agent, step):
        if step == 13:
            agent.critics[0][0].weight.data.fill_(np.nan)
        return schedule(agent, step)

    monkeypatch.setattr(script.Agent, "schedule", poisoned)
    with pytest.raises(SystemExit, match=f"diverged by step {stop}"):
        train(script, "--log-freq", log_freq)
    last = read_checkpoint("run/last.pt")
    assert last["evals"][-1]["step"] == 10
    assert all(value.isfinite().all() for value in last["agent"].values())


def test_a_run_whose_optimiser_overflows_stops():
    columns = random_columns()
    with pytest.raises(SystemExit, match="diverged by step 10"):
        train(td3_bc, "--dataset", write("huge.npz", columns | {"rewards": 1e25 * columns["rewards"]}))


def test_a_full_disk_leaves_the_previous_checkpoint_whole(script):
    with stopping_at(script, 15):
        train(script)
    before = Path("run/last.pt").read_bytes()
    with files_limited_to(len(before) - 100), pytest.raises(SystemExit, match="cannot write in run: .*File too large"):
        script.main(RESUME)
    assert Path("run/last.pt").read_bytes() == before
    assert_same_run(train(script, "--resume"), train(script, folder="whole"))
