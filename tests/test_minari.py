"""Minari ids train on the dataset's episodes, and are scored in its environment."""

import os
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest

import td3_bc
from helpers import SMALL, read_evals, refusal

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


def record(env_id, **options):
    """Two episodes as the local dataset mine/test-v0."""
    env, episodes = gym.make(env_id), []
    for seed in range(2):
        first, actions, steps = env.reset(seed=seed)[0], [], []
        while not (steps and any(steps[-1][2:])):
            actions.append(env.action_space.sample())
            steps.append(env.step(actions[-1])[:4])
        obs, rewards, ends, limits = map(list, zip(*steps, strict=True))
        columns = {"actions": actions, "rewards": rewards, "terminations": ends, "truncations": limits}
        episodes.append(minari.data_collector.EpisodeBuffer(observations=stack([first, *obs]), **columns))
    minari.create_dataset_from_buffers("mine/test-v0", episodes, env, jpeg_encoding=False, **options)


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


def test_the_real_door_dataset_trains(script, samples, monkeypatch, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(samples / "datasets/minari"))
    script.main([*SHORT, "--env", "D4RL/door/human-v2"])
    assert "6,729 rows" in capsys.readouterr().out
    last = read_evals("run")[-1]
    assert float(last["normalized_score"]) == pytest.approx(100 * (float(last["return_mean"]) + 45.80706) / 2986.38543)
