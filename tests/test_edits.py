"""An edit to a fork takes effect on every task, or raises its own traceback."""

import json
import random
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import wandb

import dt
import td3_bc
from helpers import (
    DEMO,
    ROOT,
    TINY,
    assert_same_run,
    random_columns,
    read_checkpoint,
    read_evals,
    refusal,
    same_weights,
    stopping_at,
    tiny,
    train,
    write,
)
from plain_offline_rl.reporting.runs import read_run
from plain_offline_rl.results import describe
from plain_offline_rl.scripts import import_script

SCRIPTS = ["td3_bc"]
SIZES = {"hopper-medium-v2": (11, 3), "antmaze-umaze-v2": (29, 8), "Pendulum-v1": (3, 1)}


def edited(*changes, original="td3_bc.py"):
    """A fork in which each pair's first text, wherever it stands, is replaced by its second."""
    source = (ROOT / original).read_text(encoding="utf-8")
    for old, new in changes:
        assert old in source, old
        source = source.replace(old, new)
    Path("mine.py").write_text(source, encoding="utf-8")
    return import_script(Path("mine.py"))


def task_flags(task):
    columns = random_columns(60, *SIZES[task])
    path = write("data.hdf5", columns | {"costs": columns["rewards"]})
    return ["--env", task, "--dataset", path, "--max-timesteps", 4, "--eval-episodes", 1, "--normalize", True]


@pytest.mark.parametrize("task", SIZES)
def test_edits_below_the_marker_take_effect_on_every_task(task):
    mine = edited(
        ("    return env\n", "    return gym.wrappers.TimeLimit(env, 2)\n"),
        ('"terminals", "timeouts"\n', '"terminals", "timeouts", "costs"\n'),
        ('    return data | {"episode_ends": ends}', '    return data | {"episode_ends": ends, "mine": 1.0 * ends}'),
        ("std + epsilon", "7 + 0 * std"),
        ('        "return_std": returns', '        "mine": 7,\n        "return_std": returns'),
        ('self.save("best.pt")', 'self.save("top.pt")'),
    )
    last = train(mine, *task_flags(task))
    assert {"costs", "mine"} <= last["shapes"].keys()
    assert (last["scaling"]["obs_std"] == 7).all()
    assert [(row["mine"], row["episode_length"]) for row in read_evals("run")] == 2 * [("7", "2.0")]
    assert {path.name for path in Path("run").glob("*.pt")} == {"last.pt", "top.pt"}


def test_a_guard_looks_at_what_the_fork_loaded():
    """The fork hides the velocities, and mends a NaN."""
    hide = "gym.wrappers.TransformObservation(env, lambda obs: obs[:5], gym.spaces.Box(-np.inf, np.inf, (5,)))"
    narrow = '    data |= {key: np.nan_to_num(data[key][:, :5]) for key in ("observations", "next_observations")}\n'
    changes = [
        ("    return env\n", f"    return {hide}\n"),
        ('    data["terminals"] = ', f'{narrow}    data["terminals"] = '),
    ]
    columns = random_columns()
    columns["observations"][3, 2] = np.nan
    assert train(edited(*changes), "--dataset", write("data.npz", columns))["shapes"]["observations"][1] == 5
    assert "a row has shape (5,), but the task needs (11,)" in refusal(edited(changes[1]), *TINY)


@pytest.mark.parametrize("change", [("discount", "gamma"), ("eval_freq", "eval_every"), ('= "td3_bc"', '= "mine"')])
def test_a_new_name_changes_no_number(change):
    flags = [*TINY[:-2], *map(str, task_flags("Pendulum-v1"))]
    for name, script in {"plain": td3_bc, "renamed": edited(change)}.items():
        script.main([*flags, "--run-dir", name])
    assert_same_run(read_checkpoint("renamed/last.pt"), read_checkpoint("plain/last.pt"))


def test_a_misspelt_trait_is_refused():
    assert "only_clone'" in refusal(edited(("only_clones", "only_clone")), *TINY)


@pytest.mark.parametrize(
    ("change", "bug"),
    [
        (("self.run.log(values", "self.run.log(valuse"), NameError),
        (('"resume": "allow",', '"resume": "allow", "tags": [args.exp_name],'), AttributeError),
        (('"resume": "allow",', '"resume": "allow", "tag": "a",'), TypeError),
    ],
)
def test_a_bug_in_the_tracking_keeps_its_traceback(change, bug):
    with pytest.raises(bug):
        train(edited(change))


def test_numpys_and_pythons_generators_follow_the_seed_and_resume_exactly():
    shift = 'batch["rewards"] + np.random.rand() + random.random()'
    mine = edited(('target_q = batch["rewards"]', f"target_q = {shift}"))
    whole = train(mine, folder="whole")
    np.random.rand(), random.random()
    with stopping_at(mine, 15):
        train(mine)
    assert_same_run(train(mine, "--resume"), whole)


def test_the_loop_finds_each_evaluation_saved():
    line = "            progress.record(step, result)\n"
    keep = '            (progress.folder / f"{step}.pt").write_bytes((progress.folder / "last.pt").read_bytes())\n'
    train(edited((line, line + keep)))
    assert [read_checkpoint(f"run/{step}.pt")["evals"][-1]["step"] for step in (0, 10, 20)] == [0, 10, 20]


def test_a_flag_given_with_evaluate_takes_effect_or_is_named(capsys):
    hook = "        self.actor.register_forward_hook(lambda _, __, action: args.gain * action)\n"
    mine = edited(
        ("class Args:\n", "class Args:\n    gain: float = 1.0\n"),
        ("        self.critics = ", f"{hook}        self.critics = "),
    )
    train(mine)
    still = describe(train(mine, "--gain", 0, folder="still")["evals"][-1])
    capsys.readouterr()
    mine.main(["--evaluate", "run/last.pt", "--gain", "0", "--alpha", "1"])
    printed = capsys.readouterr().out
    assert still in printed
    assert "--alpha 1.0 leaves the actor as it is" in printed
    assert "--gain" not in printed
    assert "--normalize cannot change" in refusal(mine, "--evaluate", "run/last.pt", "--normalize", False)
    assert "does not fit" in refusal(mine, "--evaluate", "run/last.pt", "--hidden-sizes", 8, 8)


def test_dt_obeys_another_context_and_refuses_another_scale(capsys):
    score = describe(train(dt, "--actor-lr", 0.01)["evals"][-1])
    capsys.readouterr()
    dt.main(["--evaluate", "run/last.pt", "--context", "1"])
    assert score not in capsys.readouterr().out
    assert "--return_scale" in refusal(dt, "--evaluate", "run/last.pt", "--return-scale", 10)
    assert "--return_scale" in refusal(dt, *tiny(dt), "--init-from", "run/last.pt", "--return-scale", 10)


gym.register("Swing-v0", lambda: gym.wrappers.TransformReward(gym.make("Pendulum-v1"), np.atleast_1d))


@pytest.mark.only("td3_bc", "dt")
def test_a_reward_may_be_an_array_of_one(script):
    flags = task_flags("Pendulum-v1")
    assert_same_run(train(script, *flags, "--env", "Swing-v0"), train(script, *flags, folder="plain"))


@pytest.mark.parametrize(("attribute", "parent"), [("has_memory", "dt.py"), ("takes_goals", "gciql.py")])
def test_an_agent_that_needs_more_than_its_policy_shows_is_refused(attribute, parent):
    mine = edited(("    def __init__(self, shapes", f"    {attribute} = True\n\n    def __init__(self, shapes"))
    assert parent in refusal(mine, *TINY, "--env", "none", "--anyway")


class Blinking(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (4, 4, 3), np.uint8)
    action_space = gym.spaces.Discrete(5)


gym.register("Blinking-v0", Blinking, max_episode_steps=10, order_enforce=False)


def test_images_and_integer_actions_reach_prepare_as_they_are_stored(monkeypatch):
    rng = np.random.default_rng(0)
    stored = {
        "observations": rng.integers(256, size=(60, 4, 4, 3), dtype=np.uint8),
        "actions": rng.integers(5, size=60),
    }
    flags = ["--env", "Blinking-v0", "--dataset", write("data.npz", random_columns() | stored), "--normalize", False]
    assert "flat Box" in refusal(td3_bc, *TINY, *flags)
    mine = edited(("render_mode, dataset)\n", 'render_mode, dataset, takes=["images", "discrete actions"])\n'))
    monkeypatch.setattr(mine, "prepare", lambda data, _: sys.exit(data))
    with pytest.raises(SystemExit) as stop:
        train(mine, *flags)
    for key, column in stored.items():
        torch.testing.assert_close(stop.value.code[key][:19], torch.from_numpy(column[:19]))


def test_a_missing_dependency_of_the_package_is_named():
    hide = "import runpy, sys; sys.modules['hdf5plugin'] = None; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", hide, td3_bc.__file__], capture_output=True, text=True)
    assert done.returncode == 1
    assert "hdf5plugin" in done.stderr.splitlines()[-1]


def test_a_run_that_a_lone_copy_made_longer_is_reported_and_its_records_catch_up(script, monkeypatch):
    train(script)
    with monkeypatch.context() as patch:
        patch.setattr(script, "HAS_ADDONS", False)
        longer = train(script, "--resume", "--max-timesteps", 30)
    assert read_run(Path("run")).finished
    assert same_weights(train(script, "--resume", "--max-timesteps", 30), longer)
    assert json.loads(Path("run/config.json").read_text())["max_timesteps"] == 30


def test_a_lone_run_that_diverges_prints_one_line(alone, monkeypatch, capfd):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setattr(alone.Agent, "update", lambda *_: {"critic_loss": np.nan})
    with pytest.raises(SystemExit, match="^error: training diverged by step 10"):
        train(alone, "--dataset", DEMO)
    wandb.teardown()
    assert "Traceback" not in capfd.readouterr().err
