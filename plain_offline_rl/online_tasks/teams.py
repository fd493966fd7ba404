"""Any PettingZoo parallel task, in the form that maddpg.py expects of the particle tasks."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from plain_offline_rl.contract import Arrays, Row
from plain_offline_rl.errors import require
from plain_offline_rl.online_tasks.masks import check_masks
from plain_offline_rl.tasks.envs import check_continuous, rendering
from plain_offline_rl.tasks.kinds import explaining_task

ParticleShape = Callable[[Any, Any], Row]
UNKNOWN_ID = "is neither MODULE:parallel_env nor a task of mpe2, such as simple_spread_v4"


class VectorTask:
    """Every agent always observes a vector, of zeros once it has left. `agents` is empty when an episode is over."""

    def __init__(self, task: Any, limit: int | None) -> None:
        self.task = task
        self.limit = limit or 100_000
        self.possible_agents = [name.item() if isinstance(name, np.generic) else name for name in task.possible_agents]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("task"), name)

    def observation_space(self, name: Any) -> gym.Space:
        return gym.spaces.flatten_space(self.task.observation_space(name))

    def as_vectors(self, observations: dict) -> Arrays:
        vectors = {}
        for name in self.possible_agents:
            space = self.task.observation_space(name)
            if not space.is_np_flattenable:  # such an agent can only act at random
                continue
            vector: Any = np.zeros(gym.spaces.flatdim(space))
            if name in observations:
                vector = gym.spaces.flatten(space, observations[name])
            vectors[name] = np.array(vector, np.float32)
        return vectors

    def check_players(self, observations: dict, infos: dict) -> None:
        for name in self.agents:
            check_masks(observations.get(name), infos.get(name))

    def reset(self, **options: Any) -> tuple:
        observations, infos = self.task.reset(**options)
        self.agents = [*self.task.agents]
        self.steps = 0
        self.check_players(observations, infos)
        return self.as_vectors(observations), infos

    def step(self, actions: dict) -> tuple:
        playing = {name: actions[name] for name in self.agents}
        observations, rewards, terminations, truncations, infos = self.task.step(playing)
        self.steps += 1
        over = all(terminations.get(name) or truncations.get(name) for name in self.task.agents)
        self.agents = [] if over or self.steps == self.limit else [*self.task.agents]
        self.check_players(observations, infos)
        rewards = {name: np.array(reward, float).item() for name, reward in rewards.items()}
        return self.as_vectors(observations), rewards, terminations, truncations, infos


def find_shape(task: VectorTask, name: Any, particle_shape: ParticleShape) -> Row:
    space = task.action_space(name)
    seen = task.task.observation_space(name)
    require(seen.is_np_flattenable, f"needs observations that flatten to a vector, but {name} has {seen}")
    shape: Row = {"observations": gym.spaces.flatdim(seen)}
    if isinstance(space, gym.spaces.Discrete):
        count = int(space.n)
        return shape | {"actions": count, "choices": [count], "first": int(space.start)}
    fits = isinstance(space, gym.spaces.Box) and len(space.shape) == 1 and space.is_bounded()
    require(fits, f"needs Discrete or flat, bounded Box actions, but {name} has {space}")
    check_continuous(space)
    if type(task.unwrapped).__module__.startswith("mpe2."):
        return particle_shape(task, name)
    return shape | {"actions": space.shape[0], "choices": [], "low": space.low.tolist(), "high": space.high.tolist()}


class Shapes(Mapping):
    """Each agent's shape, found on demand, as an agent that does not learn may have any spaces."""

    def __init__(self, task: VectorTask, particle_shape: ParticleShape) -> None:
        self.particle_shape = particle_shape
        self.task = task

    def __getitem__(self, name: Any) -> Row:
        return find_shape(self.task, name, self.particle_shape)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.task.possible_agents)

    def __len__(self) -> int:
        return len(self.task.possible_agents)


def make_team_task(
    env_id: str, render_mode: str | None, max_episode_steps: int | None, particle_shape: ParticleShape
) -> tuple[Any, Mapping[Any, Row]]:
    """A `VectorTask`, and its `Shapes`. `particle_shape` gives those of an agent of mpe2."""
    with explaining_task(env_id, "several agents"):
        require(env_id.endswith(":parallel_env"), UNKNOWN_ID)
        module = importlib.import_module(env_id.removesuffix(":parallel_env"))
        require(hasattr(module, "parallel_env"), f"{module.__name__} has no parallel_env")
        task = VectorTask(module.parallel_env(**rendering(render_mode)), max_episode_steps)
        task.reset(seed=0)  # so that an action mask is refused before training
    return task, Shapes(task, particle_shape)
