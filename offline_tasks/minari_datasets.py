"""Minari ids: the dataset's own evaluation environment, and its episodes as a file in D4RL's layout."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np


def leaves(space: gym.Space) -> list[gym.Space]:
    if isinstance(space, gym.spaces.Dict):
        return [leaf for part in space.values() for leaf in leaves(part)]
    return [space]


def flatten(space: gym.Space, observations: Any) -> np.ndarray:
    """What `FlattenObservation` gives, for each step of an episode."""
    if isinstance(space, gym.spaces.Dict):
        return np.hstack([flatten(part, observations[key]) for key, part in space.items()])
    return np.reshape(observations, (len(observations), -1))


def export(dataset: minari.MinariDataset, space: gym.Space, path: Path) -> None:
    episodes = []
    for episode in dataset.iterate_episodes():
        obs, terminals = flatten(space, episode.observations), np.asarray(episode.terminations, bool)
        ends = np.append(episode.truncations[:-1], True).astype(bool)
        episodes.append(
            {"observations": obs[:-1], "next_observations": obs[1:], "actions": episode.actions}
            | {"rewards": episode.rewards, "terminals": terminals, "timeouts": ends & ~terminals}
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # so that a cut export is never taken for whole
        with h5py.File(Path(scratch, path.name), "w") as file:
            for key in episodes[0]:
                file[key] = np.concatenate([episode[key] for episode in episodes], dtype=np.float32)
        Path(scratch, path.name).replace(path)


def export_path(dataset: minari.MinariDataset) -> Path:
    """In D4RL's cache, under a name that changes when the dataset does."""
    files = sorted(Path(dataset.storage.data_path).rglob("*"))
    stamp = hashlib.sha256(repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]).encode())
    cache = Path(os.environ.get("D4RL_DATASET_DIR", "~/.d4rl/datasets")).expanduser()
    return cache / "minari" / f"{dataset.id.replace('/', '_')}-{stamp.hexdigest()[:8]}.hdf5"


def make(task: str, render_mode: str | None) -> gym.Env:
    try:
        dataset = minari.load_dataset(task, download=True)
        if not isinstance(dataset.action_space, gym.spaces.Box):
            raise ValueError(f"the algorithms need continuous actions, not {dataset.action_space}")
        for leaf in leaves(dataset.observation_space):
            if not isinstance(leaf, gym.spaces.Box) or len(leaf.shape) > 1:
                raise ValueError(f"observations must be vectors, not images or choices such as {leaf}")
        if not dataset.total_episodes:
            raise ValueError("it has no episodes")
        env = dataset.recover_environment(eval_env=True, **({"render_mode": render_mode} if render_mode else {}))
        if not (path := export_path(dataset)).exists():
            export(dataset, env.observation_space, path)
    except ImportError:
        raise
    except Exception as error:  # Minari, its host and the dataset's environment each have errors of their own
        raise gym.error.Error(f"cannot use this Minari dataset: {error}") from error
    if isinstance(env.observation_space, gym.spaces.Dict):
        env = gym.wrappers.FlattenObservation(env)
    scores = tuple(dataset.storage.metadata.get(key) for key in ("ref_min_score", "ref_max_score"))
    env.metadata = env.metadata | {"dataset_path": str(path)} | ({} if None in scores else {"reference_scores": scores})
    return env
