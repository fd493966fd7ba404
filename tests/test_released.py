"""What was written against a release, or stored with one, keeps working."""

import dataclasses
import inspect
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from sections.merge import defined
from sections.script import Script

import td3_bc
from helpers import DATA, assert_same_run, random_columns, read_checkpoint, read_evals, stopping_at, train, write
from plain_offline_rl.reporting import report
from plain_offline_rl.scripts import import_script

SCRIPTS = ["td3_bc", "iql"]


@pytest.fixture
def released(release, script):
    return import_script(release / f"{script.__name__}.py")


def parameters(function):
    return [(value.name, value.kind, value.default) for value in inspect.signature(function).parameters.values()]


def test_every_name_keeps_its_signature(released, script):
    lines = Script.read(Path(released.__file__)).text.splitlines()
    names = defined("\n".join(line for line in lines if not line.startswith(("import ", "from "))))
    assert {"fit", "HAS_BF16", "Linear"} <= names <= vars(script).keys()
    for name in names:
        old, new = getattr(released, name), getattr(script, name)
        if inspect.isfunction(old) or dataclasses.is_dataclass(old) or name == "Agent":
            assert parameters(new)[: len(parameters(old))] == parameters(old), name
            assert all(
                default is not inspect.Parameter.empty for *_, default in parameters(new)[len(parameters(old)) :]
            )


def test_eager_training_is_the_same_bit_for_bit_and_resumes_a_released_run(released, script):
    flags = ["--hidden-sizes", 256, 256, "--batch-size", 256, "--seed", 3]
    expected = train(released, *flags, folder="released")
    assert_same_run(train(script, *flags, folder="new"), expected)
    with stopping_at(released, 15):
        train(released, *flags)
    assert_same_run(train(script, *flags, "--resume"), expected)
    columns = list(read_evals("released")[0])
    assert list(read_evals("run")[0])[: len(columns)] == columns


def test_a_stored_checkpoint_of_format_1_acts_and_resumes(script):
    path = DATA / f"checkpoints/format1/{script.__name__}.pt"
    expected = np.load(path.with_suffix(".npz"))
    np.testing.assert_allclose(script.load_policy(path)(expected["observations"]), expected["actions"], atol=1e-6)
    Path("run").mkdir()
    shutil.copy(path, "run/last.pt")
    resumed = train(script, "--resume")
    assert resumed["evals"][:2] == read_checkpoint(path)["evals"]
    torch.testing.assert_close(resumed["agent"], train(script, folder="whole")["agent"])


def test_a_stored_run_folder_of_format_1_resumes_and_is_reported(script, capsys):
    shutil.copytree(DATA / f"run_folders/format1/{script.__name__}", "run")
    stored = read_evals("run")
    report.report(Path("run"))
    resumed = train(script, "--resume")
    assert read_evals("run")[:2] == stored
    torch.testing.assert_close(resumed["agent"], train(script, folder="whole")["agent"])
    report.report(Path("run"))
    assert f"{resumed['evals'][-1]['normalized_score']:.1f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "flags", [("dones", "truncated"), ("dones", "masks"), ("terminals",), ("terminals", "timeouts")]
)
def test_a_released_run_warns_on_resuming_if_its_file_now_reads_differently(release, flags, recwarn):
    released = import_script(release / "td3_bc.py")
    columns = random_columns(400, 3, 1) | {"terminals": np.zeros(400), "timeouts": np.arange(400) % 200 == 199}
    columns |= {"dones": columns["timeouts"], "truncated": columns["timeouts"], "masks": np.ones(400)}
    path = write("data.npz", {key: columns[key] for key in ("observations", "actions", "rewards", *flags)})
    task = ["--env", "Pendulum-v1", "--dataset", path, "--resume"]
    with stopping_at(released, 15):
        train(released, *task)
    assert train(td3_bc, *task)["evals"][-1]["step"] == 20
    assert any("may have misread" in str(warning.message) for warning in recwarn) == ("timeouts" not in flags)


def test_a_released_run_that_was_killed_before_its_first_checkpoint_starts_afresh():
    Path("run").mkdir()
    shutil.copy(DATA / "run_folders/format1/td3_bc/config.json", "run")
    assert train(td3_bc, "--resume")["evals"][-1]["step"] == 20
