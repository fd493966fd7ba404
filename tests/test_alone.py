"""A copy of a script, without the package, gives the same run and refuses what it cannot do."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import gciql
from helpers import (
    DEMO,
    STANDALONE,
    TINY,
    assert_same_run,
    python,
    python_alone,
    random_columns,
    read_checkpoint,
    refusal,
    spaces,
    stopping_at,
    train,
    write,
)
from plain_offline_rl.training.own_tasks import action_units

SCRIPTS = ["td3_bc"]


@pytest.mark.only(*STANDALONE)
def test_a_script_alone_gives_the_run_that_it_gives_with_the_package(script, monkeypatch):
    expected = train(script, folder="with")
    monkeypatch.setattr(script, "HAS_ADDONS", False)
    assert_same_run(train(script), expected)


def test_a_copy_in_an_empty_folder_trains_and_is_tracked(script, monkeypatch):
    expected = train(script, folder="with")
    monkeypatch.delenv("WANDB_MODE")
    assert "Without plain-offline-rl" in python_alone(shutil.copy(script.__file__, "mine.py"), *TINY)
    (folder,) = Path("runs").iterdir()
    assert_same_run(read_checkpoint(folder / "last.pt"), expected)
    (tracked,) = folder.glob("wandb/offline-run-*")
    logged = json.loads(python("-m", "wandb", "leet", "history", "--keys", "eval/*", tracked))["rows"]
    assert [row["eval/return_mean"] for row in logged] == [row["return_mean"] for row in expected["evals"]]


def test_a_run_resumes_exactly_with_or_without_the_package(script, monkeypatch):
    flags = ["--max-timesteps", 40, "--resume"]
    whole = train(script, *flags, folder="whole")
    for has_addons, step in [(False, 15), (True, 25), (False, 35)]:
        monkeypatch.setattr(script, "HAS_ADDONS", has_addons)
        with stopping_at(script, step):
            train(script, *flags)
    assert "--seed 0" in refusal(script, *TINY, "--run-dir=run", *flags, "--seed=1")
    assert_same_run(train(script, *flags), whole)


@pytest.mark.parametrize(
    "flags",
    [
        "--compile",
        "--precision bf16",
        "--evaluate last.pt",
        "--init-from last.pt",
        "--env antmaze-umaze-v2",
        "--env hopper-medium-v0",
        "--env none",
        "--dataset data.npz",
        "--dataset data.hdf5",
    ],
)
def test_what_needs_the_package_is_refused_in_one_line(alone, flags):
    write("data.npz", random_columns())
    write("data.hdf5", random_columns())  # without next observations
    assert "needs plain-offline-rl" in refusal(alone, *TINY, *flags.split())


def test_gciql_alone_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(gciql, "HAS_ADDONS", False)
    assert "needs plain-offline-rl" in refusal(gciql, "--dataset", DEMO)


def test_no_action_leaves_the_tasks_range(alone):
    checkpoint = train(alone)
    checkpoint["agent"]["actor.4.weight"] *= 1e6  # so that it acts at its limits
    rng = np.random.default_rng(0)
    for _ in range(50):
        low, high = np.sort(rng.normal(size=(2, 3)) * 10.0 ** rng.integers(-3, 6), 0).astype(np.float32)
        checkpoint["scaling"] = checkpoint["scaling"] | action_units(spaces(low=low, high=high).action_space)
        actions = alone.make_policy(checkpoint)(torch.randn(20, 11).numpy())
        assert (low <= actions).all()
        assert (actions <= high).all()
