"""--evaluate and --capture-video."""

import importlib
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import imageio
import mujoco
import wandb

from plain_offline_rl.aliases import Args, Checkpoint, Env, Policy, Row, Script
from plain_offline_rl.errors import blame, require
from plain_offline_rl.scoring.episodes import describe
from plain_offline_rl.tasks.envs import check_sizes
from plain_offline_rl.tasks.kinds import make_checked_task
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


def record_video(script: Script, policy: Policy, args: Args, path: Path) -> None:
    """Of the first episode of the script's own evaluation."""
    headless = sys.platform == "linux" and not os.getenv("DISPLAY")
    backend = os.environ.setdefault("MUJOCO_GL", "osmesa" if headless else "glfw")
    faults = OSError, ValueError, RuntimeError, gym.error.Error
    with blame(path, faults), Camera(script.make_task(args, "rgb_array")) as camera:
        if hasattr(camera.unwrapped, "model"):  # of MuJoCo
            check_renderer(backend)
            renew_renderer()
        with patch.object(script, "make_task", lambda *_: camera):
            script.evaluate(policy, replace(args, eval_episodes=1))
        fps = camera.source.metadata.get("render_fps", 10)
        imageio.mimwrite(path.resolve(), camera.frames, fps=fps, macro_block_size=2)
    print(f"Video    {path}")


def check_task(script: Script, env: Env, args: Args, checkpoint: Checkpoint) -> None:
    if "scaling" in checkpoint:
        check_sizes(checkpoint, env)
    else:
        new: Checkpoint = {}
        script.set_up(env, args, new)
        same = new["shapes"] == checkpoint["shapes"]
        require(same, f"the task has {new['shapes']}, but the checkpoint {checkpoint['shapes']}")
    modes = getattr(picture_source(env), "metadata", {}).get("render_modes", [])
    require("rgb_array" in modes or not args.capture_video, f"--env {args.env} cannot render a video")


def log_video(script: Script, args: Args, checkpoint: Checkpoint, result: Row, path: Path) -> None:
    """To a W&B run of its own."""
    with tracked(script, args, path.parent, {}) as run, suppress(Exception):
        row = result | {"video": wandb.Video(str(path), format="mp4")}
        run.log({f"eval/{key}": row[key] for key in row} | {"step": checkpoint["evals"][-1]["step"]})


def score(script: Script, args: Args) -> None:
    path = Path(args.evaluate)
    checkpoint = script.load_checkpoint(path)
    require(args.env != "none", "--evaluate needs a simulator: give --env")
    with make_checked_task(script, args) as env:
        check_task(script, env, args, checkpoint)
    policy = script.make_policy(checkpoint)
    result = script.evaluate(policy, args)
    print(f"{args.env}, {args.eval_episodes} episodes: {describe(result)}")
    if args.capture_video:
        video = path.with_suffix(".mp4")
        record_video(script, policy, args, video)
        log_video(script, args, checkpoint, result, video)
