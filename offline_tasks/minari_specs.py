"""Whether a policy that learns from a Minari dataset can be scored in the dataset's evaluation environment."""

import inspect
import json
import warnings
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

FREE_OPTIONS = {  # they set the pictures, the rewards and the ends, and leave what a policy sees and does
    *("render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config"),
    *("reward_type", "continuing_task", "reset_target"),
}
FREE_WRAPPERS = {  # the same; and dictionaries are flattened in any case
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering", "FlattenObservation"),
    *("ClipReward", "NormalizeReward", "TransformReward", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker"),
}


def walls(maze: list[list[Any]] | None) -> list[list[int]]:
    return [[int(cell == 1) for cell in row] for row in maze or []]


def turned_maze(recorded: dict[str, Any], scored: dict[str, Any]) -> dict[str, Any]:
    """Options that turn an evaluation maze back if it is upside down, as that of D4RL/antmaze/umaze is."""
    maze = scored.get("maze_map") or []
    turned = [row[::-1] for row in maze[::-1]]
    if walls(maze) != walls(recorded.get("maze_map")) == walls(turned):
        warnings.warn("the dataset's evaluation maze is upside down, so it is turned to match the recorded one")
        return {"maze_map": turned}
    return {}


def traits(spec: EnvSpec, kind: type) -> dict[str, Any]:
    """What must be the same when recording and when scoring. A maze's start and goal cells need not be."""
    parameters = inspect.signature(kind).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}
    options = {key: value for key, value in (defaults | spec.kwargs).items() if key not in FREE_OPTIONS}
    maze = options.pop("maze_map", None)
    wrappers = [[each.name, each.kwargs] for each in spec.additional_wrappers if each.name not in FREE_WRAPPERS]
    return {"the class": spec.entry_point, "the wrappers": wrappers, "the walls": walls(maze)} | options


def sizes(space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: sizes(part) for key, part in space.items()}
    return gym.spaces.flatdim(space)


def as_stored(value: Any) -> Any:
    """As JSON gives it back, in which a tuple equals a list."""
    return json.loads(json.dumps(value, default=repr))


def difference(dataset: Any, env: gym.Env) -> str | None:
    """The first that would make a score in `env` meaningless, if there is one."""
    measure = sizes if isinstance(dataset.observation_space, gym.spaces.Dict) else gym.spaces.flatdim
    recorded = {"observation sizes": measure(dataset.observation_space), "action shape": dataset.action_space.shape}
    scored = {"observation sizes": measure(env.observation_space), "action shape": env.action_space.shape}
    if dataset.env_spec and env.spec:
        if any(wrapper.name == "NormalizeObservation" for wrapper in dataset.env_spec.additional_wrappers):
            return "it was recorded with NormalizeObservation, whose statistics it does not store"
        recorded = traits(dataset.env_spec, type(env.unwrapped)) | recorded
        scored = traits(env.spec, type(env.unwrapped)) | scored
    for name in recorded | scored:
        then = as_stored(recorded.get(name))
        now = as_stored(scored.get(name))
        if then != now:
            return f"it was recorded with {name} {then}, but its evaluation environment has {now}"
    return None


def reward_difference(dataset: Any, env: gym.Env) -> str | None:
    """How the evaluation pays otherwise than the recording did, if their options or wrappers show that it does."""
    if not (dataset.env_spec and env.spec):
        return None
    parameter = inspect.signature(type(env.unwrapped)).parameters.get("reward_type")
    usual = parameter.default if parameter else "the usual"
    kinds = []
    for spec in (dataset.env_spec, env.spec):
        wrappers = [each.name for each in spec.additional_wrappers if "Reward" in each.name]
        kinds.append(" with ".join([str(spec.kwargs.get("reward_type", usual)), *wrappers]))
    return None if kinds[0] == kinds[1] else f"it was recorded with {kinds[0]} rewards, but is scored with {kinds[1]}"
