"""From a log and some runs to their checks and their held-out errors."""

import shutil
from pathlib import Path

import h5py
import imageio.v3 as imageio
import numpy as np
import pytest
import torch

import td3_bc
from helpers import DATA, DEMO, ROOT, read_checkpoint, refusal, train, write
from plain_offline_rl import __main__ as command
from plain_offline_rl.assessing import action_checks as checks
from plain_offline_rl.assessing import assess
from plain_offline_rl.assessing.candidates import act, distinct_checkpoints, thin
from plain_offline_rl.assessing.log_sample import read_log
from plain_offline_rl.logs import exploration as support

HOPPER_RUN = DATA / "run_folders/format1/td3_bc"


@pytest.fixture(autouse=True)
def quick_shares(monkeypatch):
    monkeypatch.setattr(support, "UPDATES", 200)


def plant(noise=1.0, rows=2000):
    """A log without episodes. The best action equals the observation, and the logger gives half of that."""
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (rows + 1, 1))
    actions = obs[:-1] / 2 + noise * rng.uniform(-0.5, 0.5, (rows, 1))
    columns = {"observations": obs[:-1], "next_observations": obs[1:], "actions": actions}
    columns["rewards"] = -np.square(actions - obs[:-1])[:, 0]
    return columns | {"terminals": np.zeros(rows), "timeouts": np.zeros(rows)}


def save_policy(path, gain, step=1, script="td3_bc"):
    """A checkpoint of TD3+BC whose action is `gain` times its observation, to within a few percent."""
    checkpoint = read_checkpoint(HOPPER_RUN / "last.pt")
    checkpoint["args"]["hidden_sizes"] = ()
    checkpoint["shapes"] = {"observations": (1, 1), "actions": (1, 1)}
    agent = td3_bc.Agent(checkpoint["shapes"], td3_bc.Args(**checkpoint["args"]))
    agent.actor.load_state_dict({"0.weight": torch.tensor([[gain / 4]]), "0.bias": torch.zeros(1)})
    scaling = {"obs_mean": 0.0, "obs_std": 1.0, "action_center": 0.0, "action_radius": 4.0}
    checkpoint["scaling"] = {key: torch.tensor([value]) for key, value in scaling.items()}
    checkpoint |= td3_bc.snapshot(agent, "cpu") | {"script": script, "evals": [{"step": step}]}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, path)
    return path


def report(capsys, *flags):
    capsys.readouterr()
    command.main(["assess", *map(str, flags)])
    return capsys.readouterr().out


def remark(output, name):
    """The last line that a table has for this candidate."""
    return [line for line in output.splitlines() if line.startswith(f"  {name} ")][-1]


def test_broken_policies_are_named_and_none_is_recommended_and_the_runs_stay_as_they_are(capsys):
    save_policy("run/last.pt", gain=0.5, step=3)
    save_policy("run/checkpoints/step-1.pt", gain=0.0)
    save_policy("reversed.pt", gain=-1.0)
    save_policy("broken.pt", gain=np.nan)
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    output = report(capsys, write("log.npz", plant()), "run", "reversed.pt", "broken.pt")

    checked = output.split("The same distance")[0]
    assert remark(checked, "run/last.pt")[-1].isdigit()
    assert remark(checked, "run/checkpoints/step-1.pt").endswith("rejected: constant")
    assert remark(checked, "reversed.pt").endswith("far from the data")
    assert remark(checked, "broken.pt").endswith("not finite")
    assert output.endswith("Only a trial can show that it is better, or safe.\n")
    assert {path: path.read_bytes() for path in before} == before
    assert {*Path().rglob("*.*")} - before.keys() == {Path("log.npz"), Path("assessment.png")}


def test_the_held_out_error_is_on_rows_that_no_run_trained_on_beside_that_of_repeating(capsys):
    columns = plant()
    flags = ["--env", "none", "--anyway", "--dataset"]
    train(td3_bc, *flags, write("old.npz", {key: column[:1500] for key, column in columns.items()}))
    assert "no held-out error" in report(capsys, "old.npz", "run")

    output = report(capsys, write("all.npz", columns), "run/last.pt")
    actions = columns["actions"]
    errors = {
        "run/last.pt": td3_bc.load_policy("run/last.pt")(columns["observations"][1500:]) - actions[1500:],
        "repeating the last action": np.diff(actions[1499:], axis=0),
    }
    assert "the 500 rows that no run trained on" in output
    for name, error in errors.items():
        assert f" {np.sqrt(np.square(error).mean()) / actions[1:].std():.2f}" in remark(output, name)


def test_a_quiet_log_is_marked_and_its_names_stay_text(capsys):
    name = r"cost_$\nonsense{$"
    with h5py.File(write("log.hdf5", plant(noise=0.05)), "a") as file:
        file.attrs["action_names"] = [name]
    output = report(capsys, "log.hdf5", save_policy("$a^^b$.pt", gain=0.6))
    assert remark(output, name).endswith("too quiet to improve on")
    assert imageio.imread("assessment.png").std() > 0


def test_an_action_that_never_changes_is_marked(capsys):
    log = write("log.npz", plant() | {"actions": np.ones((2000, 1))})
    assert "never changes" in report(capsys, log, save_policy("a.pt", gain=1.0))


def test_a_constant_hopper_is_rejected_and_a_lone_stray_one_is_far_from_the_data():
    log = read_log(DEMO, 1000)
    policies = {"constant": lambda obs: np.ones((len(obs), 3)), "stray": lambda obs: np.tanh(obs[:, -3:])}
    found = checks.check_all([act(name, policy, log) for name, policy in policies.items()], log)
    assert [check.fault for check in found.values()] == [checks.CONSTANT, checks.FAR_AWAY]


def test_equal_checkpoints_count_once_and_a_long_run_is_thinned_evenly():
    for step in range(5, 35, 5):
        save_policy(f"long/checkpoints/step-{step}.pt", gain=step, step=step)
    shutil.copy("long/checkpoints/step-30.pt", "long/last.pt")
    save_policy("short/last.pt", gain=1.0)
    found = distinct_checkpoints([Path("long"), Path("short"), Path("short/last.pt")])
    assert [len(paths) for paths in found] == [6, 1]
    assert [path.stem for path in thin(found, 4)] == ["last", "step-20", "step-10", "last"]


def test_a_fork_acts_only_when_it_is_named(capsys):
    save_policy("fork/last.pt", gain=0.8, script="mine")
    source = (ROOT / "td3_bc.py").read_text()
    Path("fork/mine.py").write_text(source + "\ndef load_policy(path):\n    return lambda obs: 0 * obs\n")
    flags = write("log.npz", plant(noise=0.05)), "fork", save_policy("ours.pt", gain=0.5)
    assert "mine.py as --script" in refusal(assess, *flags)
    output = report(capsys, *flags, "--script", "fork/mine.py").split("The same distance")[0]
    assert remark(output, "fork/last.pt").endswith("rejected: constant")
    assert "rejected" not in remark(output, "ours.pt")


@pytest.mark.only("gciql")
def test_a_goal_policy_is_refused(script):
    train(script)
    assert "needs goals" in refusal(assess, DEMO, "run")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["log.npz", HOPPER_RUN], "sizes (11, 3), but the log (1, 1)"),
        (["log.npz", DATA / "online/format1/sarsa"], "continuous actions"),
        (["log.npz", DATA / "online/format1/maddpg"], "a single actor"),
        (["shuffled.npz", "run"], "shuffled"),
        (["missing.npz", "run"], "cannot read missing.npz"),
        (["log.npz", "missing"], "missing does not exist"),
        (["log.npz", "."], "holds no last.pt"),
        (["log.npz"], "at least one run"),
        (["log.npz", "run", HOPPER_RUN, "--max-candidates=1"], "--max-candidates 2"),
        (["log.npz", "run", "--script=other.py"], "wrote none"),
        (["log.npz", "run", "--out=run/last.pt"], ".png"),
        (["log.npz", "run", "--out=run/mine.png"], "a file of a run"),
    ],
)
def test_what_cannot_be_judged_is_refused_in_one_line(flags, cause):
    columns = plant(rows=100)
    write("log.npz", columns)
    write("shuffled.npz", {key: np.random.default_rng(0).permutation(column) for key, column in columns.items()})
    save_policy("run/last.pt", gain=1.0)
    Path("run/mine.png").touch()
    assert cause in refusal(assess, *flags)


def test_it_takes_one_thread(capsys):
    torch.set_num_threads(2)
    report(capsys, write("log.npz", plant(noise=0)), save_policy("run/last.pt", 1))
    assert torch.get_num_threads() == 1
