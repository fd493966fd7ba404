"""The runs behind the results on the pages of the scripts that learn by acting."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plain_offline_rl.collecting import collect
from plain_offline_rl.files import as_hdf5, write_whole
from plain_offline_rl.tasks.envs import make_env


class Check(NamedTuple):
    label: str
    env: str
    flags: str
    seeds: str = "0 1 2"
    write_data: Callable[[Path], None] | None = None  # if it needs a dataset


def write_random_data(path: Path) -> None:
    collect.main(["--env=InvertedPendulum-v5", "--rows=1000", f"--out={path}"])


def write_car_data(path: Path) -> None:
    """About twenty episodes of a noisy push in the direction of travel."""
    data = collect.collect(make_env("MountainCarContinuous-v0"), lambda obs: 0.6 * np.sign(obs[1:]), 3000, 0.5, 0)
    write_whole(path, as_hdf5(data))


def write_maze_data(path: Path) -> None:
    collect.main(["--env=pointmaze-medium-navigate-v0", "--oracle", "--rows=100000", f"--out={path}"])


def write_cube_data(path: Path) -> None:
    collect.main(["--env=cube-single-play-v0", "--oracle", f"--out={path}"])


TEN = "0 1 2 3 4 5 6 7 8 9"
FINETUNE = "--hidden-sizes 64 64 --max-timesteps 30000 --eval-freq 5000 --eval-episodes 20 --compile --normalize False"
PENDULUM = "--max-timesteps 45000"
DDPG = "--critics 1 --policy-noise 0 --policy-freq 1"
CAR = "--hidden-sizes 64 64 --max-timesteps 40000 --warmup-steps 1000 --noise-std 0.3 --eval-freq 10000 --compile"
PUSH = "--cycle-episodes 16 --batch-size 1024 --max-timesteps 520000 --eval-freq 40000 --eval-episodes 50"
TEAM = "--max-timesteps 100000"
CARTPOLE = "--explore-start 1 --explore-end 0.05 --eval-freq 2500"
SAC = "--dataset-share 0 --critics 2 --critic-steps 1 --layer-norm False"
CAR_RLPD = "--critics 2 --target-critics 1 --critic-steps 1 --backup-entropy False --hidden-sizes 64 64"
CAR_RLPD += " --batch-size 128 --actor-lr 1e-3 --critic-lr 1e-3 --temperature-lr 1e-3 --tau 0.05 --warmup-steps 500"
CAR_RLPD += " --max-timesteps 5000 --eval-freq 2500 --eval-episodes 3"
MAZE = "pointmaze-medium-navigate-singletask-task1-v0"
MAZE_QC = "--normalize True --hidden-sizes 64 64 64 --batch-size 128 --actor-lr 1e-3 --critic-lr 1e-3 --flow-steps 5"
MAZE_QC += " --alpha 3 --offline-updates 9000 --max-timesteps 9000 --eval-freq 3000 --eval-episodes 20"
CUBE = "cube-single-play-singletask-task2-v0"
CUBE_QC = "--hidden-sizes 256 256 256 --batch-size 128 --alpha 300 --offline-updates 50000 --max-timesteps 100000"
CUBE_QC += " --eval-freq 12500 --compile"
CHECKS = {  # by script
    "iql_finetune": [
        Check(
            "25,000 steps online",
            "InvertedPendulum-v5",
            f"{FINETUNE} --offline-updates 5000",
            write_data=write_random_data,
        ),
        Check(
            "Offline throughout",
            "InvertedPendulum-v5",
            f"{FINETUNE} --offline-updates 30000",
            write_data=write_random_data,
        ),
    ],
    "qc": [
        Check("Chunks of 5, offline", MAZE, MAZE_QC, write_data=write_maze_data),
        Check("Chunks of 1, offline", MAZE, f"{MAZE_QC} --chunk 1", write_data=write_maze_data),
        Check("QC-FQL", CUBE, CUBE_QC, "0", write_cube_data),
        Check("FQL", CUBE, f"{CUBE_QC} --chunk 1", "0", write_cube_data),
    ],
    "rlpd": [
        Check("Half from the dataset", "MountainCarContinuous-v0", CAR_RLPD, write_data=write_car_data),
        Check("None from it", "MountainCarContinuous-v0", f"{CAR_RLPD} --dataset-share 0", write_data=write_car_data),
    ],
    "td3": [
        Check("TD3", "Pendulum-v1", f"{PENDULUM} --compile"),
        Check("DDPG", "Pendulum-v1", f"{PENDULUM} {DDPG} --compile", "0"),
        Check("Ornstein-Uhlenbeck noise", "MountainCarContinuous-v0", f"{CAR} --noise ou"),
        Check("Gaussian noise", "MountainCarContinuous-v0", CAR),
    ],
    "her": [
        Check("HER", "FetchReach-v4", ""),
        Check("No relabelling", "FetchReach-v4", "--strategy none"),
        Check("HER", "FetchPush-v4", f"{PUSH} --compile", "0"),
    ],
    "maddpg": [
        Check("MADDPG", "simple_spread_v4", TEAM),
        Check("Actors' rate 0", "simple_spread_v4", "--max-timesteps 30000 --actor-lr 0"),
        Check("MADDPG", "simple_speaker_listener_v4", TEAM),
        Check("Actors' rate 0", "simple_speaker_listener_v4", "--max-timesteps 30000 --actor-lr 0"),
    ],
    "sarsa": [
        Check("SARSA", "CliffWalking-v1", "", TEN),
        Check("Expected SARSA", "CliffWalking-v1", "--method expected_sarsa", TEN),
        Check("Q-learning", "CliffWalking-v1", "--method q_learning", TEN),
        Check("Neural SARSA", "CartPole-v1", CARTPOLE),
    ],
}
