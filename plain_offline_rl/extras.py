"""All that a script calls in the package. Each call either supplies a feature, or only guards and changes no number."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch._dynamo  # noqa: F401, before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first
from torch import Tensor

import offline_tasks
from plain_offline_rl import checkpoints, downloads, streams
from plain_offline_rl.aliases import Agent, Args, Arrays, Checkpoint, Env, Policy, Row, Script
from plain_offline_rl.scoring import checkpoint, episodes
from plain_offline_rl.sources import read_source
from plain_offline_rl.tasks import datasets, discrete, envs, goals, teams
from plain_offline_rl.training import checks, flags, log_checks, own_tasks, records, speed, warm_start


class LiveScript:
    """A script's names as they are at each moment, however it was started."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


class Extras:
    def __init__(self, names: dict[str, Any]) -> None:
        self.script: Script = LiveScript(names)
        self.source = read_source(Path(names["__file__"]))  # now, as the file may be edited while it runs
        self.anyway = False
        self.args: Args | None = None  # those of the latest command line

    # Other tasks and files
    make_env = staticmethod(envs.make_env)
    discrete_task = staticmethod(discrete.DiscreteTask)
    without_simulator = staticmethod(offline_tasks.without_simulator)
    in_agent_units = staticmethod(own_tasks.in_agent_units)

    def load_dataset(self, path: str | Path, env: Env) -> Arrays:
        for_goals = getattr(self.script.Agent, "takes_goals", False)
        whole_episodes = getattr(self.script.Agent, "whole_episodes", False)
        return datasets.load_dataset(path, env, for_goals, whole_episodes)

    def adapt(self, data: dict[str, Tensor], env: Env, checkpoint: Checkpoint) -> dict[str, Tensor]:
        """For a user's own task or log: check it, keep its names, and choose the units of what the agent sees."""
        if not checkpoint["evals"]:
            attributes = log_checks.read_attributes(checkpoint["args"]["dataset"])
            checkpoint |= {key: attributes[key] for key in log_checks.FACTS if key in attributes}
            if "blank_result" in env.metadata and not self.anyway:
                log_checks.check_log(data, attributes, checkpoint)
        envs.give_locked_actions_a_unit(checkpoint["scaling"])
        own_tasks.choose_units(data, checkpoint)
        return own_tasks.in_agent_units(data, checkpoint)

    def make_goal_env(self, env_id: str, render_mode: str | None, limit: int | None) -> Env:
        return goals.make_goal_env(env_id, render_mode, limit, self.args)

    def make_team_task(self, env_id: str, render_mode: str | None, limit: int | None) -> tuple[Any, dict[Any, Row]]:
        return teams.make_team_task(self.script, env_id, render_mode, limit)

    def official_dataset(self, args: Args, env: Env) -> Path:
        return downloads.official_dataset(args.env, env)

    def evaluate(self, policy: Policy, args: Args) -> Row:
        return episodes.evaluate(policy, episodes.make_envs(self.script, args), args.seed)

    # Flags that few runs use
    speed_up = staticmethod(speed.speed_up)

    def score(self, args: Args) -> None:
        checkpoint.score(self.script, args)

    def starting_point(self, env: Env, args: Args) -> Checkpoint:
        return warm_start.starting_point(self.script, env, args)

    def continuation(self, env: Env, args: Args) -> Checkpoint:
        return warm_start.continuation(self.script, env, args)

    # Guards
    check_dataset = staticmethod(datasets.check_dataset)

    def cli(self, _: type, args: list[str] | None, default: Args, description: str | None = None) -> Args:
        """It stands in for `tyro.cli`."""
        streams.escape_unprintable()
        self.args, self.anyway = flags.parse(self.script, args, default, description)
        return self.args

    def load_checkpoint(self, path: str | Path) -> Checkpoint:
        return checkpoints.load_checkpoint(self.script, path)

    def with_checks(self, launch: Callable[[Args, Path], None], args: Args, folder: Path) -> None:
        checks.with_checks(self.script, launch, args, folder)

    def watch(self, agent: Agent, folder: Path, checkpoint: Checkpoint) -> AbstractContextManager[Any]:
        return records.watch(self.script, self.source, agent, folder, checkpoint)
