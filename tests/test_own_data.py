"""Training without a simulator, and the manual's way from a CSV file to onnxruntime."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers import (
    ROOT,
    TINY,
    random_columns,
    read_checkpoint,
    read_evals,
    refusal,
    stopping_at,
    train,
    with_goal,
    write,
)


@pytest.mark.only("td3_bc", "gciql")
@pytest.mark.parametrize("name", ["data.npz", "data.hdf5"])
def test_without_a_simulator_the_ranges_come_from_the_data_and_nothing_is_scored(script, name, capsys):
    columns = random_columns(obs_dim=4)
    columns["actions"] = np.c_[np.linspace(100, 300, 60), np.linspace(-1, 0, 60), np.full(60, 7)]
    flags = ["--env", "none", "--dataset", write(name, columns), "--resume"]
    with stopping_at(script, 15):
        train(script, *flags)
    scaling = train(script, *flags)["scaling"]
    assert scaling["action_center"].tolist() == pytest.approx([200, -0.5, 7])
    assert scaling["action_radius"].tolist() == pytest.approx([100, 0.5, 0], abs=1e-5)
    assert script.load_policy("run/last.pt")(*with_goal(script, np.zeros(4)))[2] == pytest.approx(7, abs=1e-5)

    rows = read_evals("run")
    assert not Path("run/best.pt").exists()
    assert [[key for key in row if row[key]] for row in rows] == 3 * [["step", "seconds"]]
    assert not re.search("return|Best", capsys.readouterr().out)
    assert "needs a simulator" in refusal(script, "--evaluate", "run/last.pt")
    train(script, folder="scored")
    assert list(read_evals("scored")[0]) == list(rows[0])


@pytest.mark.only("td3_bc")
def test_without_a_simulator_bad_input_gets_one_line(script):
    none = [*TINY, "--env", "none", "--dataset"]
    assert "needs --dataset" in refusal(script, *none, None)
    assert "missing.npz" in refusal(script, *none, "missing.npz")
    columns = random_columns()
    columns["actions"][3, 1] = np.nan
    assert "actions: NaN or infinity in row 3" in refusal(script, *none, write("data.npz", columns))


@pytest.mark.only("td3_bc")
def test_a_new_run_starts_as_the_same_policy_within_the_new_range_or_is_refused(script):
    columns = random_columns()
    none = ["--env", "none", "--dataset"]
    before = script.make_policy(train(script, *none, write("old.npz", columns), "--actor-lr", 0.1, folder="old"))
    narrower = columns | {"actions": columns["actions"] / 10}
    warm = ["--init-from", "old/last.pt", "--actor-lr", 0]
    after = script.make_policy(train(script, *none, write("new.npz", narrower), *warm))
    obs, limits = columns["observations"], (narrower["actions"].min(0), narrower["actions"].max(0))
    assert not np.array_equal(after(obs), before(obs))
    np.testing.assert_array_equal(after(obs), before(obs).clip(*limits))
    wider = write("wider.npz", columns | {"actions": 2 * columns["actions"]})
    assert "train afresh" in refusal(script, *TINY, *none, wider, *warm)


@pytest.mark.only("td3_bc")
def test_a_run_without_a_score_keeps_ever_fewer_checkpoints(script):
    flags = ["--env", "none", "--dataset", write("data.npz", random_columns()), "--eval-freq", 2, "--resume"]
    with stopping_at(script, 9):
        train(script, *flags)
    train(script, *flags)
    kept = {path.name: read_checkpoint(path)["evals"][-1]["step"] for path in Path("run/checkpoints").iterdir()}
    assert kept == {f"step-{step}.pt": step for step in (2, 4, 8, 16)}
    train(script, folder="scored")
    assert not Path("scored/checkpoints").exists()


def test_the_manuals_policy_beats_the_controller_that_made_its_log(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    for name in ("demo", "td3_bc.py", "iql.py"):
        Path(name).symlink_to(ROOT / name)
    page = (ROOT / "docs/own_data.md").read_text(encoding="utf-8")
    output = ""
    for language, code in re.findall(r"```(bash|python)\n(.*?)```", page, re.DOTALL):
        done = subprocess.run([language, "-ec" if language == "bash" else "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        output += done.stdout
    logged, learnt = map(float, re.search(r"logger: (\S+), and of the policy: (\S+)", output).groups())
    assert learnt < 0.85 * logged
    assert "runs/works/last.pt" in output.split("Wrote policy.onnx")[1]
