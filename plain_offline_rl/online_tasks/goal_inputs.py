"""Shows a policy `achieved_goal` where `observation` lacks it, as AntMaze's lacks the ant's position."""

import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np

from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.contract import Arrays, Env, Row


class WithAchievedGoal(gym.ObservationWrapper):
    """Its `observation` ends in `achieved_goal`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        spaces = env.observation_space.spaces
        size = spaces["observation"].shape[0] + spaces["achieved_goal"].shape[0]
        self.observation_space = gym.spaces.Dict({**spaces, "observation": gym.spaces.Box(-np.inf, np.inf, (size,))})

    def observation(self, observation: Arrays) -> Arrays:
        return observation | {"observation": np.concatenate([observation["observation"], observation["achieved_goal"]])}


def shows_achieved_goal(seen: list[Arrays]) -> bool:
    """Whether each of its entries equals one entry of `observation` throughout."""
    states = np.array([obs["observation"] for obs in seen])
    reached = np.array([obs["achieved_goal"] for obs in seen])
    same = np.isclose(reached[:, :, None], states[:, None, :]).all(0)
    return bool(same.any(1).all())


def trained_size(flags: Row) -> int | None:
    """Of the policy's input, in the checkpoint that is scored or resumed."""
    path = Path(flags["evaluate"] or Path(flags["run_dir"] or "", "last.pt").expanduser())
    if (flags["evaluate"] or flags["resume"]) and path.exists():
        return read_checkpoint(path)["shapes"]["observations"][1]
    return None


def with_whole_state(env: Env, seen: list[Arrays], flags: Row | None) -> Env:
    """A stored run keeps the inputs that it began with."""
    if shows_achieved_goal(seen):
        return env
    if flags and trained_size(flags) == len(seen[0]["observation"]) + len(seen[0]["desired_goal"]):
        warnings.warn("this run began without achieved_goal among its inputs, and stays so. A new run has it")
        return env
    return WithAchievedGoal(env)
