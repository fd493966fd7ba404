"""legacy/<id>: the real `d4rl` package behind Gymnasium's interface, so that our tasks can be checked against it."""

import io
import re
from contextlib import redirect_stderr
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec


class Legacy(gym.Env):
    def __init__(self, old: Any, render_mode: str | None) -> None:
        self.old, self.render_mode = old, render_mode
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, old.observation_space.shape, np.float64)
        self.action_space = gym.spaces.Box(old.action_space.low, old.action_space.high)
        self.spec = EnvSpec("legacy", max_episode_steps=getattr(getattr(old, "spec", None), "max_episode_steps", None))
        frames = old.metadata.get("video.frames_per_second", 30)
        self.metadata = {"render_modes": ["human", "rgb_array"], "render_fps": frames}
        if getattr(old, "ref_min_score", None) is not None:
            self.metadata["reference_scores"] = old.ref_min_score, old.ref_max_score
        if getattr(old, "dataset_url", None):
            self.metadata["dataset_url"] = old.dataset_url

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self.old.seed(short_seed := int(self.np_random.integers(2**31)))
            np.random.seed(short_seed)  # antmaze draws its goals from NumPy's global generator
        return np.array(self.old.reset(), np.float64), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, done, info = self.old.step(action)
        truncated = bool(info.get("TimeLimit.truncated"))
        return np.array(obs, np.float64), float(reward), bool(done) and not truncated, truncated, info

    def render(self) -> Any:
        return self.old.render(mode=self.render_mode)

    def close(self) -> None:
        self.old.close()


@cache
def import_d4rl() -> str:
    """Gives the complaints of `import d4rl`, which prints what it cannot import and goes on."""
    with redirect_stderr(io.StringIO()) as output:
        import d4rl  # noqa: F401
    return "; ".join(dict.fromkeys(re.findall(r"suppress this message\.\s+(.*)", output.getvalue())))


def make(task: str, render_mode: str | None) -> gym.Env:
    complaint = ""
    try:
        complaint = import_d4rl()
        import gym as old_gym

        return Legacy(old_gym.make(task), render_mode)
    except Exception as error:  # mujoco_py raises plain exceptions and the compiler's
        cause = f"{error} (on import: {complaint})" if complaint else str(error)
        raise gym.error.DependencyNotInstalled(
            f"the d4rl package cannot build it: {' '.join(cause.split())}"
        ) from error
