"""Logs of real kinds of controller: a loop with a memory is refused until its earlier rows are observations."""

import json

import h5py
import numpy as np
import onnx
import pytest

import bc
import td3_bc
from helpers import OFFLINE, random_columns, refusal, tiny, train, write
from plain_offline_rl.exporting import export
from plain_offline_rl.logs import convert, exploration
from sample_logs import table

COLUMNS = ["--observations", "temperature", "target", "--actions", "power", "--reward", "reward"]
COLUMNS += ["--other-ends", "truncated"]
NONE = ["--env", "none", "--dataset", "log.hdf5"]


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    monkeypatch.setattr(exploration, "UPDATES", 300)


def heat(control, steps=4000, seed=0, dead_time=0, changes=False):
    """A tank under a load that nobody measures. Rows hold its temperature, the target, the power and the reward."""
    rng = np.random.default_rng(seed)
    temperature, target, load, pipe, rows = 50.0, 50.0, 0.0, [50.0] * dead_time, []
    for step in range(steps):
        if changes and step % 200 == 0:
            target = rng.uniform(40, 60)
        seen = temperature + rng.normal(0, 0.05)
        pipe.append(float(np.clip(control(seen, target), 0, 100)))
        load += rng.normal(-0.005 * load, 0.5)
        rows.append([seen, target, pipe[-1]])
        temperature += 0.05 * (pipe.pop(0) + load - temperature)
        rows[-1].append(-abs(temperature - target))
    return np.array(rows)


def pid(p=5, i=0.5, d=0, dither=0, hold=1):
    rng = np.random.default_rng(1)
    state = {"integral": 50.0, "last": 50.0, "steps": 0}

    def control(seen, target):
        if state["steps"] % hold == 0:
            state["signal"] = rng.normal(0, dither)
        slope = seen - state["last"]
        state.update(integral=state["integral"] + i * (target - seen), last=seen, steps=state["steps"] + 1)
        return state["integral"] + p * (target - seen) - d * slope + state["signal"]

    return control


def operator():
    rng = np.random.default_rng(1)
    power = [50.0]

    def control(seen, target):
        if rng.random() < 0.05:
            power[0] += target - seen + rng.normal(0, 6)
        return power[0]

    return control


def convert_log(rows, *flags):
    convert.main([table("temperature,target,power,reward", rows), "--out", "log.hdf5", *COLUMNS, *flags])


LOOPS = {  # the rows, and whether cloning and improving are refused
    "PI": (lambda: heat(pid()), True, True),
    "PI with dead time": (lambda: heat(pid(2, 0.1), dead_time=5, changes=True), True, True),
    "PID with dead time": (lambda: heat(pid(3, 0.15, 6), dead_time=4, changes=True), True, True),
    "PI that saturates": (lambda: heat(pid(15, 0.3), changes=True), True, True),
    "PI with a weak dither": (lambda: heat(pid(dither=3)), False, True),
    "PI with a strong dither": (lambda: heat(pid(dither=10)), False, False),
    "PI with a held signal": (lambda: heat(pid(dither=10, hold=10)), False, False),
    "a held signal alone": (lambda: heat(pid(0, 0, dither=15, hold=20)), False, False),
    "an operator": (lambda: heat(operator()), False, False),
    "P": (lambda: heat(pid(5, 0), changes=True), False, False),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_controllers_memory_is_told_from_exploration(name):
    make, *refused = LOOPS[name]
    rows = make().astype(np.float32)
    found = [exploration.from_memory(rows[:, :2], rows[:, 2:3], np.zeros(len(rows)), clone) for clone in (True, False)]
    assert np.concatenate(found).tolist() == refused


@pytest.mark.only(*OFFLINE)
def test_every_offline_script_refuses_a_pi_loop_and_gives_the_way_on(script):
    convert_log(heat(pid(), 1000))
    assert "power follows from earlier rows" in (message := refusal(script, *tiny(script), *NONE))
    assert "--history 2" in message


def test_with_its_earlier_rows_a_pi_loop_is_cloned_but_not_improved_on():
    convert_log(heat(pid()), "--history", "1")
    assert "cannot show what other actions" in refusal(td3_bc, *tiny(td3_bc), *NONE)
    bc.main([*NONE, *["--hidden-sizes", "64", "64", "--max-timesteps", "5000", "--run-dir", "run"]])
    policy = bc.load_policy("run/last.pt")
    before = [50.0, 50.0, 50.0]

    def clone(seen, target):
        before[:] = seen, target, policy(np.array([seen, target, *before]))[0]
        return before[-1]

    cloned, own = (-heat(control, 2000, seed=1)[:, 3].mean() for control in (clone, pid()))
    assert cloned < 1.1 * own
    export.main(["run/last.pt", "--out", "policy.onnx"])
    model = onnx.load("policy.onnx")
    names = json.loads({entry.key: entry.value for entry in model.metadata_props}["observation_names"])
    assert names == ["temperature", "target", "temperature[t-1]", "target[t-1]", "power[t-1]"]
    assert model.ir_version == 8
    onnx.checker.check_model(model)


def test_earlier_rows_and_held_out_ones_stay_within_their_episodes():
    rows = [[step // 5, step, -step] for step in range(25)]
    flags = "--episode run --observations x --actions u --other-ends truncated --history 2 --hold-out rest.hdf5"
    convert.main([table("run,x,u", rows), "--out", "log.hdf5", *flags.split()])
    with h5py.File("log.hdf5") as file, h5py.File("rest.hdf5") as rest:
        assert "rewards" not in file
        assert file["observations"][:3].tolist() == [[2, 1, -1, 0, 0], [3, 2, -2, 1, -1], [7, 6, -6, 5, -5]]
        assert file["next_observations"][1].tolist() == [4, 3, -3, 2, -2]
        assert file["timeouts"][()].tolist() == [False, True] * 4
        assert rest["observations"][:, 0].tolist() == [22, 23]
    train(bc, *NONE, "--anyway")


def test_a_far_reward_is_an_outcome_at_a_termination_and_a_fault_elsewhere():
    rows = [[step % 7, step % 5 / 4, 1 + step % 3 / 10, 0] for step in range(400)]
    for row in rows[99::100]:
        row[2:] = -100, 1
    flags = ["--observations", "x", "--actions", "u", "--reward", "r", "--terminated", "fell", "--out", "log.hdf5"]
    rows[50][2] = -9999
    assert "row 52, column 'r'" in refusal(convert, table("x,u,r,fell", rows), *flags)
    rows[50][2] = 1
    convert.main([table("x,u,r,fell", rows), *flags])
    with h5py.File("log.hdf5") as file:
        assert file["rewards"][99] == -100


def test_choices_and_images_are_named_without_a_simulator(capsys):
    rng = np.random.default_rng(0)
    flags = [*tiny(td3_bc), "--env", "none", "--dataset"]
    choices = write("a.npz", random_columns() | {"actions": rng.integers(4, size=60)})
    assert "a whole number from 0 to 3, as a discrete choice is" in refusal(td3_bc, *flags, choices)
    images = write("b.npz", random_columns() | {"observations": np.ones((60, 8, 8, 3), np.uint8)})
    assert "no images or tables of shape (8, 8, 3)" in refusal(td3_bc, *flags, images)
    train(bc, *flags[-3:], write("c.npz", random_columns() | {"actions": rng.integers(256, size=60)}))
    assert "only whole numbers" in capsys.readouterr().out
