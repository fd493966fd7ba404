"""TD3: an actor that maximises the smaller of two critics, learning from its own noisy actions.

Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods",
https://arxiv.org/abs/1802.09477. For DDPG, pass --critics 1 --policy-noise 0 --policy-freq 1.

    python algorithms/td3.py --env Pendulum-v1 --max-timesteps 45000
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.13", "gymnasium[mujoco]>=1.4", "mujoco>=3.17", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "tqdm>=4.66", "imageio>=2.36", "imageio-ffmpeg>=0.5", "filelock>=3.16",
# ]
# ///

import copy
import csv
import hashlib
import importlib
import io
import json
import math
import os
import re
import shlex
import sys
import time
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from functools import cache, partial
from pathlib import Path
from typing import IO, Annotated, Any, Literal
from unittest.mock import Mock

import torch._dynamo  # before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first  # isort: skip
import filelock
import gymnasium as gym
import imageio
import mujoco
import numpy as np
import torch
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

PAPER = "td3"  # the report scores this script, or a fork of it, by that paper's protocol

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint = dict[str, Any]
Policy = Callable[..., np.ndarray]
Env = Any  # a Gymnasium environment whose spaces are flat boxes
Count = Annotated[int, 1, math.inf]  # the two numbers are the lowest and highest values that a flag accepts
Fraction = Annotated[float, 0, 1]
NonNegative = Annotated[float, 0, math.inf]
OnOff = tyro.conf.FlagConversionOff[bool]  # takes True or False, so it can override either default


@dataclass
class Args:
    critics: Count = 2  # number of critics, of which the smallest is the target
    policy_noise: NonNegative = 0.2  # standard deviation of the noise on the target action
    noise_clip: NonNegative = 0.5  # largest size of that noise
    policy_freq: Count = 2  # critic updates per update of the actor and the targets
    noise: Literal["gaussian", "ou"] = "gaussian"  # of exploration: new on each step, or Ornstein-Uhlenbeck
    noise_std: NonNegative = 0.1  # its standard deviation, in units of half the range of an action
    noise_end: Annotated[float | None, 0, math.inf] = None  # what that decays to; it is constant if not given
    noise_decay: Count = 1_000_000  # steps in which the gap to --noise-end shrinks by a factor of e
    warmup_steps: Annotated[int, 0, math.inf] = 25_000  # steps with uniform actions and no update, at the start
    buffer_size: Count = 1_000_000  # transitions kept
    reward_scale: NonNegative = 1.0  # factor on the rewards that the critics learn
    env: str = "Hopper-v5"  # Gymnasium or D4RL id; selects the defaults
    max_episode_steps: Annotated[int | None, 1, math.inf] = None  # step limit of an episode, instead of the task's own
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the noise, the batches and all start states
    max_timesteps: Count = 1_000_000  # number of steps in the environment, each followed by one update
    batch_size: Count = 256  # transitions per update
    discount: Fraction = 0.99  # discount factor
    tau: Fraction = 0.005  # Polyak rate of the target networks
    actor_lr: NonNegative = 3e-4  # learning rate of the actor
    critic_lr: NonNegative = 3e-4  # learning rate of the critics
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (256, 256)  # widths of the hidden layers
    activation: Literal["relu", "elu", "gelu", "silu", "tanh"] = "relu"  # of the hidden layers
    layer_norm: OnOff = False  # layer normalisation in the critics' hidden layers
    eval_freq: Count = 5_000  # steps between evaluations, each of which saves a checkpoint
    eval_episodes: Count = 10  # episodes per evaluation
    evaluate: str | None = None  # score this checkpoint instead of training
    capture_video: bool = False  # with --evaluate: save an episode as an MP4 beside the checkpoint
    run_dir: str | None = None  # folder for the run's files; a new one under runs/ if not given
    resume: bool = False  # continue the run in --run-dir, if there is one
    log_freq: Count = 1_000  # steps between logged losses
    wandb_project: str | None = None  # W&B project; $WANDB_PROJECT if not given
    wandb_entity: str | None = None  # W&B team; $WANDB_ENTITY if not given
    device: str = "cuda" if torch.cuda.is_available() else "cpu"  # where the buffer and the networks live
    compile: bool = False  # compile the whole update: a slower start, then a faster run
    precision: Literal["fp32", "bf16"] = "fp32"  # of the hidden layers' products while training


def task_settings(task: str) -> Args:
    """The defaults for one id."""
    is_easy = task.startswith(("Reacher", "InvertedPendulum", "InvertedDoublePendulum"))
    return Args(warmup_steps=1_000) if is_easy else Args()


def make_task(args: Args, render_mode: str | None = None) -> Env:
    check_kind(args.env, "continuous actions")
    env = make_env(args.env, render_mode)
    if args.max_episode_steps:
        env.set_wrapper_attr("_max_episode_steps", args.max_episode_steps, force=False)  # which may be lower
        env = gym.wrappers.TimeLimit(env, args.max_episode_steps)
    return env


ACTIVATIONS = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


def mlp(inputs: int, outputs: int, args: Args, layer_norm: bool = False) -> nn.Sequential:
    hidden_layer = BFloat16Linear if args.precision == "bf16" else nn.Linear
    net = nn.Sequential()
    for width in args.hidden_sizes:
        net.append(hidden_layer(inputs, width))
        if layer_norm:
            net.append(nn.LayerNorm(width))
        net.append(ACTIVATIONS[args.activation]())
        inputs = width
    return net.append(Linear(inputs, outputs))


def q_values(critics: Iterable[nn.Module], obs: Tensor, action: Tensor) -> Tensor:
    """Each critic's Q(s, a), shaped (critics, batch)."""
    inputs = torch.cat([obs, action], -1)
    return torch.stack([critic(inputs).squeeze(-1) for critic in critics])


class Agent(nn.Module):
    """All its weights, buffers and optimisers are checkpointed. Evaluation calls `actor`, for actions in [-1, 1]."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], args: Args) -> None:
        super().__init__()
        self.args = args
        obs_dim = shapes["observations"][1]
        action_dim = shapes["actions"][1]
        self.actor = mlp(obs_dim, action_dim, args).append(nn.Tanh())
        self.critics = nn.ModuleList(mlp(obs_dim + action_dim, 1, args, args.layer_norm) for _ in range(args.critics))
        self.actor_target = copy.deepcopy(self.actor).requires_grad_(False)
        self.critics_target = copy.deepcopy(self.critics).requires_grad_(False)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), args.actor_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), args.critic_lr, fused=True)
        self.noise = nn.Buffer(torch.zeros(action_dim))  # on the latest action

    def noise_std(self, step: int) -> float:
        args = self.args
        end = args.noise_std if args.noise_end is None else args.noise_end
        return end + (args.noise_std - end) * math.exp(-step / args.noise_decay)

    @torch.no_grad()
    def explore(self, obs: np.ndarray, step: int, starts_episode: bool) -> Tensor:
        """The action that training takes on `step`."""
        if step <= self.args.warmup_steps:
            return 2 * torch.rand_like(self.noise) - 1
        kept = 1 - 0.15 if self.args.noise == "ou" and not starts_episode else 0
        self.noise.copy_(kept * self.noise + self.noise_std(step) * torch.randn_like(self.noise))
        action = self.actor(self.noise.new_tensor(obs)[None])[0]
        return (action + self.noise).clamp(-1, 1)

    def schedule(self, step: int) -> tuple[bool, ...]:
        """Runs before the update of `step`, which counts from 1. Sets any schedule, and returns `update`'s switches."""
        updates = step - self.args.warmup_steps
        return (updates % self.args.policy_freq == 0,)

    def update(self, data: Tensors, update_actor: bool) -> Tensors:
        """One training step. What it returns is logged under `losses/`.

        `minimize` computes fresh gradients for one optimiser's parameters alone, and takes that optimiser's step.
        """
        args = self.args
        batch = sample(data, args.batch_size)
        obs = batch["observations"]
        action = batch["actions"]
        next_obs = batch["next_observations"]

        # Critics: clipped double Q-learning, with a smoothed target action
        with torch.no_grad():
            noise = args.policy_noise * torch.randn_like(action)
            noise = noise.clamp(-args.noise_clip, args.noise_clip)
            next_action = (self.actor_target(next_obs) + noise).clamp(-1, 1)
            next_q = q_values(self.critics_target, next_obs, next_action).amin(0)
            target_q = args.reward_scale * batch["rewards"] + args.discount * (1 - batch["terminals"]) * next_q
        qs = q_values(self.critics, obs, action)
        critic_loss = (qs - target_q).square().mean(1).sum()
        minimize(critic_loss, self.critic_optimizer)
        metrics = {"critic_loss": critic_loss, "q_mean": qs.mean()}

        # Actor: maximise the first critic's Q(s, π(s))
        if update_actor:
            actor_loss = -q_values([self.critics[0]], obs, self.actor(obs)).mean()
            minimize(actor_loss, self.actor_optimizer)
            polyak(self.actor_target, self.actor, args.tau)
            polyak(self.critics_target, self.critics, args.tau)
            metrics["actor_loss"] = actor_loss
        return metrics


def set_up(env: Env, args: Args, checkpoint: Checkpoint) -> tuple[Agent, Tensors]:
    """A new agent, and the rows that its buffer starts with."""
    check_device(args)
    if args.max_timesteps <= args.warmup_steps:
        warnings.warn(f"all steps are within --warmup-steps {args.warmup_steps}, so this run makes no update")
    data = no_rows(env)
    checkpoint["scaling"] = find_scaling(env)
    checkpoint["shapes"] = {key: tuple(column.shape) for key, column in data.items()}
    with torch.device(args.device):
        return Agent(checkpoint["shapes"], args), data


def fit(agent: Agent, data: Tensors, envs: list[Env], run: wandb.Run, folder: Path, checkpoint: Checkpoint) -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = Args(**checkpoint["args"])
    player = Player(InAgentUnits(make_task(args), checkpoint["scaling"]), checkpoint)
    buffer = Buffer(data, folder, checkpoint)
    update = compile_update(agent, buffer.data, args.device) if args.compile else agent.update
    progress = Progress(run, folder, checkpoint)
    metrics: Tensors = {}
    for step in progress.steps:
        if step > 0:
            action = agent.explore(player.obs, step, starts_episode=not player.episode)
            buffer.add(player.step(action.tolist()))
        if step > args.warmup_steps:
            switches = agent.schedule(step)
            metrics |= update(buffer.data, *switches)

        evaluating = step % args.eval_freq == 0 or step == args.max_timesteps
        if evaluating or step % args.log_freq == 0:
            progress.log_losses(step, metrics, agent)
            log(run, "charts", {"step": step, "noise_std": agent.noise_std(step)})
        if evaluating:
            checkpoint |= snapshot(agent, args.device) | player.snapshot() | buffer.save()
            result = evaluate(make_policy(checkpoint), envs, args.seed)
            progress.record(step, result | player.result())


# ======== The algorithm ends here. Each section below is identical in every script that has it. ========


# ---- Errors
class InputError(ValueError):
    """A fault in what the user gave us. `main` prints it as one line; any other exception keeps its traceback."""


@contextmanager
def blame(subject: object, faults: Any = (OSError, ValueError, RuntimeError)) -> Iterator[None]:
    """Report `faults` raised inside as a fault of `subject`: a file, a flag or an id. Anything else is a bug."""
    try:
        yield
    except faults as error:
        raise InputError(f"{subject}: {error}") from error


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


# ---- Optimisation
def minimize(loss: Tensor, optimizer: torch.optim.Optimizer, max_norm: float | None = None) -> None:
    """Backward pass and step, for this optimiser's parameters alone. `max_norm` clips their gradient."""
    params = [param for group in optimizer.param_groups for param in group["params"] if param.requires_grad]
    optimizer.zero_grad()
    loss.backward(inputs=params)
    if max_norm is not None:
        nn.utils.clip_grad_norm_(params, max_norm)
    optimizer.step()


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.lerp_(new, tau)


# ---- Precision and compiling
Linear = nn.Linear  # the float32 counterpart of the layer below


class BFloat16Linear(nn.Linear):
    """Only the product is in bfloat16, and only while training."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        product = x.bfloat16() @ self.weight.bfloat16().T
        return product.float() if self.bias is None else product + self.bias


def compile_update(agent: Agent, data: Tensors, device: str) -> Callable[..., Tensors]:
    """A faster `agent.update`, which draws the same random numbers."""
    try:
        import fast_update
    except ModuleNotFoundError:
        return torch.compile(agent.update, options={"fallback_random": True})
    return fast_update.compile_update(agent, data, device)


def check_device(args: Args) -> None:
    with blame(f"--device {args.device}", Exception):
        probe = torch.zeros(1, device=args.device)
    with blame("--compile needs a C++ compiler, such as g++"):
        torch.compile(torch.neg, disable=not args.compile)(probe)
    has_bf16 = torch.cuda.is_bf16_supported(False) if probe.is_cuda else HAS_BF16
    if args.precision == "bf16" and not has_bf16:
        warnings.warn(f"this {args.device} has no bf16 instructions, so --precision bf16 slows it down")


# ---- CPU settings
HAS_BF16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "bf16"))  # on x86 and on Arm


def set_up_torch(device: str) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)  # more gain little on networks this small, and cost much when runs share the cores
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay to sizes that some CPUs are slow at
    if device == "cpu" and HAS_BF16:
        torch.set_float32_matmul_precision("medium")  # hands products to oneDNN, which is twice as fast on AMD's CPUs
        thirds = torch.eye(256) / 3
        if not thirds.equal(thirds @ torch.eye(256)):  # on others it would round them
            torch.set_float32_matmul_precision("highest")


# ---- Task
ROBOTS = {  # Gymnasium's id, the model that D4RL used, and D4RL's random and expert returns
    "hopper": ("Hopper-v5", "hopper.xml", (-20.272305, 3234.3)),
    "halfcheetah": ("HalfCheetah-v5", "half_cheetah.xml", (-280.178953, 12135.0)),
    "walker2d": ("Walker2d-v5", "walker2d.xml", (1.629008, 4592.3)),
}
LOCOMOTION_ID = rf"({'|'.join(ROBOTS)})-(random|medium|expert|medium-replay|medium-expert|full-replay)-v2"


class D4RLPhysics(gym.Wrapper):
    """Turns a Gymnasium robot back into the one that MuJoCo 2.1 simulated when D4RL was recorded."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        model = env.unwrapped.model

        # A capsule weighed as much as a cylinder that is longer by its radius
        spec = mujoco.MjSpec.from_file(env.unwrapped.fullpath)
        for i, geom in enumerate(spec.geoms):
            if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
                geom.type = mujoco.mjtGeom.mjGEOM_CYLINDER
                geom.size[1] = model.geom_size[i, 1] + geom.size[0] / 2
                geom.fromto[0] = np.nan  # so that the next three lines place it
                geom.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
                geom.pos = model.geom_pos[i]
                geom.quat = model.geom_quat[i]
        legacy = spec.compile()
        model.body_mass = legacy.body_mass
        model.body_inertia = legacy.body_inertia
        model.body_ipos = legacy.body_ipos
        model.body_iquat = legacy.body_iquat

        model.geom("floor").margin = 0  # the larger of two contact margins counted, where now they add up
        mujoco.mj_setConst(model, env.unwrapped.data)

    def step(self, action: np.ndarray) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(np.clip(action, -1, 1))
        reward = float(reward) + terminated  # the last step earned the alive bonus too
        return obs, reward, terminated, truncated, info


def more_tasks() -> Any:
    with blame("needs offline_tasks, which plain-offline-rl's requirements.txt installs", ImportError):
        return importlib.import_module("offline_tasks")


def make_env(env_id: str, render_mode: str | None = None) -> Env:
    """The environment that scores are measured in. Its metadata has any reference scores and official dataset."""
    mujoco.set_mju_user_warning(warnings.warn)  # instead of a log file in the working folder
    warnings.filterwarnings("ignore", message=".*settotalmass")
    locomotion = re.fullmatch(LOCOMOTION_ID, env_id)
    if locomotion:
        robot, kind = locomotion.groups()
        gym_id, xml_file, scores = ROBOTS[robot]
        env: Env = gym.make(gym_id, xml_file=xml_file, render_mode=render_mode, camera_name="track")
        env = D4RLPhysics(env)
        url = (
            f"http://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2/{robot}_{kind.replace('-', '_')}-v2.hdf5"
        )
        env.metadata = env.metadata | {"reference_scores": scores, "dataset_url": url}
    elif env_id in gym.registry or ":" in env_id:
        options: Row = {"render_mode": render_mode} if render_mode else {}
        env = gym.make(env_id, disable_env_checker=True, **options)  # the checker breaks if `reset` has to try twice
    else:
        env = more_tasks().make(env_id, render_mode)

    for space in (env.observation_space, env.action_space):
        flat = isinstance(space, gym.spaces.Box) and len(space.shape) == 1
        require(flat, f"needs flat Box spaces, but has {space}")
    require(env.action_space.is_bounded(), "needs bounded actions")
    return env


# ---- Acting
class Player:
    """Takes training's steps, episode after episode.

    Few simulators can be saved. So each episode has a seed, and a resumed run repeats the unfinished one's actions.
    """

    def __init__(self, env: Env, checkpoint: Checkpoint) -> None:
        self.env = env
        self.limit = getattr(env.spec, "max_episode_steps", None) or 100_000
        self.seed = checkpoint["args"]["seed"]
        saved = checkpoint.get("player", {"episodes": 0, "returns": []})
        self.episodes = saved["episodes"]  # that have ended
        self.returns = deque(saved["returns"], maxlen=100)
        self.begin_episode()
        if "actions" in saved:
            for action in saved["actions"].tolist():
                self.step(action)
            if self.obs.tolist() != saved["obs"]:
                warnings.warn("the task does not repeat for a seed, so this run will differ from an unbroken one")

    def begin_episode(self) -> None:
        seed = np.random.SeedSequence([self.seed, self.episodes, 1]).generate_state(1).item()
        obs, _ = self.env.reset(seed=seed)
        self.obs = np.array(obs)  # a copy, as some environments reuse their array
        self.episode: list[Row] = []

    def step(self, action: Any) -> Row:
        """The transition, which is also added to `episode`. At an end, that becomes `finished` and another begins."""
        action = np.array(action, self.env.action_space.dtype)
        next_obs, reward, terminated, truncated, info = self.env.step(action.copy()[()])
        row = {
            "observations": self.obs,
            "actions": action,
            "rewards": np.array(reward, float).item(),
            "next_observations": np.array(next_obs),
            "terminals": bool(terminated),
            "episode_ends": bool(terminated or truncated) or len(self.episode) + 1 == self.limit,
            "info": info,
        }
        self.obs = row["next_observations"]
        self.episode.append(row)
        if row["episode_ends"]:
            self.episodes += 1
            self.returns.append(sum(row["rewards"] for row in self.episode))
            self.finished = self.episode
            self.begin_episode()
        return row

    def result(self) -> Row:
        """Columns for `evals.csv`. The return is the mean of the latest hundred episodes, with their exploration."""
        mean = sum(self.returns) / len(self.returns) if self.returns else None
        return {"training_episodes": self.episodes, "training_return": mean}

    def snapshot(self) -> Checkpoint:
        actions = torch.from_numpy(np.array([row["actions"] for row in self.episode]))
        state = {
            "episodes": self.episodes,
            "returns": [*self.returns],
            "actions": actions,
            "obs": self.obs.tolist(),
        }
        return {"player": state}


# ---- Agent's units
class InAgentUnits(gym.Wrapper):
    """The task as the networks see it, by a checkpoint's `scaling`."""

    def __init__(self, env: Env, scaling: Tensors) -> None:
        super().__init__(env)
        self.scaling = {key: value.numpy() for key, value in scaling.items()}
        self.action_space = gym.spaces.Box(-1, 1, env.action_space.shape)

    def scaled(self, obs: np.ndarray) -> np.ndarray:
        return (np.asarray(obs, np.float32) - self.scaling["obs_mean"]) / self.scaling["obs_std"]

    def reset(self, **options: Any) -> tuple:
        obs, info = self.env.reset(**options)
        return self.scaled(obs), info

    def step(self, action: np.ndarray) -> tuple:
        obs, *rest = self.env.step(self.scaling["action_center"] + self.scaling["action_radius"] * action)
        return self.scaled(obs), *rest


# ---- Replay buffer
def no_rows(env: Env, **more: tuple[int, ...]) -> Tensors:
    """The columns of a dataset for this task, with any `more` of the given shapes."""
    shapes = {
        "observations": env.observation_space.shape,
        "actions": env.action_space.shape,
        "rewards": (),
        "next_observations": env.observation_space.shape,
        "terminals": (),
        "episode_ends": (),
    }
    return {key: torch.zeros(0, *shape) for key, shape in (shapes | more).items()}


def sample_rows(data: Tensors, n: int) -> Tensor:
    return torch.randint(2**62, (n,), device=data["size"].device) % data["size"]


def take(data: Tensors, rows: Tensor) -> Tensors:
    return {key: column.index_select(0, rows) for key, column in data.items() if key != "size"}


def sample(data: Tensors, n: int) -> Tensors:
    return take(data, sample_rows(data, n))


class Buffer:
    """A ring of the latest rows. `data` has its columns, and `size`, a tensor so that a compiled update sees it grow.

    It is kept beside the checkpoints, in `buffer/`. Each checkpoint adds one file, with the rows since the one before.
    """

    def __init__(self, start: Tensors, folder: Path, checkpoint: Checkpoint) -> None:
        args = checkpoint["args"]
        self.capacity = args["buffer_size"]
        self.folder = folder / "buffer"
        self.columns: Tensors = {}
        for key, column in start.items():
            shape = self.capacity, *column.shape[1:]
            with blame(f"--buffer-size {self.capacity}"):
                self.columns[key] = column.new_empty(shape, device=args["device"])
            self.columns[key][: len(column)] = column
        self.count = len(start["actions"])  # of all rows so far, those that were overwritten included
        self.parts: list[tuple[int, int]] = checkpoint.get("buffer", [])  # where the rows of each file start and end
        for first, end in self.parts:
            self.load(first, end)
            self.count = end
        self.saved = self.count
        size = torch.tensor(min(self.count, self.capacity), device=args["device"])
        self.data = self.columns | {"size": size}

    def add(self, row: Row) -> None:
        """It keeps the keys that it has columns for."""
        for key, column in self.columns.items():
            column[self.count % self.capacity] = torch.as_tensor(row[key])
        self.count += 1
        self.data["size"].fill_(min(self.count, self.capacity))

    def places(self, first: int, end: int) -> Tensor:
        return torch.arange(first, end, device=self.columns["actions"].device) % self.capacity

    def path(self, first: int, end: int) -> Path:
        return self.folder / f"rows-{first}-{end}.npz"

    def load(self, first: int, end: int) -> None:
        path = self.path(first, end)
        with blame(f"cannot read the buffer's {path}", Exception), np.load(path, allow_pickle=False) as file:
            for key, column in self.columns.items():
                column[self.places(first, end)] = torch.from_numpy(file[key]).to(column.device)

    def save(self) -> Checkpoint:
        """Write the new rows, and remove the files that the latest checkpoint does not need."""
        oldest = self.count - self.capacity
        first = max(self.saved, oldest)
        needed = {self.path(*part) for part in self.parts}
        with blame(f"cannot save the buffer in {self.folder}"):
            for path in set(self.folder.glob("rows-*-*.npz*")) - needed:
                path.unlink()
            if first < self.count:
                rows: Row = take(self.columns, self.places(first, self.count))
                with atomic_write(self.path(first, self.count)) as file:
                    np.savez(file, **{key: column.cpu() for key, column in rows.items()})
                self.parts = [part for part in self.parts if part[1] > oldest] + [(first, self.count)]
        self.saved = self.count
        return {"buffer": self.parts}


# ---- Policy
def find_scaling(env: Env) -> Tensors:
    """From the task's units to the agent's, in which actions lie in [-1, 1]. It leaves observations as they are."""
    low = torch.tensor(env.action_space.low).float()
    high = torch.tensor(env.action_space.high).float()
    return {
        "obs_mean": torch.zeros(env.observation_space.shape),
        "obs_std": torch.ones(env.observation_space.shape),
        "action_center": (high + low) / 2,
        "action_radius": (high - low) / 2,
    }


@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the actor on the CPU, from a raw observation and any goal, or batches of them, to the task's action."""
    agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).cpu().eval()
    restore(agent, "cpu", checkpoint)
    scaling = checkpoint["scaling"]

    @torch.inference_mode()
    def policy(obs: np.ndarray, *goal: np.ndarray) -> np.ndarray:
        raw = torch.from_numpy(np.array([obs, *goal], np.float32))
        inputs = (raw - scaling["obs_mean"]) / scaling["obs_std"]
        actions = agent.actor(*map(torch.atleast_2d, inputs))
        actions = (scaling["action_center"] + scaling["action_radius"] * actions).numpy()
        return actions if np.ndim(obs) > 1 else actions[0]

    return policy


def check_sizes(checkpoint: Checkpoint, env: Env) -> None:
    sizes = env.observation_space.shape + env.action_space.shape
    trained = len(checkpoint["scaling"]["obs_mean"]), len(checkpoint["scaling"]["action_center"])
    require(sizes == trained, f"the task has observations and actions of sizes {sizes}, but the checkpoint {trained}")


# ---- Evaluation
def time_limit(env: Env) -> int:
    """In steps, or 0 if there is none."""
    return getattr(env.spec, "max_episode_steps", None) or 0


def reset(env: Env, seed: int, episode: int) -> list[np.ndarray]:
    """The first inputs of the policy: the observation, and any goal."""
    try:
        obs, info = env.reset(seed=(seed << 32) + episode)
    except (ValueError, TypeError, OverflowError):  # its generator takes only 32 bits, as NumPy's RandomState does
        short = np.random.SeedSequence([seed, episode]).generate_state(1)
        obs, info = env.reset(seed=short.item())
    if not env.metadata.get("goals"):
        return [obs]
    require(
        np.shape(info.get("goal")) == np.shape(obs), "the task's reset must put a whole observation in info['goal']"
    )
    return [obs, info["goal"]]


def play(policy: Policy, envs: dict[int, Env], seed: int) -> list[Row]:
    """The episodes with these numbers, side by side."""
    running = {i: reset(env, seed, i) for i, env in envs.items()}
    episodes: dict[int, Row] = {i: {"return": 0.0, "steps": 0} for i in envs}
    for _ in range(max(100_000, *map(time_limit, envs.values()))):
        actions = policy(*np.stack([*running.values()], 1))
        for i, action in zip(list(running), actions, strict=True):
            running[i][0], reward, terminated, truncated, info = envs[i].step(action)
            episodes[i]["return"] += np.float64(reward)
            episodes[i]["steps"] += 1
            if "success" in info:
                episodes[i]["success"] = episodes[i].get("success") or bool(info["success"])
            if terminated or truncated:
                del running[i]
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


# ---- Scoring a checkpoint
def load_policy(path: str | Path) -> Policy:
    """A function from what the environment gives to the action for `env.step`. See `make_policy`."""
    return make_policy(load_checkpoint(path))


def make_envs(args: Args) -> list[Env]:
    """One for each episode of an evaluation. If the task limits how many exist `at_once`, the episodes take turns."""
    with blame(f"--env {args.env}", (InputError, OSError, ModuleNotFoundError, gym.error.Error)):
        env = make_task(args)
        episodes = args.eval_episodes
        at_once = min(episodes, env.metadata.get("at_once", episodes))
        envs = [env] + [make_task(args) for _ in range(at_once - 1)]
        return [envs[episode % at_once] for episode in range(episodes)]


def describe(result: Row) -> str:
    if result["return_mean"] is None:
        return "no simulator, so no score"
    score = "no reference scores" if result["normalized_score"] is None else f"score {result['normalized_score']:.1f}"
    return f"return {result['return_mean']:.1f} +- {result['return_std']:.1f}, {score}"


def record_video(policy: Policy, args: Args, path: Path) -> None:
    headless = sys.platform == "linux" and not os.getenv("DISPLAY")
    backend = os.environ.setdefault("MUJOCO_GL", "osmesa" if headless else "glfw")
    advice = "Without a screen, install OSMesa (apt install libosmesa6) or set MUJOCO_GL=egl"
    with blame(path, (OSError, ValueError, RuntimeError, gym.error.Error)), make_task(args, "rgb_array") as env:
        if hasattr(env.unwrapped, "model"):  # of MuJoCo
            with blame(f"cannot render. {advice}", Exception):
                importlib.import_module(f"mujoco.{backend}")
        camera = gym.wrappers.RenderCollection(env)
        evaluate(policy, [camera], args.seed)
        imageio.mimwrite(path.resolve(), camera.render(), fps=env.metadata["render_fps"], macro_block_size=2)
    print(f"Video    {path}")


def evaluate_checkpoint(args: Args) -> None:
    path = Path(str(args.evaluate))
    checkpoint = load_checkpoint(path)
    require(args.env != "none", "--evaluate needs a simulator: give --env")
    envs = make_envs(args)
    check_sizes(checkpoint, envs[0])
    can_render = "rgb_array" in envs[0].metadata.get("render_modes", [])
    require(can_render or not args.capture_video, f"--env {args.env} cannot render a video")
    policy = make_policy(checkpoint)
    result = evaluate(policy, envs, args.seed)
    print(f"{args.env}, {len(envs)} episodes: {describe(result)}")
    if args.capture_video:
        video = path.with_suffix(".mp4")
        record_video(policy, args, video)
        result["video"] = wandb.Video(str(video), format="mp4")
        run = start_wandb(args, path.parent, config=asdict(args), job_type="video")
        log(run, "eval", checkpoint["evals"][-1] | result)


# ---- Checkpoints
FORMAT = 1
SCRIPT = Path(__file__).stem
SOURCE = Path(__file__).read_bytes()  # now, as the file may be edited while it runs


@contextmanager
def atomic_write(path: Path, mode: str = "w+b") -> Iterator[IO[Any]]:
    """A file that replaces `path` only once it is whole, so that a kill or a full disk leaves the old one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with temporary.open(mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def load_checkpoint(path: str | Path, device: str = "cpu") -> Checkpoint:
    with blame(f"checkpoint {path}", Exception), zipfile.ZipFile(path) as archive:
        require(archive.testzip() is None, "is damaged")
    try:
        checkpoint = torch.load(path, map_location=device, weights_only=True)
        version = checkpoint["format"]
        unknown = checkpoint["args"].keys() - vars(Args())
    except Exception as error:  # torch's own message advises unpickling the file
        raise InputError(f"{path} was not written by a script of this project") from error
    require(version <= FORMAT, f"{path} has format {version}, which needs a newer version of this script")
    require(not unknown, f"{path} is from {checkpoint['script']}.py, with settings that {SCRIPT}.py lacks: {unknown}")
    return checkpoint


def find_state(agent: Agent) -> Row:
    """What `agent.state_dict()` leaves out, such as optimisers, in any submodule, list or dictionary, by its path."""
    included = {*agent.modules(), *agent.parameters()}
    waiting = [(name, vars(module)) for name, module in agent.named_modules()]
    found = {}
    for path, value in waiting:
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            waiting += [(f"{path}.{key}".lstrip("."), value[key]) for key in value]
        elif isinstance(value, nn.Module | Tensor) and value in included:
            continue
        elif isinstance(value, Tensor) and value.requires_grad and value.is_leaf:
            found[path] = nn.ParameterList([value])  # which shares its memory
        elif hasattr(value, "state_dict"):
            found[path] = value
    return found


def without_numpy(value: Any) -> Any:
    """A NumPy scalar in a checkpoint would need unpickling."""
    if isinstance(value, dict):
        return {key: without_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_numpy, value))
    return value.item() if isinstance(value, np.generic) else value


def snapshot(agent: Agent, device: str) -> Checkpoint:
    optimizers = {path: part.state_dict() for path, part in find_state(agent).items()}
    cuda_rng = torch.cuda.get_rng_state(device) if "cuda" in device else None
    return {
        "agent": agent.state_dict(),
        "optimizers": without_numpy(optimizers),
        "rng": {"cpu": torch.get_rng_state(), "cuda": cuda_rng},
    }


def load_weights(agent: Agent, checkpoint: Checkpoint, kind: Any = nn.Module) -> None:
    """And the state of whatever else of this `kind` the agent holds."""
    parts = find_state(agent)
    with blame("the checkpoint does not fit this script's agent"):
        agent.load_state_dict(checkpoint["agent"])
        for path, state in checkpoint["optimizers"].items():
            require(path in parts, f"it has no {path}")
            if isinstance(parts[path], kind):
                parts[path].load_state_dict(state)


def restore(agent: Agent, device: str, checkpoint: Checkpoint) -> None:
    load_weights(agent, checkpoint, object)
    rng = checkpoint["rng"]
    torch.set_rng_state(rng["cpu"].cpu())
    if "cuda" in device and rng["cuda"] is not None:
        torch.cuda.set_rng_state(rng["cuda"].cpu(), device)


def best(evals: list[Row]) -> Row:
    """Empty if there is no score."""
    scored = [row for row in evals if row["return_mean"] is not None]
    normalized = all(row.get("normalized_score") is not None for row in scored)
    column = "normalized_score" if normalized else "return_mean"
    return max(scored, key=lambda row: row[column], default={})


def write_if_changed(path: Path, contents: bytes) -> None:
    with blame(f"cannot write {path}"):
        if not path.exists() or path.read_bytes() != contents:
            with atomic_write(path) as file:
                file.write(contents)


def mend(folder: Path, evals: list[Row]) -> None:
    """Write the files that follow from `last.pt`."""
    text = io.StringIO()
    table = csv.DictWriter(text, evals[-1], lineterminator="\n")
    table.writeheader()
    table.writerows(evals)
    write_if_changed(folder / "evals.csv", text.getvalue().encode())
    if best(evals) is evals[-1]:
        write_if_changed(folder / "best.pt", (folder / "last.pt").read_bytes())


def save(folder: Path, checkpoint: Checkpoint) -> None:
    with atomic_write(folder / "last.pt") as file:
        torch.save(checkpoint, file)
    mend(folder, checkpoint["evals"])


# ---- Tracking
def start_wandb(args: Args, folder: Path, **options: Any) -> wandb.Run:
    """Online for a user who is logged in, if W&B answers. Otherwise offline, and failing that not at all."""
    options |= {"project": args.wandb_project, "entity": args.wandb_entity}
    name = os.getenv("WANDB_NAME", f"{SCRIPT}-{args.env}-{args.seed}")
    offline: Row = {"mode": "offline", "x_service_wait": 60}
    for overrides in ({}, offline):
        try:
            settings = wandb.Settings(silent=True, finish_timeout=60, reinit="finish_previous", **overrides)
            online = wandb.setup(settings).settings.mode == "online"
            anonymous = online and not wandb.login(prompt=False, verify=False)
            run = wandb.init(dir=folder, name=name, mode="offline" if anonymous else None, **options)
            run.define_metric("*", step_metric="step")  # W&B's own step cannot go back after a resume
            if not run.disabled:
                source = Path(run.dir, Path(__file__).name)
                source.write_bytes(SOURCE)
                run.save(source, base_path=run.dir, policy="now", glob=False)
                print("W&B     ", run.url or f"offline; upload with: wandb sync {shlex.quote(run.settings.sync_dir)}")
            return run
        except Exception as error:
            warnings.warn(f"W&B failed, so this run is {'not tracked' if overrides else 'offline'}: {error}")
            with suppress(Exception):
                wandb.teardown()  # which frees the run's id
    return Mock(id=options.get("id"))  # takes any call, and does nothing


def log(run: wandb.Run, prefix: str, row: Row) -> None:
    names = {key: f"{prefix}/{key}" for key in row} | {"step": "step"}
    with suppress(Exception):  # evals.csv is the record, so no fault of W&B may stop the training
        run.log({names[key]: row[key] for key in row if row[key] is not None})


class Progress:
    """The steps after the checkpoint's last evaluation, and the reports on them to the terminal, W&B and the disk."""

    def __init__(self, run: wandb.Run, folder: Path, checkpoint: Checkpoint) -> None:
        self.run = run
        self.folder = folder
        self.checkpoint = checkpoint
        last = checkpoint["evals"][-1] if checkpoint["evals"] else {"step": -1, "seconds": 0}
        self.lap_step = last["step"]
        self.lap_time = time.perf_counter()
        self.started = self.lap_time - last["seconds"]
        total = checkpoint["args"]["max_timesteps"]
        self.steps = trange(self.lap_step + 1, total + 1, initial=self.lap_step, total=total, disable=None)

    def log_losses(self, step: int, metrics: Tensors, agent: Agent) -> None:
        losses = {}
        for key, value in metrics.items():
            losses[key] = torch.as_tensor(value).float().mean().item()
        optimizers = [part for part in find_state(agent).values() if isinstance(part, torch.optim.Optimizer)]
        states = [state for optimizer in optimizers for state in optimizer.state.values()]
        moments = [value for state in states for value in state.values() if torch.is_tensor(value)]
        finite = all(value.isfinite().all() for value in [*agent.parameters(), *moments])
        require(finite, f"training diverged by step {step:,}: {losses}. {self.folder} keeps the last good checkpoint")
        if step > 0:
            speed = (step - self.lap_step) / (time.perf_counter() - self.lap_time)
            log(self.run, "losses", {"step": step} | losses)
            log(self.run, "charts", {"step": step, "SPS": speed})
        self.lap_step = step
        self.lap_time = time.perf_counter()

    def record(self, step: int, result: Row) -> None:
        """Add an evaluation to the checkpoint, and save it."""
        row = {"step": step, **result, "seconds": round(time.perf_counter() - self.started, 2)}
        self.checkpoint["evals"].append(row)
        log(self.run, "eval", row)
        with blame(f"cannot save step {step:,} in {self.folder}"):
            save(self.folder, self.checkpoint)
        tqdm.write(f"Step {step:,}: {describe(result)}")
        sys.stdout.flush()
        self.lap_time = time.perf_counter()


# ---- Run folder
MAY_CHANGE_ON_RESUME = {"dataset", "run_dir", "resume", "device", "compile", "precision"}
MAY_CHANGE_ON_RESUME |= {"log_freq", "wandb_project", "wandb_entity"}


def find_folder(args: Args) -> Path:
    new = f"runs/{SCRIPT}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    return Path(args.run_dir or new).expanduser()


def new_part(step: int, args: Row, **facts: Any) -> Row:
    return {"step": step, "precision": args.get("precision", "fp32"), "max_timesteps": args["max_timesteps"], **facts}


def open_checkpoint(folder: Path, args: Args) -> Checkpoint:
    """The checkpoint to go on from: the folder's last, or one with no evaluations yet."""
    config = folder / "config.json"
    ours = not config.exists() or b'"dataset_sha256"' in config.read_bytes()
    require(ours, f"{config} is not a run's: move it, or pass another --run-dir")
    new = asdict(args)
    if not (folder / "last.pt").exists():
        results = [name for name in ("evals.csv", "best.pt") if (folder / name).exists()]
        require(not results, f"{folder} holds {results} but no last.pt: move them, or pass another --run-dir")
        return {"format": FORMAT, "script": SCRIPT, "args": new, "evals": [], "parts": []}

    require(args.resume, f"{folder} already holds a run: pass --resume, or another --run-dir")
    checkpoint = load_checkpoint(folder / "last.pt", args.device)
    require(checkpoint["script"] == SCRIPT, f"cannot resume {folder}: it is a run of {checkpoint['script']}.py")
    old = asdict(Args(**checkpoint["args"]))
    free = MAY_CHANGE_ON_RESUME
    if new["max_timesteps"] > old["max_timesteps"]:
        print(f"Longer   than its {old['max_timesteps']:,} updates. From here on, any schedule follows the new length")
        free = free | {"max_timesteps"}
    changed = [f"--{key} {old[key]}" for key in old if old[key] != new[key] and key not in free]
    require(not changed, f"cannot resume {folder}: it has {', '.join(changed)}")
    checkpoint.setdefault("parts", [new_part(0, old, source=None)])  # the first release kept none
    return checkpoint | {"args": new}


@contextmanager
def own(folder: Path, args: Args) -> Iterator[None]:
    """Keep other processes out of the folder, by a lock that the system drops when this one ends."""
    with blame(f"--run-dir {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    with blame(f"another process is training in {folder}", filelock.Timeout):
        lock = filelock.FileLock(folder / ".run.lock").acquire(timeout=0)
    with lock:
        open_checkpoint(folder, args)  # again, as another run may have come and gone since
        for name in ("config.json", "evals.csv", "last.pt", "best.pt"):
            for leftover in folder.glob(f"{name}.{'[0-9a-f]' * 16}.partial"):
                leftover.unlink()
        try:
            yield
        except KeyboardInterrupt:
            print(f"\nStopped. To go on, repeat the command with --run-dir {shlex.quote(str(folder))} --resume")
            raise


def write_config(folder: Path, checkpoint: Checkpoint, **facts: Any) -> Row:
    """Describe the run, and keep its source. Each start or resume begins a new one of its `parts`."""
    source = f"source-{hashlib.sha256(SOURCE).hexdigest()[:8]}.py"
    write_if_changed(folder / source, SOURCE)
    args = checkpoint["args"]
    step = max((row["step"] for row in checkpoint["evals"]), default=0)
    checkpoint["parts"].append(new_part(step, args, source=source, command=shlex.join(sys.orig_argv)))
    paper = asdict(task_settings(task_name(args["env"])))
    changes = {key: args[key] for key in args if args[key] != paper[key]}
    provenance = {"paper": PAPER, "changes": changes, "parts": checkpoint["parts"]}
    libraries = [name for name in ("torch", "gymnasium", "mujoco", "numpy") if name in sys.modules]
    versions = {name: str(sys.modules[name].__version__) for name in libraries}
    config = dict(args, script=SCRIPT, **facts, versions=versions, provenance=provenance)
    write_if_changed(folder / "config.json", json.dumps(config, indent=2).encode())
    return config


def begin(agent: Agent, folder: Path, checkpoint: Checkpoint, **facts: Any) -> wandb.Run:
    args = Args(**checkpoint["args"])
    config = write_config(folder, checkpoint, **facts)
    size = sum(param.numel() for param in agent.parameters() if param.requires_grad)
    print(f"Agent    {SCRIPT}, {size:,} parameters, on {args.device}")
    print(f"Folder   {folder}")
    run = start_wandb(args, folder, config=config, id=checkpoint.get("wandb_id"), resume="allow")
    checkpoint["wandb_id"] = run.id
    for row in checkpoint["evals"]:  # a killed run may not have sent them
        log(run, "eval", row)
    return run


def summarise(evals: list[Row]) -> None:
    for name, row in [("Last", evals[-1]), ("Best", best(evals))]:
        if row:
            print(f"{name}     {describe(row)}, at step {row['step']:,}")


# ---- Online run
SCRIPT_FOR = {
    "continuous actions": "td3.py",
    "discrete actions": "sarsa.py",
    "goals": "her.py",
    "goals but no rewards": "gciql.py",
    "several agents": "maddpg.py",
}
KINDS = {  # of the ids that Gymnasium does not know by itself
    r"[a-z_]+_v\d+|.+:parallel_env": "several agents",
    r"(gymnasium_robotics:)?(Fetch|HandReach|HandManipulate|PointMaze_|AntMaze_)[\w-]*": "goals",
    r"(?!antmaze-\w+-play)[a-z0-9-]+-(navigate|stitch|explore|play|noisy)-v0": "goals but no rewards",
}


@cache
def kind_of(env_id: str) -> str | None:
    """A key of `SCRIPT_FOR`, if one fits."""
    for pattern, kind in KINDS.items():
        if re.fullmatch(pattern, env_id):
            return kind
    if env_id not in gym.registry and ":" not in env_id:
        is_d4rl = re.fullmatch(r"[a-z0-9]+(-[a-z]+)+-v\d", task_name(env_id))
        return "continuous actions" if is_d4rl else None
    env = gym.make(env_id, disable_env_checker=True)
    env.close()
    if isinstance(env.observation_space, gym.spaces.Dict) and "desired_goal" in env.observation_space.spaces:
        return "goals"
    if isinstance(env.action_space, gym.spaces.Discrete):
        return "discrete actions"
    return "continuous actions" if isinstance(env.action_space, gym.spaces.Box) else None


def check_kind(env_id: str, ours: str) -> None:
    kind = kind_of(env_id) or ours
    require(kind == ours, f"is a task with {kind}, for {SCRIPT_FOR[kind]}. This script needs one with {ours}")


def train(args: Args) -> None:
    folder = find_folder(args)
    checkpoint = open_checkpoint(folder, args)
    evals = checkpoint["evals"]
    envs = make_envs(args)
    torch.manual_seed(args.seed)
    agent, data = set_up(envs[0], args, checkpoint)
    if evals and evals[-1]["step"] == args.max_timesteps:
        mend(folder, evals)
        print(f"{folder} is finished: {describe(evals[-1])}")
        return
    if evals:
        restore(agent, args.device, checkpoint)

    with own(folder, args):
        if evals:
            mend(folder, evals)
        print(f"Task     {args.env}")
        facts = {key: checkpoint.get(key) for key in ("dataset_path", "dataset_sha256")}
        run = begin(agent, folder, checkpoint, dataset=vars(args).get("dataset"), **facts)
        fit(agent, data, envs, run, folder, checkpoint)
    summarise(evals)


# ---- Command line
def task_name(env_id: str) -> str:
    return re.sub("^(legacy|d4rl)/", "", env_id)


def from_wandb_sweep(word: str) -> list[str]:
    """W&B's agents write switches as --compile=True, and tuples as --hidden_sizes=[256, 256]."""
    flag, _, value = word.partition("=")
    name = flag.removeprefix("--").replace("-", "_")
    if Args.__annotations__.get(name) is bool:
        return {"True": [flag], "False": []}.get(value, [word])
    if isinstance(getattr(Args, name, None), tuple):
        return [flag, *re.findall(r"[^][(), ']+", value)]
    return [word]


def parse_args(argv: list[str] | None = None) -> Args:
    """Flags override the paper's settings for the task, or with --evaluate the checkpoint's settings."""
    words = [part for word in (sys.argv[1:] if argv is None else argv) for part in from_wandb_sweep(word)]
    parse = partial(tyro.cli, Args, args=words, description=__doc__, config=[tyro.conf.FlagCreatePairsOff])
    args = parse(default=task_settings(Args.env))
    defaults = Args(**load_checkpoint(args.evaluate)["args"]) if args.evaluate else task_settings(task_name(args.env))
    args = parse(default=defaults)

    for field in fields(args):
        value = getattr(args, field.name)
        match getattr(field.type, "__metadata__", None):
            case low, high if value is not None:
                valid = all(low <= number <= high and abs(number) < math.inf for number in np.ravel(value))
                require(valid, f"--{field.name} must be a finite number in [{low}, {high}], not {value}")
    with blame("--wandb-project", wandb.Error):
        wandb.Settings(project=args.wandb_project or os.getenv("WANDB_PROJECT"))
    require(args.run_dir or not args.resume, "--resume needs --run-dir")
    require(args.evaluate or not args.capture_video, "--capture-video needs --evaluate CHECKPOINT")
    return args


def main(argv: list[str] | None = None) -> None:
    try:
        args = parse_args(argv)
        set_up_torch(args.device)
        if args.evaluate:
            evaluate_checkpoint(args)
        else:
            train(args)
    except InputError as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    with suppress(Exception):  # as in `log`
        wandb.finish()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
