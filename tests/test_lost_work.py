"""A run replaces only files that are its own, and says how to go on when it is stopped."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import td3_bc
from helpers import ROOT, TINY, read_evals, refusal, train, wait_for
from plain_offline_rl.training.run_folder import own

SCRIPTS = ["td3_bc"]
RESUME = [*TINY, "--run-dir", "run", "--resume"]


def test_results_without_their_checkpoint_are_not_overwritten(either):
    train(either)
    Path("run/last.pt").unlink()
    assert "no last.pt" in refusal(either, *RESUME, "--seed", 1)
    Path("run/evals.csv").unlink()
    assert "best.pt" in refusal(either, *RESUME)


def test_a_users_own_files_are_left_alone(script):
    Path("run").mkdir()
    Path("run/config.json").write_text('{"mine": 1}')
    assert "config.json is not a run's" in refusal(script, *RESUME)
    Path("run/config.json").rename("run/losses.csv")
    assert "losses.csv would be replaced" in refusal(script, *RESUME)
    Path("run/losses.csv").unlink()
    names = ["thesis.zip.partial", "last.pt.partial", "data.hdf5.0123456789abcdef.partial"]
    for name in names:
        Path("run", name).write_text("mine")
    train(script)
    assert [Path("run", name).read_text() for name in names] == 3 * ["mine"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:150])])
def test_the_evaluations_of_a_finished_run_are_rebuilt(script, damage):
    train(script)
    before = Path("run/evals.csv").read_bytes()
    damage(Path("run/evals.csv"))
    script.main(RESUME)
    assert Path("run/evals.csv").read_bytes() == before


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_folder_is_locked_for_as_long_as_its_process_lives(stop):
    long = ["--max-timesteps", "1000000", "--eval-freq", "1000000"]
    command = [sys.executable, td3_bc.__file__, *RESUME, *long]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            wait_for(Path("run/best.pt").exists)
            with pytest.raises(SystemExit, match="^error: another process is training in run"):
                td3_bc.main([*RESUME, *long])
        finally:
            process.send_signal(stop)
        output = process.stdout.read()
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert "--run-dir run --resume" in output
        assert "Traceback" not in output
    with own(Path("run")):
        assert len(read_evals("run")) == 1


@pytest.mark.parametrize(
    "command",
    [
        [td3_bc.__file__, *RESUME],
        [ROOT / "benchmark/collect.py", "--env", "Pendulum-v1", "--rows", "5000", "--out", "a.hdf5"],
    ],
    ids=["train", "collect"],
)
def test_a_failed_write_gets_one_line(command, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    limited = ["sh", "-c", 'ulimit -f 40; exec "$@"', "sh", sys.executable, "-B", *command]
    done = subprocess.run(limited, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert done.stderr.startswith("error: ")
    assert done.stderr.count("\n") == 1
    assert not list(Path().rglob("*.partial"))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, 524])
def test_a_file_system_without_locks_trains_and_resumes(script, monkeypatch, number, capsys):
    def flock(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr("fcntl.flock", flock)
    Path("run").mkdir()
    Path("run/.run.lock").write_text("1\nanother-node\n")  # as a killed run leaves it
    assert train(script)["evals"][-1]["step"] == 20
    assert "no locks" in capsys.readouterr().out


def test_evaluations_that_a_spreadsheet_holds_open_stop_nothing(script, monkeypatch):
    def replace(source, target, real=os.replace):
        if Path(target).suffix == ".csv" and Path(target).exists():
            raise PermissionError(13, "Access is denied")
        real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        with pytest.warns(UserWarning, match="--resume"):
            assert train(script)["evals"][-1]["step"] == 20
    script.main(RESUME)
    assert len(read_evals("run")) == 3
