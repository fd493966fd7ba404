"""MADDPG: each agent acts on its own observation, and is trained by a critic that sees what all agents see and do.

Lowe et al., "Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments", https://arxiv.org/abs/1706.02275

    python algorithms/maddpg.py --env simple_spread_v4
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.13", "gymnasium>=1.4", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "tqdm>=4.66", "imageio>=2.36", "imageio-ffmpeg>=0.5", "filelock>=3.16", "mpe2>=1.2",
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
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Annotated, Any, Literal
from unittest.mock import Mock

import filelock
import gymnasium as gym
import imageio
import numpy as np
import torch
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

PAPER = "maddpg"  # the report scores this script, or a fork of it, by that paper's protocol

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint = dict[str, Any]
Policy = Callable[[Arrays], Arrays]
Env = Any  # a `Team`, which shows a PettingZoo task as one Gymnasium environment
Count = Annotated[int, 1, math.inf]  # the two numbers are the lowest and highest values that a flag accepts
Fraction = Annotated[float, 0, 1]
NonNegative = Annotated[float, 0, math.inf]
OnOff = tyro.conf.FlagConversionOff[bool]  # takes True or False, so it can override either default


@dataclass
class Args:
    central_critics: OnOff = True  # a critic sees all learners; otherwise only its own agent, as in DDPG
    learners: tuple[str, ...] = ()  # the agents that learn, while the others act at random; all if none is named
    update_freq: Count = 100  # steps between rounds, in which each learner takes one update
    warmup_steps: Annotated[int, 0, math.inf] = 25_600  # no round comes before this step
    logit_penalty: NonNegative = 1e-3  # weight of the mean squared logit in an actor's loss
    max_norm: Annotated[float, 1e-6, math.inf] = 0.5  # each tensor's gradient is clipped to this norm
    action_noise: NonNegative = 0.0  # standard deviation of Gaussian noise on the actions, in units of their range
    random_action: Fraction = 0.0  # probability that a learner takes a uniform action
    exploration_fall: NonNegative = 5e-7  # by which each of those two falls on every step
    exploration_floor: NonNegative = 0.05  # where each stops falling
    buffer_size: Count = 1_000_000  # transitions kept
    env: str = "simple_spread_v4"  # a task of mpe2, or MODULE:parallel_env for any PettingZoo task
    max_episode_steps: Annotated[int | None, 1, math.inf] = None  # step limit of an episode; 25 in mpe2 if not given
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the noise, the batches and all start states
    max_timesteps: Count = 1_500_000  # number of steps in the environment
    batch_size: Count = 1024  # transitions per update
    discount: Fraction = 0.95  # discount factor
    tau: Fraction = 0.01  # Polyak rate of the target networks
    actor_lr: NonNegative = 1e-2  # learning rate of the actors
    critic_lr: NonNegative = 1e-2  # learning rate of the critics
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (64, 64)  # widths of the hidden layers
    eval_freq: Count = 25_000  # steps between evaluations, each of which saves a checkpoint
    eval_episodes: Count = 100  # episodes per evaluation
    eval_episode_steps: Annotated[int | None, 1, math.inf] = None  # their step limit, if not --max-episode-steps
    evaluate: str | None = None  # score this checkpoint instead of training
    capture_video: bool = False  # with --evaluate: save an episode as an MP4 beside the checkpoint
    run_dir: str | None = None  # folder for the run's files; a new one under runs/ if not given
    resume: bool = False  # continue the run in --run-dir, if there is one
    log_freq: Count = 1_000  # steps between logged losses
    wandb_project: str | None = None  # W&B project; $WANDB_PROJECT if not given
    wandb_entity: str | None = None  # W&B team; $WANDB_ENTITY if not given
    device: Literal["cpu"] = "cpu"  # networks this small gain nothing from a GPU


def task_settings(task: str) -> Args:
    """The defaults for one id. The paper tuned nothing by task."""
    return Args()


def make_task(args: Args, render_mode: str | None = None) -> Env:
    check_kind(args.env, "several agents")
    return make_env(args.env, render_mode, args.eval_episode_steps or args.max_episode_steps, args.learners)


def mlp(inputs: int, outputs: int, args: Args) -> nn.Sequential:
    net = nn.Sequential()
    for width in args.hidden_sizes:
        net.append(nn.Linear(inputs, width))
        net.append(nn.ReLU())
        inputs = width
    net.append(nn.Linear(inputs, outputs))
    for layer in net:
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return net


def clip_norm(grad: Tensor, max_norm: float) -> Tensor:
    return grad * (max_norm / (grad.norm() + 1e-12)).clamp(max=1)


class Learner(nn.Module):
    """One agent's networks."""

    def __init__(self, shape: Row, critic_inputs: int, args: Args) -> None:
        super().__init__()
        self.choices = shape["choices"]
        self.actor = mlp(shape["observations"], shape["actions"], args)
        self.critic = mlp(critic_inputs, 1, args)
        self.actor_target = copy.deepcopy(self.actor).requires_grad_(False)
        self.critic_target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), args.actor_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), args.critic_lr, fused=True)
        for param in [*self.actor.parameters(), *self.critic.parameters()]:  # each gradient is clipped by itself
            param.register_hook(partial(clip_norm, max_norm=args.max_norm))

    def action(self, logits: Tensor) -> Tensor:
        """In [0, 1]: a softmax for each choice, such as a move and a word, or else a tanh for each dimension."""
        if self.choices:
            parts = logits.split(self.choices, -1)
            return torch.cat([part.softmax(-1) for part in parts], -1)
        return (logits.tanh() + 1) / 2

    def draw(self, logits: Tensor) -> Tensor:
        """A noisy action that gradients pass through. For a choice this is the Gumbel-softmax, which stays soft."""
        if self.choices:
            uniform = torch.rand_like(logits).clamp(min=1e-20)
            return self.action(logits - torch.log(-torch.log(uniform)))
        return self.action(logits + 0.3 * torch.randn_like(logits))


class Agent(nn.Module):
    """The learners together. All their weights and optimisers are checkpointed."""

    def __init__(self, shapes: dict[str, Row], args: Args) -> None:
        super().__init__()
        self.args = args
        self.names = [*shapes]
        self.obs_sizes = [shape["observations"] for shape in shapes.values()]
        self.action_sizes = [shape["actions"] for shape in shapes.values()]
        self.learners: Any = nn.ModuleList()
        for shape in shapes.values():
            seen = shapes.values() if args.central_critics else [shape]
            critic_inputs = sum(other["observations"] + other["actions"] for other in seen)
            self.learners.append(Learner(shape, critic_inputs, args))

    def exploration(self, step: int) -> dict[str, float]:
        args = self.args
        starts = {"action_noise": args.action_noise, "random_action": args.random_action}
        fall = args.exploration_fall * step
        return {key: max(start - fall, min(start, args.exploration_floor)) for key, start in starts.items()}

    @torch.no_grad()
    def explore(self, obs: np.ndarray, step: int) -> Tensor:
        """The actions that training takes on `step`, side by side."""
        rates = self.exploration(step)
        actions = []
        for learner, own in zip(self.learners, torch.from_numpy(obs).split(self.obs_sizes), strict=True):
            action = learner.draw(learner.actor(own))
            if rates["action_noise"]:
                action = (action + rates["action_noise"] * torch.randn_like(action)).clamp(0, 1)
            if rates["random_action"] and torch.rand(()) < rates["random_action"]:
                action = torch.rand_like(action)
            actions.append(action)
        return torch.cat(actions)

    def q_value(self, critic: nn.Module, i: int, obs: list[Tensor], actions: list[Tensor]) -> Tensor:
        """By a critic of learner `i`."""
        inputs = [*obs, *actions] if self.args.central_critics else [obs[i], actions[i]]
        return critic(torch.cat(inputs, -1)).squeeze(-1)

    def update(self, data: Tensors, i: int) -> Tensors:
        """One training step of learner `i`. What it returns is logged under `losses/`.

        `minimize` computes fresh gradients for one optimiser's parameters alone, and takes that optimiser's step.
        """
        args = self.args
        learner = self.learners[i]
        batch = sample(data, args.batch_size)
        obs = [*batch["observations"].split(self.obs_sizes, -1)]
        actions = [*batch["actions"].split(self.action_sizes, -1)]
        next_obs = [*batch["next_observations"].split(self.obs_sizes, -1)]
        reward = batch["rewards"][:, i]
        terminal = batch["terminals"][:, i]

        # Critic: its own agent's reward, and then a draw from every target actor
        with torch.no_grad():
            pairs = zip(self.learners, next_obs, strict=True)
            next_actions = [other.draw(other.actor_target(own)) for other, own in pairs]
            next_q = self.q_value(learner.critic_target, i, next_obs, next_actions)
            target_q = reward + args.discount * (1 - terminal) * next_q
        q = self.q_value(learner.critic, i, obs, actions)
        critic_loss = (q - target_q).square().mean()
        minimize(critic_loss, learner.critic_optimizer)

        # Actor: maximise Q over its own action, while the others' stay those of the buffer
        logits = learner.actor(obs[i])
        actions[i] = learner.draw(logits)
        actor_q = self.q_value(learner.critic, i, obs, actions)
        actor_loss = -actor_q.mean() + args.logit_penalty * logits.square().mean()
        minimize(actor_loss, learner.actor_optimizer)

        polyak(learner.actor_target, learner.actor, args.tau)
        polyak(learner.critic_target, learner.critic, args.tau)
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss, "q_mean": q.mean()}
        return {f"{key}/{self.names[i]}": value for key, value in metrics.items()}


def set_up(env: Env, args: Args, checkpoint: Checkpoint) -> tuple[Agent, Tensors]:
    """A new agent, and the rows that its buffer starts with."""
    if args.max_timesteps < args.warmup_steps:
        warnings.warn(f"all steps are within --warmup-steps {args.warmup_steps}, so this run makes no update")
    checkpoint["shapes"] = env.shapes
    learners = len(env.shapes)
    return Agent(env.shapes, args), no_rows(env, rewards=(learners,), terminals=(learners,))


def fit(agent: Agent, data: Tensors, envs: list[Env], run: wandb.Run, folder: Path, checkpoint: Checkpoint) -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agents."""
    args = Args(**checkpoint["args"])
    player = Player(make_task(replace(args, eval_episode_steps=None)), checkpoint)
    buffer = Buffer(data, folder, checkpoint)
    progress = Progress(run, folder, checkpoint)
    metrics: Tensors = {}
    for step in progress.steps:
        if step > 0:
            row = player.step(agent.explore(player.obs, step).tolist())
            buffer.add(row | row["info"])  # which has each learner's reward and terminal
            if step >= args.warmup_steps and step % args.update_freq == 0:
                for i in range(len(agent.learners)):
                    metrics |= agent.update(buffer.data, i)

        evaluating = step % args.eval_freq == 0 or step == args.max_timesteps
        if evaluating or step % args.log_freq == 0:
            progress.log_losses(step, metrics, agent)
            log(run, "charts", {"step": step} | agent.exploration(step))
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


# ---- Team
def find_shape(task: Any, name: str) -> Row:
    """An agent's sizes, the sizes of the `choices` that its action consists of, and the range of a continuous one."""
    space = task.action_space(name)
    shape: Row = {"observations": gym.spaces.flatdim(task.observation_space(name))}
    if isinstance(space, gym.spaces.Discrete):
        count = int(space.n)
        return shape | {"actions": count, "choices": [count], "first": int(space.start)}
    fits = isinstance(space, gym.spaces.Box) and len(space.shape) == 1 and space.is_bounded()
    require(fits, f"needs Discrete or flat, bounded Box actions, but {name} has {space}")
    choices = []
    if type(task.unwrapped).__module__.startswith("mpe2."):
        world = task.unwrapped.world
        body = next(body for body in world.agents if body.name == name)
        choices += [2 * world.dim_p + 1] if body.movable else []
        choices += [] if body.silent else [world.dim_c]
    return shape | {
        "actions": space.shape[0],
        "choices": choices,
        "low": space.low.tolist(),
        "high": space.high.tolist(),
    }


def task_action(action: np.ndarray, shape: Row) -> Any:
    """From the networks' [0, 1] to what the task takes."""
    if "first" in shape:
        return shape["first"] + action.argmax(-1)
    low, high = np.array([shape["low"], shape["high"]], np.float32)
    return (low + (high - low) * action).clip(low, high)


class Team(gym.Env):
    """A PettingZoo parallel task, with the learners' observations and actions side by side. The reward is their mean.

    The other agents act at random. An agent that is not in play sees zeros, earns nothing and counts as terminated.
    """

    def __init__(self, task: Any, learners: tuple[str, ...], limit: int | None) -> None:
        self.task = task
        self.limit = limit or 100_000
        self.names = {str(name): without_numpy(name) for name in task.possible_agents}
        self.action_spaces = {name: task.action_space(name) for name in self.names.values()}
        require({*learners} <= {*self.names}, f"--learners must be among its agents: {' '.join(self.names)}")
        self.learners = [name for text, name in self.names.items() if text in learners or not learners]
        self.shapes = {name: find_shape(task, name) for name in self.learners}
        obs_dim = sum(shape["observations"] for shape in self.shapes.values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (obs_dim,))
        self.action_ends = np.cumsum([shape["actions"] for shape in self.shapes.values()])
        self.action_space = gym.spaces.Box(0, 1, (self.action_ends[-1],))
        self.metadata = {"render_fps": 10, **getattr(task, "metadata", {}), "at_once": 1}
        self.render_mode = getattr(task, "render_mode", None)

    def own_observations(self) -> Arrays:
        """Of each learner, as a vector."""
        vectors = {}
        for name, shape in self.shapes.items():
            vector: Any = np.zeros(shape["observations"])
            if name in self.observations:
                vector = gym.spaces.flatten(self.task.observation_space(name), self.observations[name])
            vectors[name] = np.array(vector, np.float32)
        return vectors

    def reset(self, *, seed: int | None = None, options: Row | None = None) -> tuple:
        super().reset(seed=seed)
        self.observations, self.infos = self.task.reset(seed=seed)
        self.steps = 0
        for space in self.action_spaces.values():
            space.seed(int(self.np_random.integers(2**32)))
        return np.concatenate([*self.own_observations().values()]), {}

    def step(self, action: Any) -> tuple:
        """It also takes a policy's dictionary of actions."""
        if not isinstance(action, dict):
            parts = zip(self.learners, np.split(action, self.action_ends[:-1]), strict=True)
            action = {name: task_action(part, self.shapes[name]) for name, part in parts}
        task = self.task
        self.actions = {
            name: action[name] if name in action else self.action_spaces[name].sample() for name in task.agents
        }
        self.observations, rewards, terminations, truncations, self.infos = task.step(self.actions)
        self.rewards = {name: np.array(reward, float).item() for name, reward in rewards.items()}
        self.steps += 1
        rewards = [self.rewards.get(name, 0.0) for name in self.learners]
        terminals = [bool(terminations.get(name, True)) for name in self.learners]
        ends = [terminations.get(name) or truncations.get(name) for name in task.agents]
        over = all(ends) or self.steps == self.limit
        obs = np.concatenate([*self.own_observations().values()])
        return obs, sum(rewards) / len(rewards), False, over, {"rewards": rewards, "terminals": terminals}

    def render(self) -> Any:
        return self.task.render()

    def close(self) -> None:
        self.task.close()


def make_env(
    env_id: str, render_mode: str | None = None, max_episode_steps: int | None = None, learners: tuple[str, ...] = ()
) -> Env:
    """The environment that scores are measured in. Its `task` is the PettingZoo environment."""
    options: Row = {"render_mode": render_mode} if render_mode else {}
    if env_id.endswith(":parallel_env"):
        module = importlib.import_module(env_id.removesuffix(":parallel_env"))
    else:
        with blame("needs pip install mpe2", ImportError):
            importlib.import_module("mpe2")
        with blame("is neither MODULE:parallel_env nor a task of mpe2, such as simple_spread_v4", ImportError):
            module = importlib.import_module(f"mpe2.{env_id}")
        options |= {"continuous_actions": True, "max_cycles": max_episode_steps or 25}
    require(hasattr(module, "parallel_env"), f"{module.__name__} has no parallel_env")
    return Team(module.parallel_env(**options), learners, max_episode_steps)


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


# ---- Team evaluation
@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the actors, from any agents' observation vectors by name to those learners' noiseless actions."""
    shapes = checkpoint["shapes"]
    agent = Agent(shapes, Args(**checkpoint["args"])).eval()
    restore(agent, "cpu", checkpoint)

    @torch.inference_mode()
    def policy(observations: Arrays) -> Arrays:
        actions = {}
        for (name, shape), learner in zip(shapes.items(), agent.learners, strict=True):
            if name in observations:
                logits = learner.actor(torch.from_numpy(np.array(observations[name], np.float32)))
                actions[name] = task_action(learner.action(logits).numpy(), shape)
        return actions

    return policy


def check_sizes(checkpoint: Checkpoint, env: Env) -> None:
    require(env.shapes == checkpoint["shapes"], "the task's learners or their spaces are not the checkpoint's")


def play(policy: Policy, env: Env, seed: int, episode: int) -> Row:
    """Each agent's return and their mean over the learners, the first and last infos, and all actions."""
    team = env.unwrapped
    env.reset(seed=np.random.SeedSequence([seed, episode]).generate_state(1).item())
    returns = dict.fromkeys(team.task.possible_agents, 0.0)
    record = {"return": 0.0, "returns": returns, "first_info": copy.deepcopy(team.infos), "actions": []}
    over = False
    while not over:
        _, reward, _, over, _ = env.step(policy(team.own_observations()))
        record["return"] += reward
        record["actions"].append(team.actions)
        for name, own in team.rewards.items():
            returns[name] += own
    return record | {"last_info": copy.deepcopy(team.infos)}


@torch.random.fork_rng(devices=[])  # an actor that samples must not move the run's random state
def evaluate(policy: Policy, envs: list[Env], seed: int) -> Row:
    """One episode in each environment. The start states depend on `seed`."""
    torch.default_generator.manual_seed(seed)
    episodes = [play(policy, env, seed, i) for i, env in enumerate(envs)]
    returns = np.array([episode["return"] for episode in episodes])
    result = {
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "normalized_score": None,
        "normalized_score_std": None,
        "episode_length": sum(len(episode["actions"]) for episode in episodes) / len(envs),
        "success_rate": None,
    }
    for name in episodes[0]["returns"]:
        result[f"return/{name}"] = sum(episode["returns"][name] for episode in episodes) / len(envs)
    return result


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
