"""medium-v2 from the policy that recorded it, medium-expert-v2 with a cloned expert, and medium-replay-v2 from SAC."""

from pathlib import Path

import numpy as np

from plain_offline_rl.collecting.collect import collect
from plain_offline_rl.collecting.policies import Recorder
from plain_offline_rl.collecting.save_buffer import read_buffer
from plain_offline_rl.contract import Arrays
from plain_offline_rl.scripts import our_script
from plain_offline_rl.tasks.envs import make_env
from remaking.sources import draw_action, find, read_arrays

SPREADS = {"halfcheetah": 0.75, "hopper": 0.3, "walker2d": 1.0}  # with which a clone gets the official expert's return
REPLAY_ROWS = {"halfcheetah": 202_000, "hopper": 402_000, "walker2d": 302_000}  # of the official files
SAC = "--dataset-share 0 --critics 2 --critic-steps 1 --layer-norm False --target-entropy -1 --warmup-steps 1000"


def medium(env_id: str, rows: int, sources: Path) -> Arrays:
    robot = env_id.split("-")[0]
    return collect(make_env(env_id), Recorder(find(sources, f"{robot}_medium-v2.hdf5"), 0), rows, 0.0, 0)


def medium_expert(env_id: str, rows: int, sources: Path) -> Arrays:
    """So many medium rows, and then as many of the expert's."""
    robot = env_id.split("-")[0]
    net = read_arrays(sources, f"{robot}-expert-v2.npz")
    first = medium(env_id, rows, sources)
    first["timeouts"][-1] = not first["terminals"][-1]
    rng = np.random.default_rng([0, 2])
    second = collect(make_env(env_id), lambda obs: draw_action(net, obs, rng, SPREADS[robot]), rows, 0.0, 0)
    return {key: np.concatenate([first[key], second[key]]) for key in first}


def medium_replay(env_id: str, rows: int, folder: Path) -> Arrays:
    """The buffer of a SAC run in that folder, which resumes. It is no longer than the official file."""
    steps = min(rows, REPLAY_ROWS[env_id.split("-")[0]])
    run = [f"--env={env_id}", f"--max-timesteps={steps}", "--eval-freq=20000", f"--run-dir={folder}"]
    our_script("rlpd").main([*run, *SAC.split(), "--compile", "--resume"])
    return read_buffer(folder)
