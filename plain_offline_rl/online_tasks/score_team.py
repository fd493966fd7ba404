"""Score a checkpoint of maddpg.py against acting at random and doing nothing, on the same episodes.

plain-offline-rl score-team runs/mine/last.pt --episodes 500 --out episodes.json
"""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro

from plain_offline_rl.checkpoints import author_of, read_checkpoint
from plain_offline_rl.contract import Env, Row, Script
from plain_offline_rl.errors import require
from plain_offline_rl.files import write_whole
from plain_offline_rl.migrations import config_from
from plain_offline_rl.reporting.markup import markdown

Episodes = list[dict[str, Any]]


@dataclass
class Args:
    checkpoint: tyro.conf.Positional[Path]  # such as a run's last.pt
    episodes: int = 500  # the first of them are the run's own evaluation
    out: Path | None = None  # a .json file for each episode's returns, first and last infos, and actions
    script: Path | None = None  # the fork of maddpg.py that wrote the checkpoint


def nothing(space: Any) -> Any:
    """Zeros, or the nearest action that there is. In the particle tasks that is no force and no word."""
    if isinstance(space, gym.spaces.Discrete):
        return space.start
    return np.zeros_like(space.low).clip(space.low, space.high)


class Recorded:
    """A PettingZoo task that notes, for its latest episode, each agent's return, the actions, and two of the infos."""

    def __init__(self, task: Any) -> None:
        self.task = task

    def __getattr__(self, name: str) -> Any:
        return getattr(self.task, name)

    def reset(self, **options: Any) -> tuple:
        observations, infos = self.task.reset(**options)
        self.record: Row = {"return": 0.0, "returns": dict.fromkeys(self.possible_agents, 0.0), "actions": []}
        self.record["first_info"] = copy.deepcopy(infos)
        return observations, infos

    def step(self, actions: Row) -> tuple:
        observations, rewards, *ends, infos = self.task.step(actions)
        self.record["actions"].append(actions)
        self.record["last_info"] = copy.deepcopy(infos)
        for name, reward in rewards.items():
            self.record["returns"][name] += np.array(reward, float).item()
        return observations, rewards, *ends, infos


def play(policy: Callable, env: Env, seed: int, episode: int) -> Row:
    """The record of a team whose task is `Recorded`, with the learners' mean return."""
    team = env.unwrapped
    splits = np.cumsum([shape["observations"] for shape in team.shapes.values()])[:-1]
    obs, _ = env.reset(seed=np.random.SeedSequence([seed, episode]).generate_state(1).item())
    over = False
    while not over:
        observations = dict(zip(team.shapes, np.split(obs, splits), strict=True))
        obs, reward, _, over, _ = env.step(policy(observations))
        team.task.record["return"] += reward
    return team.task.record


def play_all(script: Script, path: Path, episodes: int) -> dict[str, Episodes]:
    policy = script.load_policy(path)
    args = script.Args(**read_checkpoint(path)["args"])
    env = script.make_task(args)
    env.unwrapped.task = Recorded(env.unwrapped.task)
    spaces = {name: copy.deepcopy(env.unwrapped.task.action_space(name)) for name in env.unwrapped.shapes}
    for i, space in enumerate(spaces.values()):
        space.seed(i)
    policies: dict[str, Callable] = {
        "The checkpoint": policy,
        "Random": lambda _: {name: space.sample() for name, space in spaces.items()},
        "Do nothing": lambda _: {name: nothing(space) for name, space in spaces.items()},
    }
    torch.set_num_threads(1)
    return {name: [play(policy, env, args.seed, i) for i in range(episodes)] for name, policy in policies.items()}


def standard_error(values: np.ndarray) -> float:
    return values.std(ddof=1) / len(values) ** 0.5


def compare(played: dict[str, Episodes]) -> list[list[str]]:
    """For each policy, the learners' mean return, and the checkpoint's lead episode by episode."""
    returns = {name: np.array([episode["return"] for episode in episodes]) for name, episodes in played.items()}
    rows = []
    for name, own in returns.items():
        lead = returns["The checkpoint"] - own
        rows.append([name, *(f"{values.mean():.2f} ± {standard_error(values):.2f}" for values in (own, lead))])
    rows[0][2] = ""
    return rows


def plain(value: Any) -> Any:
    """As JSON can hold it. Whatever else an `info` has becomes its `repr`."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def score_team(script: Script, args: Args) -> None:
    require(args.episodes > 1, "--episodes must be at least 2")
    require(not args.out or args.out.suffix.lower() == ".json", "--out must end in .json")
    played = play_all(script, args.checkpoint, args.episodes)
    print(markdown(["Policy", "Return ± standard error", "The checkpoint's lead"], compare(played)))
    if args.out:
        write_whole(args.out, json.dumps(plain(played["The checkpoint"]), default=repr).encode())
        print(f"Wrote the checkpoint's {args.episodes:,} episodes to {args.out}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    config = config_from(read_checkpoint(args.checkpoint))
    is_team = config["provenance"]["traits"].get("tasks") == "several agents"
    require(is_team, f"this command is for maddpg.py and its forks, not for {config['script']}.py")
    score_team(author_of(args.checkpoint, args.script), args)
