"""OGBench's tasks and files, against its own package."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import ogbench
import ogbench.utils
import pytest

import gciql
import iql
import td3_bc
from helpers import SMALL, TINY, answer, evaluate, read_evals, refusal, train, write
from offline_tasks import ogbench_tasks
from plain_offline_rl.collecting import collect, manipulation

MAZE = "pointmaze-medium-navigate-v0"
SINGLE = "pointmaze-medium-navigate-singletask-task1-v0"
ORACLE = ["--env", MAZE, "--oracle"]


@pytest.fixture(scope="module")
def columns(tmp_path_factory):
    """Three regenerated episodes, the last of which spends ten rows at the goal of task 1."""
    path = tmp_path_factory.mktemp("maze") / "maze.hdf5"
    collect.main([*ORACLE, "--rows", "3000", "--out", str(path)])
    with h5py.File(path) as file:
        columns = {key: file[key][()] for key in file}
    env = td3_bc.make_env(SINGLE)
    env.reset(seed=0)
    columns["qpos"][2500:2510] = env.unwrapped.cur_goal_xy
    return columns


@pytest.mark.parametrize("task", [MAZE, SINGLE])
def test_a_file_gives_the_transitions_of_ogbenchs_own_loader(columns, task):
    write("maze-val.npz", columns)
    _, theirs, _ = ogbench.make_env_and_datasets(task, dataset_path=str(write("maze.npz", columns)))
    ours = td3_bc.load_dataset("maze.npz", td3_bc.make_env(task))
    assert len(ours["actions"]) == 3000
    for key in ("observations", "actions", "next_observations"):
        np.testing.assert_array_equal(ours[key], theirs[key])
    np.testing.assert_array_equal(
        ours["episode_ends"] & ~ours["terminals"], theirs["terminals"] * theirs.get("masks", 1)
    )
    np.testing.assert_array_equal(ours["terminals"], 1 - theirs.get("masks", np.ones(3000)))
    np.testing.assert_array_equal(ours["rewards"], theirs.get("rewards", np.zeros(3000)))
    assert ours["terminals"].any() == (task == SINGLE)


def test_a_file_with_other_flags_is_not_taken_for_ogbenchs(columns):
    path = write("mine.npz", columns | {"timeouts": columns["terminals"], "terminals": 0 * columns["terminals"]})
    assert "its rewards are missing" in refusal(td3_bc, *TINY, "--env", SINGLE, "--dataset", path)


def test_an_evaluation_needs_only_five_simulators():
    assert len(gciql.make_envs(gciql.Args())) == 5


def test_the_oracle_follows_its_seed_and_crosses_the_maze(columns):
    collect.main([*ORACLE, "--rows", "1000", "--out", "a.hdf5"])
    collect.main([*ORACLE, "--rows", "1000", "--out", "b.hdf5", "--seed", "1"])
    with h5py.File("a.hdf5") as same, h5py.File("b.hdf5") as other:
        np.testing.assert_array_equal(same["observations"], columns["observations"][:1001])
        assert not np.array_equal(other["observations"], same["observations"])
    assert np.flatnonzero(columns["terminals"]).tolist() == [1000, 2001, 3002]
    assert (np.ptp(columns["observations"], 0) > 15).all()
    collect.main([*ORACLE, "--env", "pointmaze-giant-navigate-v0", "--rows", "1", "--out", "giant.hdf5"])
    with h5py.File("giant.hdf5") as giant:
        assert len(giant["actions"]) == 2001
    assert "pointmaze" in refusal(collect, "--oracle", "--env", "hopper-medium-v2", "--out", "c.hdf5")


def test_a_download_goes_to_ogbenchs_cache_once_and_whole(columns, serve, monkeypatch):
    body = write("served.npz", columns).read_bytes()
    cache = Path("~/.ogbench/data").expanduser()
    monkeypatch.setattr(ogbench_tasks, "MIRROR", serve(answer(b"", 404))[0])
    for respond in (answer(body, sent=len(body) // 2), answer(b"<html>"), answer(b"", 404)):
        monkeypatch.setattr(ogbench.utils, "DATASET_URL", serve(respond)[0])
        assert f"save it as {cache / MAZE}.npz" in refusal(gciql, *SMALL)
        assert not list(cache.iterdir())

    url, asked = serve(answer(body))
    monkeypatch.setattr(ogbench.utils, "DATASET_URL", url)
    train(gciql, "--dataset", None, "--max-timesteps", 1, folder="goals")
    train(iql, "--dataset", None, "--max-timesteps", 1, "--env", SINGLE, folder="single")
    assert asked == [f"/{MAZE}.npz"]
    assert (cache / f"{MAZE}.npz").read_bytes() == body
    assert read_evals("goals")[0]["normalized_score"] == read_evals("single")[0]["normalized_score"] == "0.0"


@pytest.mark.parametrize("working", range(3))
def test_the_users_mirror_the_official_host_and_its_mirror_are_tried_in_turn(serve, monkeypatch, working):
    body = write("served.npz", {"actions": np.ones(3)}).read_bytes()
    urls, asked = zip(*(serve(answer(body, 200 if i >= working else 503)) for i in range(3)), strict=True)
    monkeypatch.setenv("D4RL_MIRROR", urls[0])
    monkeypatch.setattr(ogbench_tasks, "MIRROR", urls[2])
    monkeypatch.setattr("ogbench.utils.DATASET_URL", urls[1])
    assert gciql.find_dataset(gciql.Args(), gciql.make_env(MAZE)).read_bytes() == body
    assert list(asked) == [[f"/{MAZE}.npz"] * (i <= working) for i in range(3)]


def test_on_a_python_without_ogbenchs_wheels_the_error_names_one_with_them(monkeypatch):
    monkeypatch.setitem(sys.modules, "ogbench", None)
    monkeypatch.delitem(sys.modules, "offline_tasks.ogbench_tasks")
    monkeypatch.setattr("offline_tasks.sys", SimpleNamespace(version_info=(3, 13, 0)))
    assert "Python 3.12 or older" in refusal(gciql, *TINY, "--env", MAZE)


def test_the_score_is_the_share_of_the_five_goals_that_are_reached():
    envs = gciql.make_envs(gciql.Args())
    maze = gciql.make_env(MAZE).unwrapped

    def oracle(pairs):
        """It tries only for the goals in the maze's upper half."""
        observations, goals = pairs.swapaxes(0, 1)
        steps = [maze.get_oracle_subgoal(xy, goal)[0] for xy, goal in zip(observations, goals, strict=True)]
        near = np.linalg.norm(goals - observations, axis=1, keepdims=True) < 3
        return np.clip(np.where(near, goals, steps) - observations, -1, 1) * (goals[:, 1:] > 10)

    result = evaluate(oracle, envs, 3)
    assert [env.unwrapped.cur_task_id for env in envs] == [1, 2, 3, 4, 5]
    tried = sum(task["goal_xy"][1] > 10 for task in maze.task_infos)
    assert 0 < tried < 5
    assert result["normalized_score"] == pytest.approx(20 * tried) == 100 * result["success_rate"]


@pytest.mark.parametrize("task", [MAZE, "antmaze-medium-navigate-v0", "cube-single-play-singletask-v0"])
def test_an_episode_follows_its_seed_and_leaves_numpys_generator_alone(task):
    env = td3_bc.make_env(task)

    def episode(seed, outer):
        np.random.seed(outer)
        first, info = env.reset(seed=(seed << 32) + 2)
        inputs = first, info.get("goal", first)
        obs, *_ = env.step(np.full(env.action_space.shape, 0.5))
        assert np.random.rand() == np.random.RandomState(outer).rand()
        return np.concatenate([*inputs, obs])

    first = episode(1, outer=0)
    assert not np.array_equal(first, episode(2, outer=0))
    np.testing.assert_array_equal(first, episode(1, outer=5))


@pytest.mark.parametrize(
    ("module", "task", "cause"),
    [
        (gciql, "visual-antmaze-medium-navigate-v0", "images"),
        (gciql, "powderworld-easy-play-v0", "images"),
        (gciql, "pointmaze-medium-navigate-oraclerep-v0", f"oraclerep-v0: its goals .* use {MAZE}"),
        (gciql, SINGLE, "sets no goals"),
        (gciql, "hopper-medium-v2", "sets no goals"),
        (td3_bc, MAZE, "for gciql.py"),
        (gciql, "pointmaze-tiny-navigate-v0", "pointmaze-tiny"),
    ],
)
def test_a_task_of_the_wrong_kind_is_refused(module, task, cause):
    assert re.search(cause, refusal(module, *TINY, "--env", task))


@pytest.mark.parametrize("task", manipulation.STACKING)
def test_the_cubes_oracle_moves_cubes_to_new_places_and_follows_its_seed(task):
    first, again, other = (manipulation.play(task, 1, 250, 0.1, seed) for seed in (0, 0, 1))
    assert np.array_equal(first["actions"], again["actions"])
    assert not np.array_equal(first["actions"], other["actions"])
    assert first["terminals"].nonzero()[0].tolist() == [250]
    is_lifted = (first["qpos"][:, 16::7] > 0.08).any(1)
    assert np.diff(is_lifted.astype(int)).clip(min=0).sum() >= 2
    env = td3_bc.make_env(task.replace("-v0", "-singletask-task1-v0"))
    assert td3_bc.load_dataset(write("cubes.npz", first), env)["rewards"][0] < 0


def test_a_run_that_began_with_other_defaults_keeps_them(columns):
    flags = ["--env", SINGLE, "--dataset", write("maze.npz", columns), "--eval-episodes", 1, "--eval-freq", 20]
    train(iql, *flags, "--expectile", 0.7, "--activation", "relu", "--max-timesteps", 10)
    assert train(iql, *flags, "--resume")["args"]["expectile"] == 0.7
