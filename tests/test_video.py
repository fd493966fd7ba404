"""--evaluate --capture-video, without a screen."""

import os
import subprocess
import sys
from pathlib import Path

import imageio
import numpy as np
import pytest

import td3_bc
from helpers import TINY, python, refusal, train

SCRIPTS = ["td3_bc"]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="headless rendering is set up for Linux")


@pytest.fixture
def headless():
    unset = ("DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM", "WANDB_MODE")
    return {name: value for name, value in os.environ.items() if name not in unset}


@pytest.mark.usefixtures("osmesa")
def test_a_video_is_written_beside_the_checkpoint_and_logged(headless):
    train(td3_bc, folder="-my run")
    python(td3_bc.__file__, "--evaluate=-my run/last.pt", "--capture-video", env=headless)
    video = Path("-my run/last.mp4").resolve()
    frames = np.array(imageio.mimread(video), dtype=float)
    assert frames.shape[1:] == (480, 480, 3)
    assert frames[0].std() > 10
    assert np.abs(frames[0] - frames[-1]).max() > 50
    (logged,) = Path("-my run/wandb").glob("offline-run-*/files/media/videos/eval/*.mp4")
    assert logged.read_bytes() == video.read_bytes()


ONE_ARM_STEP = """
import gymnasium as gym, numpy as np, pathlib, td3_bc
from plain_offline_rl.scoring.video import record_video
make = lambda: gym.wrappers.TimeLimit(td3_bc.make_env("cube-single-play-singletask-v0", "rgb_array"), 1)
play = lambda env: td3_bc.evaluate(lambda obs: np.zeros((1, 5)), [env], td3_bc.Args(eval_episodes=1))
record_video(make, play, pathlib.Path("arm.mp4"))
"""


@pytest.mark.usefixtures("osmesa")
def test_a_task_that_uses_mujocos_own_renderer_is_filmed(headless):
    python("-c", ONE_ARM_STEP, env=headless)
    assert imageio.mimread("arm.mp4")[0].std() > 10


FAR_AWAY = """
import numpy as np, td3_bc
for task in ["hopper-medium-v2", "walker2d-medium-v0", "ant-medium-v2"]:
    with td3_bc.make_env(task, "rgb_array") as env:
        env.reset(seed=0)
        data = env.unwrapped.data
        env.unwrapped.set_state(np.r_[15, data.qpos[1:]], data.qvel)
        red, green, _ = env.render().astype(int).T
        assert (red - green > 20).sum() > 500, task  # only the robot is reddish
"""


@pytest.mark.usefixtures("osmesa")
def test_the_camera_follows_the_robot(headless):
    python("-c", FAR_AWAY, env=headless | {"MUJOCO_GL": "osmesa"}, cwd=Path(td3_bc.__file__).parent)


@pytest.mark.usefixtures("osmesa")
def test_training_works_with_a_renderer_chosen_in_the_shell(script):
    assert "Last" in python(script.__file__, *TINY, env=os.environ | {"MUJOCO_GL": "osmesa"})


def test_without_a_renderer_the_error_says_what_to_install(headless):
    train(td3_bc)
    Path("libraries").mkdir()
    for version in ["", *(f".{number}" for number in range(10))]:
        Path(f"libraries/libOSMesa.so{version}").touch()  # which hides the system's, and cannot be loaded
    command = [sys.executable, td3_bc.__file__, "--evaluate", "run/last.pt", "--capture-video"]
    done = subprocess.run(command, env=headless | {"LD_LIBRARY_PATH": "libraries"}, capture_output=True)
    assert done.returncode == 1
    assert b"apt install libosmesa6" in done.stderr
    assert b"Traceback" not in done.stderr
    assert not Path("run/last.mp4").exists()


def test_a_video_needs_a_checkpoint(script):
    assert "--evaluate" in refusal(script, *TINY, "--capture-video")
