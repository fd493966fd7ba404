"""Evaluation in another process gives the run that evaluation in line gives."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import td3_bc
from helpers import OFFLINE, TINY, assert_same_run, read_checkpoint, read_evals, train, wait_for
from plain_offline_rl.scoring.worker import Worker
from plain_offline_rl.scripts import SCRIPTS
from plain_offline_rl.training import beside
from recipes import fork

FLAGS = ["--max-timesteps", "60", "--eval-freq", "6", "--actor-lr", "0.01", "--resume"]


def in_line(script, monkeypatch):
    monkeypatch.setenv(beside.VARIABLE, "0")
    expected = train(script, *FLAGS, folder="in line")
    monkeypatch.setenv(beside.VARIABLE, "1")
    return expected


def test_a_run_is_the_same_and_goes_on_in_line_when_its_worker_dies(monkeypatch):
    expected = in_line(td3_bc, monkeypatch)
    here, evaluate, score = [], td3_bc.evaluate, Worker.score
    monkeypatch.setattr(td3_bc, "evaluate", lambda *inputs: here.append(1) or evaluate(*inputs))

    def score_or_die(worker, checkpoint):
        if checkpoint["evals"][-1]["step"] == 54:
            worker.process.kill()
        return score(worker, checkpoint)

    monkeypatch.setattr(Worker, "score", score_or_die)
    assert_same_run(train(td3_bc, *FLAGS), expected)
    assert_same_run(read_checkpoint("run/best.pt"), read_checkpoint("in line/best.pt"))
    assert len(here) == 3, "steps 0, 54 and 60"
    assert not [child for child in psutil.Process().children() if "scoring.worker" in " ".join(child.cmdline())]


def test_a_killed_run_takes_its_worker_with_it_and_resumes_exactly(monkeypatch):
    pause = "+        if step == 20 and os.getenv('PAUSE'):\n+            time.sleep(600)\n"
    bar = "     for step in progress.steps:\n+        progress.steps.set_postfix(step=step)\n"
    mine = fork([pause + "         return (update_actor,)\n", bar])
    expected = in_line(mine, monkeypatch)
    monkeypatch.setenv("PAUSE", "1")
    with subprocess.Popen([sys.executable, "mine.py", *TINY, *FLAGS, "--run-dir=run"]) as process:
        try:
            wait_for(lambda: Path("run/evals.csv").exists() and len(read_evals("run")) >= 3)
            (worker,) = (c for c in psutil.Process(process.pid).children() if "scoring.worker" in c.cmdline()[-1])
        finally:
            process.kill()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    monkeypatch.delenv("PAUSE")
    monkeypatch.setenv(beside.VARIABLE, "0")
    assert_same_run(train(mine, *FLAGS), expected)
    assert_same_run(read_checkpoint("run/best.pt"), read_checkpoint("in line/best.pt"))


def test_a_worker_that_scores_differently_is_not_used(monkeypatch):
    evaluate = td3_bc.evaluate
    monkeypatch.setattr(td3_bc, "evaluate", lambda *inputs: evaluate(*inputs) | {"episode_length": -1})
    monkeypatch.setenv(beside.VARIABLE, "1")
    assert {row["episode_length"] for row in train(td3_bc, *FLAGS)["evals"]} == {-1}


def test_the_offline_scripts_are_served_and_those_that_act_are_not():
    assert [name for name in SCRIPTS if beside.can_serve(SCRIPTS[name].read_bytes())] == OFFLINE


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("progress.record(step, result)", "progress.record(step, result | {'mine': 1})"),
        ("        return (update_actor,)", "        evaluate(None, self.args)"),
        ("        return (update_actor,)", "        global NOISE"),
        ('if __name__ == "__main__":', "if True:"),
    ],
)
def test_a_fork_that_a_worker_might_get_wrong_is_evaluated_in_line(old, new):
    source = Path(td3_bc.__file__).read_text(encoding="utf-8")
    assert not beside.can_serve(source.replace(old, new).encode())
