"""Every run is a W&B run."""

import json
import shlex
from pathlib import Path

import pytest

from helpers import python, read_evals, train


@pytest.fixture(autouse=True)
def no_mode(isolated, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")


def leet(*args):
    return json.loads(python("-m", "wandb", "leet", *args))


def assert_holds_the_evaluations(folder, run_dir):
    logged = leet("history", "--keys", "eval/*", "--limit", 1000, folder)
    assert set(logged["axes"].values()) == {"step"}
    rows = [{key.removeprefix("eval/"): row[key] for key in row if key[0] != "_"} for row in logged["rows"]]
    assert rows == [{key: float(value) for key, value in row.items() if value} for row in read_evals(run_dir)]


def test_an_offline_run_holds_the_config_the_source_and_the_evaluations(script, capsys):
    train(script, "--log-freq", 4, "--seed", 7, "--wandb-project", "mine", folder="my run")
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "wandb sync" in line)
    folder = Path(shlex.split(line)[-1])
    assert (folder / f"files/{script.__name__}.py").read_bytes() == Path(script.__file__).read_bytes()
    assert_holds_the_evaluations(folder, "my run")
    summary = leet("summary", folder)
    assert summary["config"] == json.loads(Path("my run/config.json").read_text())
    assert summary["project"] == "mine"
    assert {"charts/SPS", "losses/actor_loss", "losses/critic_loss", "losses/q_mean"} <= summary["history_keys"].keys()
    assert [row["step"] for row in leet("history", "--keys", "losses/*", folder)["rows"]] == [4, 8, 10, 12, 16, 20]


def test_each_seed_is_its_own_run(script, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")  # without an account, this must not prompt either
    assert train(script)["wandb_id"] != train(script, "--seed", 1, folder="other")["wandb_id"]
    assert len(list(Path().glob("*/wandb/offline-run-*"))) == 2
