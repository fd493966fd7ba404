"""Evaluation in any task that a script does not score by itself."""

import warnings
from typing import Any, Protocol, TypeGuard

import numpy as np
import torch

from plain_offline_rl.aliases import Args, Env, Policy, Row, Script
from plain_offline_rl.errors import require
from plain_offline_rl.tasks.envs import reset_with_long_seed, time_limit

KEPT: dict[Any, list[Env]] = {}  # the latest run's environments, as some take seconds to make


def make_envs(script: Script, args: Args) -> list[Env]:
    """One for each episode of an evaluation. If the task limits how many exist `at_once`, the episodes take turns."""
    key = script.make_task, repr(args)
    if key not in KEPT:
        KEPT.clear()
        env = script.make_task(args)
        episodes = args.eval_episodes
        at_once = min(episodes, env.metadata.get("at_once", episodes))
        envs = [env] + [script.make_task(args) for _ in range(at_once - 1)]
        KEPT[key] = [envs[episode % at_once] for episode in range(episodes)]
    return KEPT[key]


def reset(env: Env, seed: int, episode: int) -> list[Any]:
    """The first inputs of the policy: the observation, and any goal."""
    obs, info = reset_with_long_seed(env, (seed << 32) + episode)
    if not env.metadata.get("goals"):
        return [obs]
    has_goal = np.shape(info.get("goal")) == np.shape(obs)
    require(has_goal, "the task's reset must put a whole observation in info['goal']")
    return [obs, info["goal"]]


class MemoryPolicy(Protocol):
    """It also takes the last reward, and must be told when episodes start, and which of a batch go on."""

    def __call__(self, *inputs: Any) -> np.ndarray: ...
    def reset(self) -> None: ...
    def keep(self, rows: list[int]) -> None: ...


def has_memory(policy: Policy) -> TypeGuard[MemoryPolicy]:
    return hasattr(policy, "reset")


def play(policy: Policy, envs: dict[int, Env], seed: int) -> list[Row]:
    """The episodes with these numbers, side by side."""
    running = {i: reset(env, seed, i) for i, env in envs.items()}
    episodes: dict[int, Row] = {i: {"return": 0.0, "steps": 0} for i in envs}
    if has_memory(policy):
        policy.reset()
        running = {i: [*inputs, 0.0] for i, inputs in running.items()}
    for _ in range(max(100_000, *map(time_limit, envs.values()))):
        playing = list(running)
        actions = policy(*map(np.stack, zip(*running.values(), strict=True)))
        for i, action in zip(playing, actions, strict=True):
            running[i][0], reward, terminated, truncated, info = envs[i].step(action)
            if has_memory(policy):
                running[i][-1] = float(reward)
            episodes[i]["return"] += np.float64(reward)
            episodes[i]["steps"] += 1
            if "success" in info:
                episodes[i]["success"] = episodes[i].get("success") or bool(info["success"])
            if terminated or truncated:
                del running[i]
        if has_memory(policy):
            policy.keep([row for row, i in enumerate(playing) if i in running])
        if not running:
            break
    else:
        warnings.warn("episodes were cut at 100,000 steps: register the environment with max_episode_steps")
    return [*episodes.values()]


@torch.random.fork_rng(devices=[])  # an actor that samples must not move the run's random state
def evaluate(policy: Policy, envs: list[Env], seed: int) -> Row:
    """One episode in each environment. The start states depend on `seed`, and no two seeds share one."""
    if "blank_result" in envs[0].metadata:  # there is no simulator
        return envs[0].metadata["blank_result"]
    torch.default_generator.manual_seed(seed)
    at_once = envs[0].metadata.get("at_once", len(envs))
    episodes = []
    for first in range(0, len(envs), at_once):
        episodes += play(policy, dict(enumerate(envs[first : first + at_once], first)), seed)

    returns = np.array([episode["return"] for episode in episodes])
    successes = [episode["success"] for episode in episodes if "success" in episode]
    scores = np.array(successes) if envs[0].metadata.get("scored_by_success") else returns
    random, expert = envs[0].metadata.get("reference_scores") or (None, None)
    return {
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "normalized_score": None if random is None else 100 * (float(scores.mean()) - random) / (expert - random),
        "normalized_score_std": None if random is None else 100 * float(scores.std()) / (expert - random),
        "episode_length": sum(episode["steps"] for episode in episodes) / len(envs),
        "success_rate": sum(successes) / len(envs) if successes else None,
    }


def describe(result: Row) -> str:
    if result["return_mean"] is None:
        return "no simulator, so no score"
    score = "no reference scores" if result["normalized_score"] is None else f"score {result['normalized_score']:.1f}"
    return f"return {result['return_mean']:.1f} +- {result['return_std']:.1f}, {score}"
