"""Minari ids train on the dataset's episodes, and are scored in its environment."""

import os
import re
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest

import dt
import td3_bc
from helpers import SMALL, python, read_evals, refusal
from offline_tasks.robotics import allow_robotics

SCRIPTS = ["td3_bc"]
pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None")
SHORT = [*SMALL, "--max-timesteps", "10", "--run-dir", "run"]


class Observing(gym.Env):
    """Shows random observations, and pays random rewards."""

    def __init__(self, kind):
        vector = gym.spaces.Box(-1, 1, (2,))
        nested = gym.spaces.Dict({"z": vector, "a": gym.spaces.Dict({"y": gym.spaces.Box(3, 4, (3,)), "b": vector})})
        self.observation_space = nested if kind == "dict" else gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.random(), False, False, {}


for kind in ("dict", "image"):
    gym.register(f"Observing_{kind}-v0", "test_minari:Observing", max_episode_steps=6, kwargs={"kind": kind})


def stack(rows):
    return {key: stack([row[key] for row in rows]) for key in rows[0]} if isinstance(rows[0], dict) else np.array(rows)


def record(env, name="mine/test-v0", keep_env=True, seeds=(0, 1), **options):
    """Two episodes as a local dataset."""
    env, episodes = gym.make(env) if isinstance(env, str) else env, []
    for seed in seeds:
        env.action_space.seed(seed)
        first, actions, steps = env.reset(seed=seed)[0], [], []
        while not (steps and any(steps[-1][2:])):
            actions.append(env.action_space.sample())
            steps.append(env.step(actions[-1])[:4])
        obs, rewards, ends, limits = map(list, zip(*steps, strict=True))
        columns = {"actions": actions, "rewards": rewards, "terminations": ends, "truncations": limits}
        episodes.append(minari.data_collector.EpisodeBuffer(observations=stack([first, *obs]), **columns))
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers(
        name, episodes, env if keep_env else None, jpeg_encoding=False, **spaces, **options
    )


def test_dictionaries_are_flattened_alike_in_the_data_and_the_environment():
    record("Observing_dict-v0")
    env = td3_bc.make_env("mine/test-v0")
    data = td3_bc.load_dataset(env.metadata["dataset_path"], env)
    seen = np.array([env.reset(seed=0)[0], *(env.step(np.zeros(2, np.float32))[0] for _ in range(6))])
    np.testing.assert_array_equal(data["observations"][:6], seen[:-1])
    np.testing.assert_array_equal(data["next_observations"][:6], seen[1:])
    assert np.flatnonzero(data["episode_ends"]).tolist() == [5, 11]
    assert not data["terminals"].any()


def test_without_reference_scores_the_raw_return_is_reported_in_the_evaluation_environment(script, capsys):
    record("Pendulum-v1", eval_env=gym.make("Pendulum-v1", max_episode_steps=7))
    script.main([*SHORT, "--env", "mine/test-v0"])
    assert {(row["normalized_score"], row["episode_length"]) for row in read_evals("run")} == {("", "7.0")}
    assert "no reference scores" in capsys.readouterr().out


def test_a_dataset_is_exported_once_and_again_when_it_changes():
    record("Pendulum-v1")
    path = Path(td3_bc.make_env("mine/test-v0").metadata["dataset_path"])
    os.utime(path, (0, 0))
    assert td3_bc.make_env("mine/test-v0").metadata["dataset_path"] == str(path)
    assert path.stat().st_mtime == 0
    minari.delete_dataset("mine/test-v0")
    record("Pendulum-v1", seeds=(2, 3))
    assert Path(td3_bc.make_env("mine/test-v0").metadata["dataset_path"]).read_bytes() != path.read_bytes()


@pytest.mark.parametrize(("env_id", "cause"), [("CartPole-v1", "continuous actions"), ("Observing_image-v0", "images")])
def test_discrete_actions_and_images_are_refused(env_id, cause):
    record(env_id)
    assert cause in refusal(td3_bc, *SHORT, "--env", "mine/test-v0")


def test_a_dataset_that_is_not_local_is_asked_for(monkeypatch):
    monkeypatch.setattr(minari.storage.hosting, "download_dataset", lambda _: record("Pendulum-v1"))
    assert td3_bc.make_env("mine/test-v0").spec.id == "Pendulum-v1"
    monkeypatch.setattr(minari.storage.hosting, "download_dataset", lambda name: int(name))
    assert "cannot use this Minari dataset" in refusal(td3_bc, *SHORT, "--env", "mine/other-v0")


def test_a_cut_download_leaves_nothing_behind(monkeypatch):
    def cut(name):
        record("Pendulum-v1")
        (minari.storage.get_dataset_path(name) / "data/main_data.hdf5").write_bytes(b"half")
        raise ConnectionError("reset")

    monkeypatch.setattr(minari.storage.hosting, "download_dataset", cut)
    assert "reset" in refusal(td3_bc, *SHORT, "--env", "mine/test-v0")
    monkeypatch.setattr(minari.storage.hosting, "download_dataset", lambda _: record("Pendulum-v1"))
    assert td3_bc.make_env("mine/test-v0").spec.id == "Pendulum-v1"
    assert list(minari.list_local_datasets()) == ["mine/test-v0"]


def test_an_id_needs_no_namespace():
    record("Pendulum-v1", "test-v0")
    assert td3_bc.make_env("test-v0").spec.id == "Pendulum-v1"


def test_a_dataset_without_an_environment_trains_without_a_score(script):
    record("Observing_dict-v0", keep_env=False)
    script.main([*SHORT, "--env", "mine/test-v0"])
    assert [(row["step"], row["return_mean"]) for row in read_evals("run")] == [("0", ""), ("10", "")]


U_MAZE = ["11111", "1g001", "11101", "1r001", "11111"]


def cells(rows):
    return [[int(cell) if cell.isdigit() else cell for cell in row] for row in rows]


def maze(rows, max_episode_steps=5, **options):
    return gym.make("gymnasium_robotics:PointMaze_UMaze-v3", max_episode_steps, maze_map=cells(rows), **options)


def test_a_maze_is_scored_with_its_own_cells_goals_and_step_limit():
    record(maze(["11111", "10001", "11101", "10001", "11111"], reset_target=True), eval_env=maze(U_MAZE, 7))
    spec = td3_bc.make_env("mine/test-v0").spec
    assert (spec.kwargs["maze_map"], spec.max_episode_steps) == (cells(U_MAZE), 7)


def test_an_evaluation_maze_that_is_upside_down_is_turned_back():
    record(maze(U_MAZE), eval_env=maze(["11111", "100r1", "10111", "100g1", "11111"]))
    with pytest.warns(UserWarning, match="turned to match"):
        env = td3_bc.make_env("mine/test-v0")
    assert env.unwrapped.maze.maze_map == cells(U_MAZE)


def pendulum(wrapper=None, *arguments, **options):
    env = gym.make("Pendulum-v1", max_episode_steps=5, **options)
    return wrapper(env, *arguments) if wrapper else env


MISFITS = {  # the cause, then the recording's and the evaluation's environment
    "RescaleObservation": lambda: (pendulum(gym.wrappers.RescaleObservation, 0.0, 1.0), pendulum()),
    "RescaleAction": lambda: (pendulum(), pendulum(gym.wrappers.RescaleAction, 0.0, 1.0)),
    "NormalizeObservation": lambda: (pendulum(gym.wrappers.NormalizeObservation), None),
    "g 3.0": lambda: (pendulum(g=3.0), pendulum()),
    "walls": lambda: (maze(U_MAZE), maze(["11111", "1g001", "10001", "1r001", "11111"])),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_an_evaluation_environment_that_does_not_fit_the_recording_is_refused_with_a_way_on(cause):
    recorded, scored = MISFITS[cause]()
    record(recorded, eval_env=scored)
    complaint = refusal(td3_bc, *SHORT, "--env", "mine/test-v0")
    assert cause in complaint
    td3_bc.main([*SHORT, "--env", "none", "--dataset", re.search(r"--dataset (\S+),", complaint)[1], "--anyway"])
    assert read_evals("run")[-1]["step"] == "10"


def test_a_policy_that_acts_on_its_rewards_is_refused_where_the_evaluation_pays_others():
    record(maze(U_MAZE, reward_type="dense"), eval_env=maze(U_MAZE, reward_type="sparse"))
    assert "recorded with dense rewards, but is scored with sparse" in refusal(dt, "--env", "mine/test-v0")
    td3_bc.main([*SHORT, "--env", "mine/test-v0"])
    assert read_evals("run")[-1]["step"] == "10"


def test_a_spelt_out_default_and_a_wrapper_that_only_counts_are_no_difference():
    record(pendulum(gym.wrappers.RecordEpisodeStatistics, g=10.0), eval_env=pendulum())
    assert td3_bc.make_env("mine/test-v0").spec.id == "Pendulum-v1"


def test_datasets_of_fetch_and_the_kitchen_build_their_environments_in_a_new_process():
    allow_robotics("gymnasium_robotics:")
    record(gym.make("FetchReach-v4", 3, disable_env_checker=True), "fetch-v0")
    record(gym.make("FrankaKitchen-v1", 3, disable_env_checker=True, tasks_to_complete=["kettle"]), "kitchen-v0")
    build = (
        "import offline_tasks; print([offline_tasks.make(f'{n}-v0').reset()[0].shape for n in ('kitchen', 'fetch')])"
    )
    assert "[(73,), (16,)]" in python("-c", build)


def test_an_error_without_a_message_is_named(monkeypatch):
    def fail(*_, **__):
        raise AssertionError

    monkeypatch.setattr(minari, "load_dataset", fail)
    assert "AssertionError" in refusal(td3_bc, *SHORT, "--env", "mine/test-v0")


def test_the_real_door_dataset_trains(script, samples, monkeypatch, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(samples / "datasets/minari"))
    script.main([*SHORT, "--env", "D4RL/door/human-v2"])
    assert "6,729 rows" in capsys.readouterr().out
    last = read_evals("run")[-1]
    assert float(last["normalized_score"]) == pytest.approx(100 * (float(last["return_mean"]) + 45.80706) / 2986.38543)
