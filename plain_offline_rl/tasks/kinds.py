"""When a script cannot take a task, one line says why, and names the scripts that can."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import gymnasium as gym

from offline_tasks.facts import TaskFacts
from plain_offline_rl.contract import Env, TaskKind
from plain_offline_rl.errors import InputError, reason, require
from plain_offline_rl.scripts import SCRIPTS, our_script

ROBOTICS = r"(gymnasium_robotics:)?(Fetch|HandReach|HandManipulate|PointMaze_|AntMaze_)[\w-]*"
KINDS: dict[str, TaskKind] = {  # of the ids that Gymnasium does not know by itself
    r"[a-z_]+_v\d+|.+:parallel_env": "several agents",
    ROBOTICS: "goals",
    r"(?!antmaze-\w+-play)[a-z0-9-]+-(navigate|stitch|explore|play|noisy)(-oraclerep)?-v0": "goals but no rewards",
    r"(legacy/|d4rl/)?[a-z0-9]+(-[a-z]+)+-v\d": "continuous actions",
}


def task_name(env_id: str) -> str:
    return re.sub("^(legacy|d4rl)/", "", env_id)


def kind_of(env_id: str) -> TaskKind | None:
    for pattern, kind in KINDS.items():
        if re.fullmatch(pattern, env_id):
            return kind
    with suppress(Exception), gym.make(env_id, disable_env_checker=True) as env:  # its fault is being reported already
        if isinstance(env.observation_space, gym.spaces.Dict) and "desired_goal" in env.observation_space.spaces:
            return "goals"
        if isinstance(env.action_space, gym.spaces.Discrete):
            return "discrete actions"
        if isinstance(env.action_space, gym.spaces.Box):
            return "continuous actions"
    return None


def scripts_for(kind: TaskKind) -> str:
    scripts = {name: our_script(name) for name in SCRIPTS}
    kinds = {name: script.traits(script.Args()).get("tasks", "continuous actions") for name, script in scripts.items()}
    return ", ".join(f"{name}.py" for name in kinds if kinds[name] == kind)


@contextmanager
def explaining_task(env_id: str, *wanted: TaskKind) -> Iterator[None]:
    """Around the making of a task that must be of one of these kinds."""
    try:
        yield
    except (InputError, OSError, ModuleNotFoundError, gym.error.Error) as error:
        kind = kind_of(env_id)
        advice = f"is a task with {kind}, for {scripts_for(kind)}. Here: " if kind and kind not in wanted else ""
        raise InputError(f"--env {env_id}: {advice}{reason(error)}") from error


def check_agent_fits(env: Env, env_id: str, agent_class: type) -> None:
    """An agent that takes goals or has memory needs a task that shows them, and the other way round."""
    task: TaskFacts = env.metadata
    takes_goals = getattr(agent_class, "takes_goals", False)
    if "blank_result" not in task and task.get("goals", False) != takes_goals:
        kind: TaskKind = "continuous actions" if takes_goals else "goals but no rewards"
        lack = "sets no goals, which this agent needs" if takes_goals else "sets goals, which this agent does not take"
        raise InputError(f"--env {env_id}: {lack}. It is a task with {kind}, for {scripts_for(kind)}")
    if getattr(agent_class, "has_memory", False) and "other_rewards" in task:
        advice = "Pass its exported file as --dataset, with an --env that pays as the recording did"
        raise InputError(f"--env {env_id}: {task['other_rewards']}, and this policy acts on its rewards. {advice}")
    remedy = "take make_task and the policy's section from"
    shows_goal = task.get("shows") == "goal"
    require(shows_goal or not takes_goals, f"Agent.takes_goals needs a policy that is shown goals: {remedy} gciql.py")
    require(
        task.get("shows") == "memory" or not getattr(agent_class, "has_memory", False),
        f"Agent.has_memory needs a policy that carries the memory: {remedy} dt.py. "
        "Chunks of actions need none: see the recipe in docs/forking.md",
    )
