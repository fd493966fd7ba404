"""--capture-video."""

import importlib
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio
import mujoco
import wandb

from plain_offline_rl.contract import Args, Checkpoint, Env, Row
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.training.tracking import tracked

OPEN_RENDERER = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""


def picture_source(env: Env) -> Any:
    """A team's pictures come from its PettingZoo task."""
    return getattr(env, "task", env)


class Camera(gym.Wrapper):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.source = picture_source(env)
        self.frames: list[Any] = []

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self.frames = [self.source.render()]
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.frames.append(self.source.render())
        return result

    def close(self) -> None:
        self.source.close()


def check_renderer(backend: str) -> None:
    """In another process, as a missing library shows only once it is used, and then prints tracebacks or crashes."""
    trial = subprocess.run([sys.executable, "-c", OPEN_RENDERER], capture_output=True)
    advice = "Without a screen, install OSMesa (apt install libosmesa6) or set MUJOCO_GL=egl"
    require(trial.returncode == 0, f"cannot render with {backend}. {advice}")


def renew_renderer() -> None:
    """`mujoco.Renderer`, which OGBench's arms use, goes by $MUJOCO_GL as it was when MuJoCo was imported."""
    importlib.reload(sys.modules[mujoco.Renderer.__module__].gl_context)


def check_can_render(env: Env, env_id: str) -> None:
    modes = getattr(picture_source(env), "metadata", {}).get("render_modes", [])
    require("rgb_array" in modes, f"--env {env_id} cannot render a video")


def record_video(make_env: Callable[[], Env], play: Callable[[Env], Any], path: Path) -> None:
    """Of the episode that `play` plays in the environment."""
    headless = sys.platform == "linux" and not os.getenv("DISPLAY")
    backend = os.environ.setdefault("MUJOCO_GL", "osmesa" if headless else "glfw")
    with blame(path, (OSError, InputError, gym.error.Error)), Camera(make_env()) as camera:
        if hasattr(camera.unwrapped, "model"):  # of MuJoCo
            check_renderer(backend)
            renew_renderer()
        play(camera)
        fps = camera.source.metadata.get("render_fps", 10)
        with blame():
            imageio.mimwrite(path.resolve(), camera.frames, fps=fps, macro_block_size=2)
    print(f"Video    {path}")


def log_video(args: Args, checkpoint: Checkpoint, result: Row, path: Path) -> None:
    """To a W&B run of its own."""
    settings = asdict(args)
    options = {
        "project": settings.get("wandb_project"),
        "entity": settings.get("wandb_entity"),
        "name": os.getenv("WANDB_NAME", f"{checkpoint['script']}-{args.env}-{args.seed}"),
        "config": settings,
        "dir": path.parent,
    }
    with tracked(options) as run, suppress(OSError, wandb.Error):
        row = result | {"video": wandb.Video(str(path), format="mp4")}
        run.define_metric("*", step_metric="step")
        run.log({f"eval/{key}": row[key] for key in row} | {"step": checkpoint["evals"][-1]["step"]})
