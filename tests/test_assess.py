"""tools/assess.py, from a log and some runs to a shortlist."""

import shutil
from pathlib import Path

import gymnasium as gym
import h5py
import imageio.v3 as imageio
import numpy as np
import pytest
import torch

import td3_bc
from demo.pendulum_log import control
from helpers import DATA, DEMO, ROOT, read_checkpoint, refusal, train, write
from plain_offline_rl import __main__ as command
from plain_offline_rl.assessing import action_checks as checks
from plain_offline_rl.assessing import assess, fqe, verdicts
from plain_offline_rl.assessing.candidates import act, distinct_checkpoints, the_logger, thin
from plain_offline_rl.assessing.log_sample import read_log
from plain_offline_rl.logs import exploration as support

QUICK = ["--discount=0.5", "--updates=300"]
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
    command.main(["assess", *map(str, flags), *QUICK])
    return capsys.readouterr().out


def remark(output, name):
    """The last line that a table has for this candidate."""
    return [line for line in output.splitlines() if line.startswith(f"  {name} ")][-1]


def chain_value(ending, length, scale=1):
    """Two states follow each other with rewards of 1 and 2, in episodes of this length."""
    states = np.arange(400.0) % 2
    columns = {"observations": states, "next_observations": 1 - states, "rewards": scale * (1 + states)}
    columns |= {"actions": np.random.default_rng(0).normal(size=400), "terminals": 0 * states, "timeouts": 0 * states}
    columns[ending] = np.arange(1, 401) % length == 0
    log = read_log(write("chain.npz", columns), 0.5, 1000)
    return fqe.estimate([the_logger(log)], log, 500)["the logger"].value, log.own_value


def test_a_terminal_ends_the_value_of_a_chain():
    value, own_value = chain_value("terminals", 2)
    assert value == pytest.approx(1 + 2 / 2, rel=0.02)
    assert own_value == 2


def test_a_time_limit_does_not_and_the_estimate_is_in_the_rewards_units():
    value, own_value = chain_value("timeouts", 4)
    assert value == pytest.approx((1 + 2 / 2) / (1 - 1 / 4), rel=0.02)
    assert own_value == 2.5
    assert chain_value("timeouts", 4, scale=10)[0] == pytest.approx(10 * value, rel=1e-3)


def test_only_a_policy_that_beats_the_logger_is_shortlisted_and_the_runs_stay_as_they_are(capsys):
    save_policy("run/last.pt", gain=0.8, step=3)
    save_policy("run/checkpoints/step-2.pt", gain=0.1, step=2)
    save_policy("run/checkpoints/step-1.pt", gain=0.0)
    save_policy("reversed.pt", gain=-1.0)
    save_policy("broken.pt", gain=np.nan)
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    output = report(capsys, write("log.npz", plant()), "run", "reversed.pt", "broken.pt")

    assert "test for real:\n  1. run/last.pt\nAn estimate" in output
    assert remark(output, "run/checkpoints/step-2.pt").endswith("below the logger")
    assert remark(output, "run/checkpoints/step-1.pt").endswith("rejected: constant")
    assert remark(output, "reversed.pt").endswith("far from the data")
    assert remark(output, "broken.pt").endswith("not finite")
    true_value = 2 * plant()["rewards"].mean()
    logger = remark(output, "the logger").split()
    assert [float(logger[2]), float(logger[-1])] == pytest.approx([true_value] * 2, rel=0.1)
    assert {path: path.read_bytes() for path in before} == before
    assert {*Path().rglob("*.*")} - before.keys() == {Path("log.npz"), Path("assessment.png")}


def test_the_best_candidate_is_not_recommended_over_a_better_logger(capsys):
    output = report(capsys, write("log.npz", plant()), save_policy("weak.pt", gain=0.1))
    assert "This log cannot tell that any candidate is an improvement" in output
    assert "Shortlist" not in output


def test_a_quiet_log_cannot_tell_and_its_names_stay_text(capsys):
    name = r"cost_$\nonsense{$"
    with h5py.File(write("log.hdf5", plant(noise=0.05)), "a") as file:
        file.attrs["action_names"] = [name]
    output = report(capsys, "log.hdf5", save_policy("$a^^b$.pt", gain=0.6))
    assert f"This log cannot tell what other actions would do, as the observations all but fix {name}" in output
    assert "Estimate" not in output
    assert imageio.imread("assessment.png").std() > 0


def test_a_log_whose_action_never_changes_cannot_tell(capsys):
    log = write("log.npz", plant() | {"actions": np.ones((2000, 1))})
    assert "its actions never change" in report(capsys, log, save_policy("a.pt", gain=1.0))


def test_a_shortlist_has_at_most_three_and_none_that_is_far_or_diverged_or_level():
    values = {"far": 9.0, "diverged": np.nan, "level": 0.5, "d": 2.0, "c": 3.0, "a": 5.0, "b": 4.5}
    estimates = {name: fqe.Estimate(value, value - 0.5, value + 0.5) for name, value in values.items()}
    found = {name: checks.Check(1, 1, checks.FAR_AWAY if name == "far" else "") for name in values}
    logger = fqe.Estimate(0, -0.5, 0.5)
    assert verdicts.shortlist(found, estimates, logger) == ["a", "b", "c"]
    assert "overlap" in verdicts.conclusion(found, estimates, logger)
    assert verdicts.shortlist(found, {name: estimates[name] for name in ["far", "diverged", "level"]}, logger) == []


def test_a_constant_hopper_is_rejected_and_a_lone_stray_one_is_far_from_the_data():
    log = read_log(DEMO, 0.99, 1000)
    policies = {"constant": lambda obs: np.ones((len(obs), 3)), "stray": lambda obs: np.tanh(obs[:, -3:])}
    found = checks.check_all([act(name, policy, log) for name, policy in policies.items()], log)
    assert [check.fault for check in found.values()] == [checks.CONSTANT, checks.FAR_AWAY]


def swing(policy, episodes):
    env = gym.make("Pendulum-v1")
    rows = []
    for episode in range(episodes):
        obs, _ = env.reset(seed=episode)
        for step in range(200):
            torque = policy(obs[None])[0]
            following, reward, *_ = env.step(torque)
            rows.append((obs, torque, reward, following, False, step == 199))
            obs = following
    keys = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def test_the_fit_ranks_controllers_from_a_nearly_random_pendulum_log():
    def controller(gain, noise=0):
        return lambda obs: np.clip(
            [[gain * np.clip(control(*row), -2, 2) + rng.normal(0, noise)] for row in obs], -2, 2
        )

    rng = np.random.default_rng(0)
    log = read_log(write("log.npz", swing(controller(1, noise=6), 50)), 0.98, 10_000)
    policies = [controller(gain) for gain in (-1, -0.2, 0.1, 0.3, 1)]
    truth = [swing(policy, 10)["rewards"].sum() for policy in policies]
    estimates = fqe.estimate([act(str(index), policy, log) for index, policy in enumerate(policies)], log, 2000)
    ranks = np.argsort([truth, [estimate.value for estimate in estimates.values()]]).argsort()
    assert np.corrcoef(ranks)[0, 1] >= 0.7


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
    output = report(capsys, *flags, "--script", "fork/mine.py")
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
        (["log.npz", "run", "--discount=1"], "below 1"),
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
