"""A sweep on a real one-node Slurm. It runs only if $OFFLINE_RL_SLURM is set: see tests/README.md."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import td3_bc
from helpers import DEMO, ROOT, SMALL, assert_same_run, read_checkpoint, train, wait_for
from plain_offline_rl.sweeping import sweep

pytestmark = pytest.mark.skipif("OFFLINE_RL_SLURM" not in os.environ, reason="OFFLINE_RL_SLURM is not set")
LENGTH = ["--max-timesteps=2000", "--eval-freq=200"]
SWEEP = ["--out", "my runs", "--slurm", "--scripts", "td3_bc", "--envs", "hopper-medium-v2", "--datasets", str(DEMO)]


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory() as state:  # a short path, as it holds a socket
        monkeypatch.setenv("SLURM_CONF", f"{state}/slurm.conf")
        try:
            subprocess.run(["bash", ROOT / "tests/slurm/start.sh", state], check=True)
            wait_for(lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle")
            yield
            slurm("scancel", "--me")
        finally:
            for path in Path(state).glob("*.pid"):
                os.kill(int(path.read_text()), signal.SIGKILL)


@pytest.mark.usefixtures("cluster")
def test_a_grid_is_submitted_once_survives_a_preemption_and_is_refused_in_one_line(capsys):
    def submit(*options):
        sweep.main([*SWEEP, "--seeds", "0", "--grid", "alpha=1,2", "--sbatch", *options, "--", *SMALL, *LENGTH])

    with pytest.raises(SystemExit, match="^error: Slurm refused the runs: .*partition"):
        submit("partition", "nowhere")
    submit("time", "4:00:00", "job-name", "my name")
    submit("time", "240")
    assert "Submitted 0 runs, and 2 were in the queue" in capsys.readouterr().out
    assert slurm("squeue", "--array", "--noheader", "--format=%j|%l").splitlines() == 2 * ["my name|4:00:00"]
    assert not any("wckey" in path.read_text() for path in Path("my runs/slurm").glob("*.sh"))

    (folder,) = Path("my runs").glob("td3_bc-alpha=1,*/*/seed-0")
    job = (folder / "slurm_job.txt").read_text()
    wait_for((folder / "last.pt").exists)
    slurm("scancel", "--signal=TERM", job)
    step = read_checkpoint(folder / "last.pt")["evals"][-1]["step"]
    wait_for(lambda: read_checkpoint(folder / "last.pt")["evals"][-1]["step"] > step)
    slurm("scancel", "--signal=USR2", job)
    wait_for(lambda: slurm("squeue", "--noheader", "--format=%r", "--job", job) == "BeginTime")
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm would wait for two minutes
    wait_for(lambda: not slurm("squeue", "--noheader"))

    resumed = read_checkpoint(folder / "last.pt")
    assert len(resumed["parts"]) == 2
    assert_same_run(resumed, train(td3_bc, *LENGTH, "--alpha", 1))
