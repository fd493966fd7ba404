"""A wheel is the whole product: its command works where nothing of the checkout can be imported."""

import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from helpers import ROOT, SMALL, python
from plain_offline_rl.__main__ import COMMANDS
from plain_offline_rl.files import read_csv

HELP_OF_EACH = """
import plain_offline_rl.__main__ as command

print(command.__file__)
command.main(["--help"])
for name in command.COMMANDS:
    try:
        command.main([name, "--help"])
    except SystemExit as stop:
        assert stop.code == 0
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment with the wheel. It borrows our dependencies by a path, which leaves out an editable install."""
    folder = tmp_path_factory.mktemp("wheel")
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs", "wandb")
    source = shutil.copytree(ROOT, folder / "source", ignore=unwanted)
    pip = ["-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
    python(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, source)
    shutil.rmtree(source)
    prefix = folder / "environment"
    venv.create(prefix, symlinks=True)
    python(*pip, "--python", prefix, "install", "--no-index", "--no-deps", *folder.glob("*.whl"))
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return prefix


@pytest.fixture
def run(installed, monkeypatch):
    """Runs one of that environment's programs, which must succeed, and gives its output."""
    monkeypatch.delenv("PYTHONPATH")

    def run_program(program, *words):
        done = subprocess.run([installed / "bin" / program, *words], capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run_program


def test_the_wheel_holds_every_file_of_the_packages(installed):
    (packages,) = installed.glob("lib/*/site-packages")
    ours = [path for name in ("plain_offline_rl", "offline_tasks") for path in (ROOT / name).rglob("*.*")]
    names = [path.relative_to(ROOT) for path in ours if path.suffix != ".pyc"]
    assert [name for name in names if not (packages / name).exists()] == []


def test_every_subcommand_answers_help(installed, run):
    output = run("python", "-c", HELP_OF_EACH)
    assert Path(output.splitlines()[0]).is_relative_to(installed)
    for name in COMMANDS:
        assert f"usage: plain-offline-rl {name} " in output


def test_a_csv_file_becomes_an_onnx_policy_by_way_of_a_fork(run):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(60, 2)), rng.uniform(100, 300, 60), rng.normal(size=60)]
    np.savetxt("log.csv", rows, delimiter=",", header="x1,x2,u,r", comments="")
    columns = ["--observations", "x*", "--actions", "u", "--reward", "r", "--other-ends", "truncated"]
    run("plain-offline-rl", "convert", "log.csv", "--out", "log.hdf5", *columns)
    run("plain-offline-rl", "fork", "rebrac", "mine.py")
    run("plain-offline-rl", "sync", "mine.py", "--check")
    run("python", "mine.py", "--env=none", "--dataset=log.hdf5", "--run-dir=run", "--max-timesteps=10", *SMALL)
    run("plain-offline-rl", "export", "run/last.pt", "--script", "mine.py", "--out", "policy.onnx")
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(["actions"], {"observations": np.float32(rows[:, :2])})
    assert actions.shape == (60, 1)
    assert 100 <= actions.min() < actions.max() <= 300


def test_a_sweep_of_two_seeds_becomes_a_table(run):
    short = ["--", *SMALL, "--max-timesteps=10"]
    run("plain-offline-rl", "sweep", "--suite", "demo", "--scripts", "rebrac", "--out", "out", *short)
    run("plain-offline-rl", "report", "out")
    (row,) = read_csv(Path("out/table.csv"))
    assert (row["method"], row["seeds"], row["published_mean"]) == ("rebrac", "2", "102.0")
