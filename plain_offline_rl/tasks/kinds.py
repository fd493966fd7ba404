"""When a script cannot take a task, one line says why, and names the script that can."""

import re
from contextlib import suppress

import gymnasium as gym

from plain_offline_rl.aliases import Args, Env, Script
from plain_offline_rl.errors import InputError, reason, require
from plain_offline_rl.tasks.envs import quiet_mujoco, time_limit
from plain_offline_rl.tasks.goals import load_robotics
from plain_offline_rl.tasks.teams import explaining_particle_ids

SCRIPT_FOR = {
    "continuous actions": "td3",
    "discrete actions": "sarsa",
    "goals": "her",
    "goals but no rewards": "gciql",
    "several agents": "maddpg",
}
ROBOTICS = r"(gymnasium_robotics:)?(Fetch|HandReach|HandManipulate|PointMaze_|AntMaze_)[\w-]*"
KINDS = {  # of the ids that Gymnasium does not know by itself
    r"[a-z_]+_v\d+|.+:parallel_env": "several agents",
    ROBOTICS: "goals",
    r"(?!antmaze-\w+-play)[a-z0-9-]+-(navigate|stitch|explore|play|noisy)(-oraclerep)?-v0": "goals but no rewards",
    r"(legacy/|d4rl/)?[a-z0-9]+(-[a-z]+)+-v\d": "continuous actions",
}


def kind_of(env_id: str) -> str | None:
    """A key of `SCRIPT_FOR`, if one fits."""
    for pattern, kind in KINDS.items():
        if re.fullmatch(pattern, env_id):
            return kind
    with suppress(Exception), gym.make(env_id, disable_env_checker=True) as env:
        if isinstance(env.observation_space, gym.spaces.Dict) and "desired_goal" in env.observation_space.spaces:
            return "goals"
        return {gym.spaces.Discrete: "discrete actions", gym.spaces.Box: "continuous actions"}[type(env.action_space)]
    return None


def advice(script: Script, env_id: str) -> str:
    ours = next((kind for kind, name in SCRIPT_FOR.items() if name == script.PAPER), "continuous actions")
    kind = kind_of(env_id) or ours
    return "" if kind == ours else f"is a task with {kind}, for {SCRIPT_FOR[kind]}.py. Here: "


def make_checked_task(script: Script, args: Args, render_mode: str | None = None) -> Env:
    try:
        if re.fullmatch(ROBOTICS, args.env):  # or else it would crash before a script can see its spaces
            quiet_mujoco()
            load_robotics(args.env)
        with explaining_particle_ids():
            env = script.make_task(args, render_mode)
        require(script.PAPER != "her" or time_limit(env), "has no step limit: give --max-episode-steps")
        fits = args.env == "none" or env.metadata.get("goals", False) == getattr(script.Agent, "takes_goals", False)
        require(fits, "gciql.py needs a task that sets goals, such as OGBench's, and such a task needs gciql.py")
    except (SystemExit, OSError, ModuleNotFoundError, gym.error.Error) as error:
        raise InputError(f"--env {args.env}: {advice(script, args.env)}{reason(error)}") from error
    return env
