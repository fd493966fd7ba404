"""Minari ids train on the dataset's episodes, and are scored in its environment."""

import os
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest

import td3_bc
from helpers import SMALL, read_evals, refusal

SCRIPTS = ["td3_bc"]
pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None")
SHORT = [*SMALL, "--max-timesteps", "10", "--run-dir", "run"]


class Observing(gym.Env):
    """Shows random observations, and counts them in its reward."""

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
        return self.observation_space.sample(), 1.0, False, False, {}


for kind in ("dict", "image"):
    gym.register(f"Observing_{kind}-v0", "test_minari:Observing", max_episode_steps=6, kwargs={"kind": kind})


def stack(rows):
    return {key: stack([row[key] for row in rows]) for key in rows[0]} if isinstance(rows[0], dict) else np.array(rows)


def record(env, name="mine/test-v0", keep_env=True, **options):
    """Two episodes as a local dataset."""
    env, episodes = gym.make(env) if isinstance(env, str) else env, []
    for seed in range(2):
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
    record("Pendulum-v1")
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


def test_other_walls_in_the_evaluation_environment_are_named():
    def maze(*row):
        return gym.make("gymnasium_robotics:PointMaze_UMaze-v3", maze_map=[[1] * 5, [1, *row, 1], [1] * 5])

    record(maze(0, 0, 0), "same-v0", eval_env=maze("r", 0, "g"))
    record(maze(0, 0, 0), "other-v0", eval_env=maze(0, 0, 1))
    with warnings.catch_warnings(record=True, action="always") as warned:
        td3_bc.make_env("same-v0")
        td3_bc.make_env("other-v0")
    (message,) = (str(warning.message) for warning in warned if "was recorded with" in str(warning.message))
    assert message.startswith("other-v0 was recorded with walls")


def test_a_wrapper_that_the_evaluation_environment_lacks_is_named():
    record(gym.wrappers.RescaleObservation(gym.make("Pendulum-v1"), 0.0, 1.0), eval_env=gym.make("Pendulum-v1"))
    with pytest.warns(UserWarning, match="wrappers .*RescaleObservation"):
        td3_bc.make_env("mine/test-v0")


def test_the_real_door_dataset_trains(script, samples, monkeypatch, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(samples / "datasets/minari"))
    script.main([*SHORT, "--env", "D4RL/door/human-v2"])
    assert "6,729 rows" in capsys.readouterr().out
    last = read_evals("run")[-1]
    assert float(last["normalized_score"]) == pytest.approx(100 * (float(last["return_mean"]) + 45.80706) / 2986.38543)
