"""Score a checkpoint of maddpg.py against acting at random and doing nothing, on the same episodes.

python tools/score_team.py runs/mine/last.pt --episodes 500 --out episodes.json
"""

import copy
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import tyro

from author import script_of
from output import write_whole

sys.path.append(str(Path(__file__).resolve().parents[1] / "benchmark"))
from reporting.tables import markdown  # noqa: E402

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


def play_all(script: ModuleType, path: Path, episodes: int) -> dict[str, Episodes]:
    checkpoint = script.load_checkpoint(path)
    args = script.Args(**checkpoint["args"])
    env = script.make_envs(args)[0]
    spaces = {name: copy.deepcopy(env.action_spaces[name]) for name in env.learners}
    for i, space in enumerate(spaces.values()):
        space.seed(i)
    policies: dict[str, Callable] = {
        "The checkpoint": script.make_policy(checkpoint),
        "Random": lambda _: {name: space.sample() for name, space in spaces.items()},
        "Do nothing": lambda _: {name: nothing(space) for name, space in spaces.items()},
    }
    return {
        name: [script.play(policy, env, args.seed, i) for i in range(episodes)] for name, policy in policies.items()
    }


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


def score_team(script: ModuleType, args: Args) -> None:
    script.require(args.episodes > 1, "--episodes must be at least 2")
    script.require(not args.out or args.out.suffix.lower() == ".json", "--out must end in .json")
    script.set_up_torch("cpu")
    played = play_all(script, args.checkpoint, args.episodes)
    print(markdown(["Policy", "Return ± standard error", "The checkpoint's lead"], compare(played)))
    if args.out:
        write_whole(args.out, json.dumps(plain(played["The checkpoint"]), default=repr).encode())
        print(f"Wrote the checkpoint's {args.episodes:,} episodes to {args.out}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    with script_of(args.checkpoint, args.script, only="maddpg") as script:
        score_team(script, args)


if __name__ == "__main__":
    main()
