"""Minari ids: the dataset's own evaluation environment, and its episodes as a file in D4RL's layout."""

import hashlib
import io
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import h5py
import minari
import numpy as np

from offline_tasks import d4rl_cache, minari_folder, no_simulator
from offline_tasks.minari_specs import difference, reward_difference, turned_maze
from offline_tasks.robotics import allow_robotics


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
    columns = {key: np.concatenate([episode[key] for episode in episodes], dtype=np.float32) for key in episodes[0]}
    contents = io.BytesIO()  # as h5py crashes when a write to the disk fails
    with h5py.File(contents, "w") as file:
        file.update(columns)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(scratch, path.name).write_bytes(contents.getbuffer())
        Path(scratch, path.name).replace(path)


def export_path(dataset: minari.MinariDataset) -> Path:
    """In D4RL's cache, under a name that changes when the dataset does."""
    files = sorted(Path(dataset.storage.data_path).rglob("*"))
    stamp = hashlib.sha256(repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]).encode())
    return d4rl_cache() / "minari" / f"{dataset.id.replace('/', '_')}-{stamp.hexdigest()[:8]}.hdf5"


def adopt(source: Path, target: Path) -> None:
    """Move what `target` lacks, each new folder in one step."""
    if not target.exists():
        source.rename(target)
    elif source.is_dir():
        for child in source.iterdir():
            adopt(child, target / child.name)


def download(task: str, folder: str) -> None:
    """Minari takes the folder from its variable alone."""
    before = os.environ.copy()
    os.environ["MINARI_DATASETS_PATH"] = folder
    try:
        minari.load_dataset(task, download=True)
    finally:
        del os.environ["MINARI_DATASETS_PATH"]
        os.environ.update(before)


def load(task: str) -> minari.MinariDataset:
    """A download goes to a scratch folder first, as Minari would take a cut one for the dataset."""
    root = minari_folder()
    if not (root / task / "data").exists():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as scratch:
            download(task, scratch)
            adopt(Path(scratch), root)
    try:
        return minari.load_dataset(task)
    except (OSError, ValueError) as error:
        raise ValueError(f"{error}. If its download was cut, delete {root / task}") from error


def check_spaces(dataset: minari.MinariDataset) -> None:
    if not isinstance(dataset.action_space, gym.spaces.Box):
        raise ValueError(f"the algorithms need continuous actions, not {dataset.action_space}")
    for leaf in leaves(dataset.observation_space):
        if not isinstance(leaf, gym.spaces.Box) or len(leaf.shape) > 1:
            raise ValueError(f"observations must be vectors, not images or choices such as {leaf}")
    if not dataset.total_episodes:
        raise ValueError("it has no episodes")


def recover(dataset: minari.MinariDataset, render_mode: str | None) -> gym.Env | None:
    stored = dataset.storage.metadata.get("eval_env_spec") or dataset.storage.metadata.get("env_spec")
    if not stored:
        return None
    spec = json.loads(stored)
    allow_robotics(spec["entry_point"])
    options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    if dataset.env_spec:
        options |= turned_maze(dataset.env_spec.kwargs, spec["kwargs"])
    return dataset.recover_environment(eval_env=True, disable_env_checker=True, **options)


def make(task: str, render_mode: str | None) -> gym.Env:
    try:
        dataset = load(task)
        check_spaces(dataset)
        env = recover(dataset, render_mode)
        misfit = difference(dataset, env) if env else None
        space = dataset.observation_space
        if env and not misfit and isinstance(space, gym.spaces.Dict):
            space = env.observation_space  # whose keys may be in another order
        path = export_path(dataset)
        if not path.exists():
            export(dataset, space, path)
    except ImportError:
        raise
    except Exception as error:  # Minari, its host and the dataset's environment each have errors of their own
        raise gym.error.Error(f"cannot use this Minari dataset: {str(error) or repr(error)}") from error
    if misfit:
        advice = f"Pass --dataset {path}, with an --env of your own that matches the recording, or with --env none"
        raise gym.error.Error(f"{misfit}, so a score would mean nothing. {advice}")
    if env is None:
        with h5py.File(path) as file:
            env = no_simulator.NoSimulator(
                file["observations"].shape[1:], no_simulator.action_range(file["actions"][()])
            )
    elif other := reward_difference(dataset, env):
        env.metadata = env.metadata | {"other_rewards": other}
    if isinstance(env.observation_space, gym.spaces.Dict):
        env = gym.wrappers.FlattenObservation(env)
    scores = tuple(dataset.storage.metadata.get(key) for key in ("ref_min_score", "ref_max_score"))
    env.metadata = env.metadata | {"dataset_path": str(path)} | ({} if None in scores else {"reference_scores": scores})
    return env
