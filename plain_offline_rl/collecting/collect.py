"""Roll out a policy and write its transitions in D4RL's layout.

plain-offline-rl collect --checkpoint runs/mine/best.pt --noise 0.1 --rows 100000 --out mine.hdf5

A D4RL file as the checkpoint regenerates that dataset, with the policy that recorded it.
"""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from tqdm import trange

from plain_offline_rl.checkpoints import author_of, read_checkpoint
from plain_offline_rl.collecting.manipulation import STACKING, play
from plain_offline_rl.collecting.navigation import episode_steps, navigate
from plain_offline_rl.collecting.policies import Policy, Recorder, load_clone
from plain_offline_rl.contract import Env, Script
from plain_offline_rl.errors import InputError, blame, require
from plain_offline_rl.files import HDF5, as_hdf5, atomic_write, check_new_dataset, sha256
from plain_offline_rl.scripts import find_script, import_script
from plain_offline_rl.tasks.envs import make_env

COMPRESSED = {"compression": "gzip", "shuffle": True}


@dataclass
class Args:
    out: Path  # the .hdf5 or .h5 file to write
    checkpoint: Path | None = None  # a checkpoint, a D4RL file with its policy, or a clone's .npz; random if not given
    script: Path | None = None  # the fork that wrote the checkpoint; the project's own scripts need not be named
    env: str | None = None  # the task; the checkpoint's if not given
    rows: int = 1_000_000  # number of transitions
    noise: float | None = None  # deviation of Gaussian action noise, in half ranges; 0, or OGBench's with --oracle
    seed: int = 0  # seeds the start states, the noise and random actions
    oracle: bool = False  # regenerate OGBench's data for a point maze, or for one or two cubes


def act(policy: Policy, obs: np.ndarray, reward: float | None) -> np.ndarray:
    """`reward` is that of the last step, and None at the start of an episode."""
    if not hasattr(policy, "reset"):  # as that of an agent with memory has
        return policy(obs)
    if reward is None:
        policy.reset()
    return policy(obs, reward or 0.0)


def collect(env: Env, policy: Policy, rows: int, noise: float, seed: int) -> dict[str, np.ndarray]:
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
    reward = None
    planned: list[np.ndarray] = []  # what is left of a chunk
    for row in trange(rows, unit="row", disable=None):
        action, *planned = planned or np.atleast_2d(act(policy, obs, reward))
        action = action + rng.normal(0, noise, len(low)) * (high - low) / 2
        action = np.clip(action, low, high).astype(np.float32)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        values = obs, action, next_obs, reward, terminated, truncated and not terminated
        for column, value in zip(data.values(), values, strict=True):
            column[row] = value
        obs = next_obs
        if terminated or truncated:
            obs, _ = env.reset()
            reward = None
            planned = []
    return data


def episode_returns(data: dict[str, np.ndarray]) -> np.ndarray:
    """Of the finished episodes."""
    return np.diff(data["rewards"].cumsum(dtype=np.float64)[data["terminals"] | data["timeouts"]], prepend=0)


def load_actor(args: Args) -> tuple[Policy | None, str | None, Script | None]:
    """The policy that `--checkpoint` holds, the id of the task to run it in, and any script that makes that task."""
    path = args.checkpoint
    if path and path.suffix.lower() not in (".npz", *HDF5):
        script = author_of(path, args.script)
        checkpoint = read_checkpoint(path)
        require(not getattr(script.Agent, "takes_goals", False), "a policy that needs goals cannot be rolled out")
        require("scaling" in checkpoint, "only a single actor with continuous actions can be rolled out")
        torch.manual_seed(args.seed)  # for an actor that samples
        return script.load_policy(path), args.env or checkpoint["args"]["env"], script
    script = import_script(find_script(args.script)) if args.script else None
    if not path:
        return None, args.env, script
    require(args.env, f"a policy in an {path.suffix.lower()} file needs --env")
    with blame(path, Exception):
        return load_clone(path) if path.suffix.lower() == ".npz" else Recorder(path, args.seed), args.env, script


def check_fit(policy: Policy, env: Env, env_id: str, seed: int) -> None:
    with blame(f"the policy does not fit {env_id}"):
        if isinstance(policy, Recorder):
            sizes = env.observation_space.shape + env.action_space.shape
            require(policy.sizes == sizes, f"its observations and actions have sizes {policy.sizes}, not {sizes}")
        else:
            action = act(policy, env.reset(seed=seed)[0], None)
            require(action.shape[-1:] == env.action_space.shape, f"its actions have the shape {action.shape}")


def write_oracle_data(args: Args) -> None:
    task = args.env or ""
    is_maze = re.fullmatch(r"pointmaze-\w+-navigate-v0", task)
    known = f"an --env such as pointmaze-medium-navigate-v0, {' or '.join(STACKING)}"
    require((is_maze or task in STACKING) and not args.checkpoint, f"--oracle needs {known}, and no --checkpoint")
    env = make_env(task)
    official_noise = 0.5 if is_maze else 0.1
    noise = official_noise if args.noise is None else args.noise
    attributes = {"env": task, "noise": noise, "seed": args.seed, "regenerated_from": "OGBench's oracle"}
    steps = episode_steps(task)
    episodes = math.ceil(args.rows / steps)
    record = partial(navigate, env.unwrapped) if is_maze else partial(play, task)
    with blame(args.out), atomic_write(args.out) as file:
        file.write(as_hdf5(record(episodes, steps, noise, args.seed), attributes, **COMPRESSED))
    print(f"Wrote {episodes:,} episodes of {steps:,} transitions to {args.out}, in OGBench's layout")


def write_dataset(args: Args) -> None:
    check_new_dataset(args.out)
    require(args.rows > 0, "--rows must be at least 1")
    noise = args.noise or 0.0
    require(args.seed >= 0 and 0 <= noise < math.inf, "--seed and --noise must be finite and not negative")
    if args.oracle:
        return write_oracle_data(args)
    policy, env_id, script = load_actor(args)
    if not env_id:
        raise InputError("give --checkpoint, or --env for random actions")
    env = (script.make_env if script else make_env)(env_id)
    env.action_space.seed(args.seed + 1)
    policy = policy or (lambda _: env.action_space.sample())
    check_fit(policy, env, env_id, args.seed)

    attributes = {"env": env_id, "noise": noise, "seed": args.seed}
    if isinstance(policy, Recorder):
        attributes["regenerated_from"] = policy.path.name
        attributes["regenerated_from_sha256"] = sha256(policy.path)
    with blame(args.out), atomic_write(args.out) as file:  # opened first, to fail before the long part
        data = collect(env, policy, args.rows, noise, args.seed)
        file.write(as_hdf5(data, attributes, **COMPRESSED))
    returns = episode_returns(data)
    print(f"Wrote {args.rows:,} rows of {env_id} to {args.out}, with {len(returns):,} finished episodes")
    if len(returns):
        print(f"Their return is {returns.mean():.1f} +- {returns.std():.1f}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    torch.set_num_threads(1)
    write_dataset(args)
