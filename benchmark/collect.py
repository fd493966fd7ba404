"""Roll out a policy and write its transitions in D4RL's layout.

python benchmark/collect.py --checkpoint runs/mine/best.pt --noise 0.1 --rows 100000 --out mine.hdf5

A D4RL file as the checkpoint regenerates that dataset, with the policy that recorded it.
"""

import hashlib
import io
import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
import h5py
import numpy as np
import torch
import tyro
from tqdm import trange

from collecting.mazes import episode_steps, navigate
from collecting.policies import Policy, Recorder, load_clone
from running.scripts import SCRIPTS, author_of, import_script

HDF5 = ".hdf5", ".h5"


@dataclass
class Args:
    out: Path  # the .hdf5 or .h5 file to write
    checkpoint: Path | None = None  # a checkpoint, a D4RL file with its policy, or a clone's .npz; random if not given
    script: Path | None = None  # the fork that wrote the checkpoint; the project's own scripts need not be named
    env: str | None = None  # the task; the checkpoint's if not given
    rows: int = 1_000_000  # number of transitions
    noise: float = 0.0  # standard deviation of Gaussian action noise, as a share of half the action range
    seed: int = 0  # seeds the start states, the noise and random actions
    oracle: bool = False  # in an OGBench point maze: regenerate its navigate data, which has --noise 0.5


def collect(env: Any, policy: Policy, rows: int, noise: float, seed: int) -> dict[str, np.ndarray]:
    """`rows` transitions of consecutive episodes. As in D4RL's files, the last episode may be unfinished."""
    low, high = env.action_space.low, env.action_space.high
    rng = np.random.default_rng([seed, 1])  # a stream apart from the environment's
    data: dict[str, np.ndarray] = {
        "observations": np.empty((rows, *env.observation_space.shape), np.float32),
        "actions": np.empty((rows, len(low)), np.float32),
        "next_observations": np.empty((rows, *env.observation_space.shape), np.float32),
        "rewards": np.empty(rows, np.float32),
        "terminals": np.empty(rows, bool),
        "timeouts": np.empty(rows, bool),
    }
    obs, _ = env.reset(seed=seed)
    for row in trange(rows, unit="row", disable=None):
        action = np.clip(policy(obs) + rng.normal(0, noise, len(low)) * (high - low) / 2, low, high).astype(np.float32)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        values = obs, action, next_obs, reward, terminated, truncated and not terminated
        for column, value in zip(data.values(), values, strict=True):
            column[row] = value
        obs = env.reset()[0] if terminated or truncated else next_obs
    return data


def episode_returns(data: dict[str, np.ndarray]) -> np.ndarray:
    """Of the finished episodes."""
    return np.diff(data["rewards"].cumsum(dtype=np.float64)[data["terminals"] | data["timeouts"]], prepend=0)


def load_actor(script: ModuleType, args: Args) -> tuple[Policy | None, str | None]:
    """The policy that `--checkpoint` holds, and the id of the task to run it in."""
    if args.checkpoint is None:
        return None, args.env
    suffix = args.checkpoint.suffix.lower()
    if suffix not in (".npz", *HDF5):
        checkpoint = script.load_checkpoint(args.checkpoint)
        script.require(
            not getattr(script.Agent, "takes_goals", False), "a policy that needs goals cannot be rolled out"
        )
        script.require("scaling" in checkpoint, "only a single actor with continuous actions can be rolled out")
        torch.manual_seed(args.seed)  # for an actor that samples
        return script.make_policy(checkpoint), args.env or checkpoint["args"]["env"]
    script.require(args.env, f"a policy in an {suffix} file needs --env")
    try:
        return load_clone(args.checkpoint) if suffix == ".npz" else Recorder(args.checkpoint, args.seed), args.env
    except Exception as error:
        raise script.InputError(f"{args.checkpoint}: {error}") from error


def check_fit(script: ModuleType, policy: Policy, env: Any, env_id: str, seed: int) -> None:
    with script.blame(f"the policy does not fit {env_id}"):
        if isinstance(policy, Recorder):
            sizes = env.observation_space.shape + env.action_space.shape
            script.require(
                policy.sizes == sizes, f"its observations and actions have sizes {policy.sizes}, not {sizes}"
            )
        else:
            action = policy(env.reset(seed=seed)[0])
            script.require(action.shape == env.action_space.shape, f"its actions have the shape {action.shape}")


def as_hdf5(data: dict[str, np.ndarray], attributes: dict[str, Any]) -> memoryview:
    """Made in memory, as h5py crashes when a write to the disk fails."""
    contents = io.BytesIO()
    with h5py.File(contents, "w") as file:
        for key, column in data.items():
            file.create_dataset(key, data=column, compression="gzip", shuffle=True)
        file.attrs.update(attributes)
    return contents.getbuffer()


def write_navigation(script: ModuleType, args: Args) -> None:
    fits = re.fullmatch(r"pointmaze-\w+-navigate-v0", args.env or "") and not args.checkpoint
    script.require(fits, "--oracle needs an --env such as pointmaze-medium-navigate-v0, and no --checkpoint")
    with script.blame(f"--env {args.env}", gym.error.Error):
        maze = script.make_env(args.env).unwrapped
    attributes = {"env": args.env, "noise": args.noise, "seed": args.seed, "regenerated_from": "OGBench's oracle"}
    steps = episode_steps(str(args.env))
    episodes = math.ceil(args.rows / steps)
    with script.blame(args.out), script.atomic_write(args.out) as file:
        file.write(as_hdf5(navigate(maze, episodes, steps, args.noise, args.seed), attributes))
    print(f"Wrote {episodes:,} episodes of {steps:,} transitions to {args.out}, in OGBench's layout")


def write_dataset(script: ModuleType, args: Args) -> None:
    script.require(args.out.suffix.lower() in HDF5, "--out must end in .hdf5 or .h5")
    script.require(not args.out.exists(), f"{args.out} already exists")
    script.require(args.rows > 0, "--rows must be at least 1")
    script.require(args.seed >= 0 and 0 <= args.noise < math.inf, "--seed and --noise must be finite and not negative")
    if args.oracle:
        return write_navigation(script, args)
    policy, env_id = load_actor(script, args)
    if not env_id:
        raise script.InputError("give --checkpoint, or --env for random actions")
    try:
        env = script.make_env(env_id)
    except (script.InputError, gym.error.Error, ModuleNotFoundError) as error:
        raise script.InputError(f"--env {env_id}: {error}") from error
    env.action_space.seed(args.seed + 1)
    policy = policy or (lambda _: env.action_space.sample())
    check_fit(script, policy, env, env_id, args.seed)

    attributes = {"env": env_id, "noise": args.noise, "seed": args.seed}
    if isinstance(policy, Recorder):
        attributes["regenerated_from"] = policy.path.name
        attributes["regenerated_from_sha256"] = hashlib.sha256(policy.path.read_bytes()).hexdigest()
    with script.blame(args.out), script.atomic_write(args.out) as file:  # opened first, to fail before the long part
        data = collect(env, policy, args.rows, args.noise, args.seed)
        file.write(as_hdf5(data, attributes))
    returns = episode_returns(data)
    print(f"Wrote {args.rows:,} rows of {env_id} to {args.out}, with {len(returns):,} finished episodes")
    if len(returns):
        print(f"Their return is {returns.mean():.1f} +- {returns.std():.1f}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    torch.set_num_threads(1)
    script = import_script(args.script or SCRIPTS.get(author_of(args.checkpoint) or "", SCRIPTS["td3_bc"]))
    try:
        write_dataset(script, args)
    except script.InputError as error:
        sys.exit(f"error: {' '.join(str(error).split())}")


if __name__ == "__main__":
    main()
