"""Defaults for a task that no paper has settings for, and the logs that are refused without a simulator."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import iql
import iql_finetune
import td3_bc
from acting import stored_rows
from helpers import OFFLINE, ROOT, TINY, assert_same_run, python, random_columns, read_checkpoint, refusal, train, write
from plain_offline_rl.files import as_hdf5
from plain_offline_rl.logs.exploration import ENOUGH, unexplained_shares
from plain_offline_rl.logs.extremes import far_cells
from plain_offline_rl.scripts import import_script
from plain_offline_rl.sweeping import sweep
from plain_offline_rl.training.own_tasks import in_agent_units

SCRIPTS = ["td3_bc"]
NONE = ["--env", "none", "--dataset"]


@pytest.mark.only(*OFFLINE)
def test_only_a_task_without_a_paper_gets_the_packages_defaults(script):
    for env in ("none", "Pendulum-v1", "mine:Plant-v0"):
        assert script.parse_args(["--env", env]).normalize
        assert not script.parse_args(["--env", env, "--normalize", "False"]).normalize
    for env in ("antmaze-umaze-v2", "d4rl/pen-human-v1", "D4RL/door/human-v2", "cube-single-play-singletask-v0"):
        assert script.parse_args(["--env", env]) == replace(script.task_settings(env.removeprefix("d4rl/")), env=env)


def test_the_defaults_of_an_own_task_are_the_scripts_whatever_its_paper_is_called():
    source = (ROOT / "algorithms/rebrac.py").read_text(encoding="utf-8")
    Path("mine.py").write_text(
        source.replace('PAPER = "rebrac"', 'PAPER = "mine"').replace("coef=0.4", "coef=7.0"), "utf-8"
    )
    args = import_script(Path("mine.py")).parse_args(["--env", "none"])
    assert (args.actor_bc_coef, args.normalize) == (7, True)


@pytest.mark.only("td3_bc", "iql")
@pytest.mark.parametrize("continuing", [True, False])
def test_a_logs_units_do_not_change_what_is_learnt(script, continuing):
    columns = random_columns(obs_dim=3)
    if continuing:
        columns |= {"terminals": np.zeros(60), "timeouts": np.arange(60) == 59}
    plain = train(script, *NONE, write("plain.npz", columns), folder="plain")
    for number, size in enumerate([2.0**-30, 2.0**30]):
        rewards = size * (columns["rewards"] - 8 * continuing)
        other = columns | {"observations": (columns["observations"] + 4) * [size, 1 / size, 1], "rewards": rewards}
        scaled = train(script, *NONE, write("other.npz", other), folder=f"scaled{number}")
        torch.testing.assert_close(scaled["agent"], plain["agent"], rtol=0, atol=1e-4)


def test_a_flag_for_rewards_is_meant_for_them_as_they_are():
    data = write("data.npz", random_columns())
    assert "reward_scale" in train(iql, *NONE, data)["scaling"]
    assert "reward_scale" not in train(iql, *NONE, data, "--reward-shift=-1", folder="shifted")["scaling"]


@pytest.mark.parametrize("length", [1, 7, 300])
def test_the_shift_adds_the_same_to_an_episode_of_any_length(length):
    scaling = {"reward_scale": torch.tensor(2.0), "reward_shift": torch.tensor(5.0)}
    rows = {"rewards": torch.ones(length), "terminals": torch.arange(length) == length - 1}
    rewards = in_agent_units(rows, {"scaling": scaling, "traits": {"bootstraps_with": 0.9}})["rewards"]
    assert (0.9 ** torch.arange(length) @ (rewards - 2)).item() == pytest.approx(50)


def test_fine_tuning_scales_new_rewards_as_the_datasets():
    columns = random_columns(obs_dim=3, action_dim=1) | {"terminals": np.zeros(60)}
    task = ["--env", "Pendulum-v1", "--dataset", write("data.npz", columns)]
    scaling = train(iql, *task, folder="offline")["scaling"]
    train(iql_finetune, *task, "--init-from", "offline/last.pt", "--buffer-size", 100)
    rows = stored_rows()
    cos, sin, speed = (rows["observations"] * scaling["obs_std"].numpy() + scaling["obs_mean"].numpy()).T
    paid = -(np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.004 * rows["actions"][:, 0] ** 2)
    expected = scaling["reward_scale"].item() * paid + scaling["reward_shift"].item()
    np.testing.assert_allclose(rows["rewards"], expected, atol=1e-4)


OLD_SWEEP = """
import iql, sys
schedule = iql.Agent.schedule
iql.main([*sys.argv[1:], "--run-dir=whole"])
iql.Agent.schedule = lambda agent, step: sys.exit() if step == 15 else schedule(agent, step)
iql.main([*sys.argv[1:], "--run-dir=out/iql-batch_size=16,eval_episodes=2,eval_freq=10,hidden_sizes=16x16,"
    "max_timesteps=20/Pendulum-v1-data_npz/seed-0"])
"""


def test_a_released_run_and_its_sweep_go_on_with_the_settings_that_they_stored(release):
    data = write("data.npz", random_columns(obs_dim=3, action_dim=1))
    old = os.environ | {"PYTHONPATH": str(release("df1e7af"))}
    python("-c", OLD_SWEEP, *TINY, "--env=Pendulum-v1", "--dataset", data, env=old)
    flags = [flag for flag in TINY if flag != "--dataset" and not flag.endswith(".hdf5")]
    runs = "--out out --scripts iql --envs Pendulum-v1 --datasets data.npz --seeds 0 --on-edit keep --"
    sweep.main([*runs.split(), *flags])
    (resumed,) = Path("out").rglob("last.pt")
    assert_same_run(read_checkpoint(resumed), read_checkpoint("whole/last.pt"))


def controlled(noise, rows=1500):
    """A log whose second action is a nonlinear function of the observations."""
    columns = random_columns(rows, 2, 2)
    x, y = columns["observations"].T
    columns["actions"][:, 1] = np.sin(2 * x) * np.tanh(3 * y) + noise * np.random.default_rng(1).normal(size=rows)
    return columns


def test_the_unexplained_share_is_that_of_the_noise():
    columns = controlled(0.5)
    actions = np.c_[columns["actions"], np.full(1500, 7)]
    expected = [1, 0.25 / actions[:, 1].var(), np.nan]
    np.testing.assert_allclose(unexplained_shares(columns["observations"], actions), expected, atol=0.1)


def test_random_actions_are_never_explained_by_chance_in_a_tiny_log():
    rng = np.random.default_rng(0)
    for rows in rng.integers(1, 25, 100):
        shares = unexplained_shares(rng.random((rows, rng.integers(1, 8))), rng.random((rows, 4)))
        assert not (shares < ENOUGH).any()


def test_a_quiet_log_is_refused_unless_it_is_cloned_or_the_user_insists(script):
    quiet = [*NONE, write("quiet.npz", controlled(0.02))]
    message = refusal(script, *TINY, *quiet)
    assert all(part in message for part in ("action 1", "--alpha 0", "--anyway"))
    assert train(script, *quiet, "--alpha", 0, folder="clone")["evals"][-1]["step"] == 20
    train(script, *quiet, "--anyway")
    assert train(script, *quiet, "--resume", "--max-timesteps", 30)["evals"][-1]["step"] == 30


@pytest.mark.parametrize("key", ["observations", "actions", "rewards"])
def test_a_far_cell_in_a_file_that_was_not_converted_is_refused(script, key):
    columns = random_columns()
    columns[key].reshape(60, -1)[5, 0] = -9999
    flags = [*NONE, write("data.npz", columns)]
    assert f"{key}, transition 5, column 0: -9999" in refusal(script, *TINY, *flags)
    assert train(script, *flags, "--anyway")["evals"][-1]["step"] == 20


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(100, 3000), st.floats(0, 0.05), st.sampled_from([-9999, 1e9]), st.floats(-100, 100))
def test_exactly_the_planted_cells_are_far(rows, share, value, level):
    rng = np.random.default_rng(rows)
    column = level + rng.normal(size=rows)
    column[:4] += [32, 16, 8, 4]  # a start-up
    planted = np.isin(np.arange(rows), rng.choice(np.arange(4, rows), max(0, int(share * rows) - 4), replace=False))
    column[planted] = value
    np.testing.assert_array_equal(far_cells(column), planted)


def converted(name, columns, names=("x", "y")):
    facts = {"observation_names": names, "action_low": [-0.1, 0], "action_high": [0.1, 100]}
    Path(name).write_bytes(as_hdf5(columns, facts))
    return name


def test_a_policy_stays_where_the_log_was_although_its_limits_are_wider(script):
    columns = random_columns(obs_dim=2, action_dim=2)
    columns["actions"] = np.c_[0.1 * np.sign(columns["actions"][:, 0]), np.full(60, 20)]
    with warnings.catch_warnings(action="error", category=UserWarning):
        policy = script.make_policy(train(script, *NONE, converted("log.h5", columns), "--actor-lr", 0.1))
    actions = policy(100 * columns["observations"]).astype(float)
    assert abs(actions[:, 0]).max() <= 0.1
    assert actions[:, 1] == pytest.approx(20, abs=1e-4)
    swapped = converted("swapped.h5", columns, ("y", "x"))
    assert "['x', 'y']" in refusal(script, *TINY, *NONE, swapped, "--init-from", "run/last.pt")


class Valve(gym.Env):
    observation_space = gym.spaces.Box(-1e9, 1e9, (1,))
    action_space = gym.spaces.Box(np.array([0.7, -0.1]), np.array([1.1, 0.3]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.normal(0, 1e6, 1), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.np_random.normal(0, 1e6, 1), 0.0, False, False, {}


gym.register("Valve-v0", Valve, max_episode_steps=20)


def test_no_action_leaves_limits_that_float32_cannot_hold():
    columns = random_columns(obs_dim=1, action_dim=2)
    data = write("data.npz", columns | {"actions": [0.9, 0.1] + 0.1 * columns["actions"]})
    assert train(td3_bc, "--env", "Valve-v0", "--dataset", data)["evals"][-1]["episode_length"] == 20
