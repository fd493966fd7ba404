"""MADDPG: each agent acts on its own observation, and is trained by a critic that sees what all agents see and do.

Lowe et al., "Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments", https://arxiv.org/abs/1706.02275

    python algorithms/maddpg.py --env simple_spread_v4
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.6", "gymnasium>=1.4", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "tqdm>=4.66", "mpe2>=1.2",
# ]
# ///

import codecs
import copy
import csv
import math
import os
import random
import re
import sys
import time
from collections import ChainMap, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal, TypeAlias

import gymnasium as gym
import numpy as np
import torch
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

HAS_ADDONS = find_spec("plain_offline_rl") is not None
if HAS_ADDONS:
    import plain_offline_rl.addons as addons  # optional: more tasks and file layouts, --compile, and checks of input

    SOURCE = addons.read_source(__file__)  # now, as the file may be edited while it runs

PAPER = "maddpg"  # the report compares this script, or a fork of it, with that paper's settings and figures

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint: TypeAlias = "addons.Checkpoint"  # a dictionary, whose keys the package declares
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


def traits(args: Args) -> "addons.Traits":
    """What the package must know of this algorithm, for its checks, its units and its reports."""
    return {"acts": True, "tasks": "several agents"}


def make_task(args: Args, render_mode: str | None = None) -> Env:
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
    checkpoint["shapes"] = env.shapes
    learners = len(env.shapes)
    return Agent(env.shapes, args), no_rows(env, rewards=(learners,), terminals=(learners,))


def fit(agent: Agent, data: Tensors, envs: list[Env], progress: "Progress") -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agents."""
    args = agent.args
    checkpoint = progress.checkpoint
    player = Player(make_task(replace(args, eval_episode_steps=None)), checkpoint)
    buffer = Buffer(data, progress.folder, checkpoint)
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
            progress.log_losses(step, metrics)
            progress.log("charts", step, agent.exploration(step))
        if evaluating:
            checkpoint |= snapshot(agent, args.device) | player.snapshot() | buffer.save()
            result = evaluate(make_policy(checkpoint), envs, args)
            progress.record(step, result | player.result())


# ======== The algorithm ends here. Each section below is identical in every script that has it. ========


# ---- Helpers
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


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"error: {complaint}")


def require_addons(feature: str) -> None:
    require(HAS_ADDONS, f"{feature} needs plain-offline-rl: run `pip install -r requirements.txt` in a clone of it")


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is whole, so that a kill or a full disk leaves the old one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with draft.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


# ---- Team
def particle_shape(task: Any, name: str) -> Row:
    """An agent's sizes, the sizes of the `choices` that its action consists of, and the range of that action."""
    world = task.unwrapped.world
    body = next(body for body in world.agents if body.name == name)
    moves = [2 * world.dim_p + 1] if body.movable else []
    words = [] if body.silent else [world.dim_c]
    space = task.action_space(name)
    return {
        "observations": task.observation_space(name).shape[0],
        "actions": space.shape[0],
        "choices": moves + words,
        "low": space.low.tolist(),
        "high": space.high.tolist(),
    }


def task_action(action: np.ndarray, shape: Row) -> Any:
    """From the networks' [0, 1] to what the task takes."""
    if "first" in shape:  # of a discrete action
        return shape["first"] + action.argmax(-1)
    low, high = np.array([shape["low"], shape["high"]], np.float32)
    return (low + (high - low) * action).clip(low, high)


class Team(gym.Env):
    """A PettingZoo parallel task, with the learners' observations and actions side by side. The reward is their mean.

    The other agents act at random. An agent that is not in play earns nothing and counts as terminated.
    """

    metadata = {"at_once": 1}

    def __init__(self, task: Any, shapes: Mapping[str, Row], learners: tuple[str, ...]) -> None:
        names = [*map(str, shapes)]
        require({*learners} <= {*names}, f"--learners must be among its agents: {' '.join(names)}")
        self.task = task
        self.action_spaces = {name: task.action_space(name) for name in shapes}
        self.shapes = {name: shapes[name] for name in shapes if str(name) in learners or not learners}
        obs_dim = sum(shape["observations"] for shape in self.shapes.values())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (obs_dim,))
        self.action_ends = np.cumsum([shape["actions"] for shape in self.shapes.values()])
        self.action_space = gym.spaces.Box(0, 1, (self.action_ends[-1],))

    def observe(self) -> np.ndarray:
        return np.concatenate([self.observations[name] for name in self.shapes])

    def reset(self, *, seed: int | None = None, options: Row | None = None) -> tuple:
        super().reset(seed=seed)
        self.observations, _ = self.task.reset(seed=seed)
        for space in self.action_spaces.values():
            space.seed(int(self.np_random.integers(2**32)))
        return self.observe(), {}

    def step(self, action: Any) -> tuple:
        """It also takes a policy's dictionary of actions."""
        if not isinstance(action, dict):
            parts = zip(self.shapes, np.split(action, self.action_ends[:-1]), strict=True)
            action = {name: task_action(part, self.shapes[name]) for name, part in parts}
        playing = self.task.agents
        actions = {name: action[name] if name in action else self.action_spaces[name].sample() for name in playing}
        self.observations, self.rewards, terminations, _, _ = self.task.step(actions)
        rewards = [float(self.rewards.get(name, 0)) for name in self.shapes]
        terminals = [bool(terminations.get(name, True)) for name in self.shapes]
        info = {"rewards": rewards, "terminals": terminals}
        return self.observe(), sum(rewards) / len(rewards), False, not self.task.agents, info


def make_env(
    env_id: str, render_mode: str | None = None, max_episode_steps: int | None = None, learners: tuple[str, ...] = ()
) -> Env:
    """The environment that scores are measured in. Its `task` is the PettingZoo environment."""
    shapes: Mapping[str, Row]
    if re.fullmatch(r"\w+_v\d+", env_id) and find_spec("mpe2") and find_spec(f"mpe2.{env_id}"):
        make = import_module(f"mpe2.{env_id}").parallel_env
        task = make(continuous_actions=True, max_cycles=max_episode_steps or 25, render_mode=render_mode)
        shapes = {name: particle_shape(task, name) for name in task.possible_agents}
    else:
        require(":" in env_id or find_spec("mpe2"), "the particle tasks need pip install mpe2")
        require_addons(f"--env {env_id}")
        task, shapes = addons.make_team_task(env_id, render_mode, max_episode_steps, particle_shape)
    return Team(task, shapes, learners)


# ---- Acting
class Player:
    """Takes training's steps, episode after episode.

    Few simulators can be saved. So each episode has a seed, and a resumed run repeats the unfinished one's actions.
    """

    def __init__(self, env: Env, checkpoint: Checkpoint) -> None:
        self.env = env
        self.limit = getattr(env.spec, "max_episode_steps", None) or 100_000
        self.seed = checkpoint["args"]["seed"]
        saved: Row = checkpoint.get("player", {"episodes": 0, "returns": []})
        self.episodes = saved["episodes"]  # that have ended
        self.returns = deque(saved["returns"], maxlen=100)
        self.begin_episode()
        if "actions" in saved:
            for action in saved["actions"].tolist():
                self.step(action)
            if self.obs.tolist() != saved["obs"]:
                print("Episode  the task does not repeat for a seed, so the unfinished one is given up for a new one")
                self.episodes = saved["episodes"] + 1
                self.returns = deque(saved["returns"], maxlen=100)
                self.begin_episode()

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


def take(data: Tensors, rows: Tensor) -> Tensors:
    return {key: column.index_select(0, rows) for key, column in data.items() if column.ndim}


class Buffer:
    """A ring of the latest rows. `data` has its columns, its `size` and the place of its `oldest` row.

    Those two are tensors, so that a compiled update sees them change.
    The rows are kept in `buffer/`, where each checkpoint adds one file, with those since the one before.
    """

    def __init__(self, start: Tensors, folder: Path, checkpoint: Checkpoint, capacity: int | None = None) -> None:
        self.capacity = capacity or checkpoint["args"]["buffer_size"]
        self.device = checkpoint["args"]["device"]
        self.folder = folder / "buffer"
        self.columns: Tensors = {}
        for key, column in start.items():
            self.columns[key] = column.new_empty(self.capacity, *column.shape[1:], device=self.device)
            self.columns[key][: len(column)] = column
        self.count = len(start["actions"])  # of all rows so far, those that were overwritten included
        self.parts: list[tuple[int, int]] = checkpoint.get("buffer", [])  # where the rows of each file start and end
        for first, end in self.parts:
            self.load(first, end)
            self.count = end
        self.saved = self.count
        self.data = self.columns | {key: torch.tensor(0, device=self.device) for key in ("size", "oldest")}
        self.publish_count()

    def publish_count(self) -> None:
        self.data["size"].fill_(min(self.count, self.capacity))
        self.data["oldest"].fill_(max(self.count - self.capacity, 0) % self.capacity)

    def add(self, row: Row) -> None:
        """It keeps the keys that it has columns for."""
        for key, column in self.columns.items():
            column[self.count % self.capacity] = torch.as_tensor(row[key])
        self.count += 1
        self.publish_count()

    def places(self, first: int, end: int) -> Tensor:
        return torch.arange(first, end, device=self.device) % self.capacity

    def path(self, first: int, end: int) -> Path:
        return self.folder / f"rows-{first}-{end}.npz"

    def load(self, first: int, end: int) -> None:
        with np.load(self.path(first, end)) as file:
            for key, column in self.columns.items():
                column[self.places(first, end)] = torch.from_numpy(file[key]).to(self.device)

    def save(self) -> Checkpoint:
        """Write the new rows, and remove the files that the latest checkpoint does not need."""
        needed = {self.path(*part) for part in self.parts}
        for path in set(self.folder.glob("rows-*-*.npz*")) - needed:
            path.unlink()
        oldest = self.count - self.capacity
        first = max(self.saved, oldest)
        if first < self.count:
            rows: Row = take(self.columns, self.places(first, self.count))
            with atomic_write(self.path(first, self.count)) as file:
                np.savez(file, **{key: column.cpu() for key, column in rows.items()})
            self.parts = [part for part in self.parts if part[1] > oldest] + [(first, self.count)]
        self.saved = self.count
        return {"buffer": self.parts}


# ---- Uniform batches
def sample_rows(data: Tensors, n: int) -> Tensor:
    return torch.randint(2**62, (n,), device=data["size"].device) % data["size"]


def sample(data: Tensors, n: int) -> Tensors:
    return take(data, sample_rows(data, n))


# ---- Team evaluation
@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the actors, from any agents' observation vectors by name to those learners' noiseless actions."""
    shapes = checkpoint["shapes"]
    agent = Agent(shapes, Args(**checkpoint["args"])).eval()
    restore(agent, checkpoint)

    @torch.inference_mode()
    def policy(observations: Arrays) -> Arrays:
        actions = {}
        for (name, shape), learner in zip(shapes.items(), agent.learners, strict=True):
            if name in observations:
                logits = learner.actor(torch.from_numpy(np.array(observations[name], np.float32)))
                actions[name] = task_action(learner.action(logits).numpy(), shape)
        return actions

    return policy


def load_policy(path: str | Path) -> Policy:
    return make_policy(load_checkpoint(path))


@torch.random.fork_rng(devices=[])  # an actor that samples must not move the run's random state
def evaluate(policy: Policy, envs: list[Env], args: Args) -> Row:
    """The learners' mean return, and each agent's own. The start states depend on the seed."""
    torch.default_generator.manual_seed(args.seed)
    env = envs[0]
    team = env.unwrapped
    returns = np.zeros(args.eval_episodes)
    own_returns = {f"return/{name}": 0.0 for name in team.task.possible_agents}
    steps = 0
    for i in range(args.eval_episodes):
        env.reset(seed=np.random.SeedSequence([args.seed, i]).generate_state(1).item())
        over = False
        while not over:
            _, reward, _, over, _ = env.step(policy(team.observations))
            returns[i] += reward
            steps += 1
            for name, own in team.rewards.items():
                own_returns[f"return/{name}"] += float(own) / args.eval_episodes
    return {
        "return_mean": returns.mean().item(),
        "return_std": returns.std().item(),
        "normalized_score": None,
        "normalized_score_std": None,
        "episode_length": steps / args.eval_episodes,
        "success_rate": None,
        **own_returns,
    }


# ---- Checkpoints
SCRIPT = Path(__file__).stem
MAY_CHANGE_ON_RESUME = {"dataset", "run_dir", "resume", "max_timesteps", "device", "compile", "precision"}
MAY_CHANGE_ON_RESUME |= {"log_freq", "wandb_project", "wandb_entity", "anyway"}


def load_checkpoint(path: str | Path) -> Checkpoint:
    if HAS_ADDONS:  # which refuses one that is damaged, or that this script would turn into another policy
        return addons.read_checkpoint(path, Args, Agent, make_policy)
    return torch.load(path, map_location="cpu", weights_only=True)


def open_checkpoint(args: Args, folder: Path) -> Checkpoint:
    """What the run goes on from: the folder's last checkpoint, or else one with no evaluations yet."""
    checkpoint: Checkpoint = {"format": 1, "evals": []}
    if (folder / "last.pt").exists():
        require(args.resume, f"{folder} already holds a run: pass --resume, or another --run-dir")
        checkpoint = load_checkpoint(folder / "last.pt")
        for key, value in (asdict(Args()) | checkpoint["args"]).items():
            if key not in MAY_CHANGE_ON_RESUME:
                require(value == vars(args).get(key), f"{folder} was run with --{key} {value}")
    else:
        for name in ("evals.csv", "best.pt"):
            require(not (folder / name).exists(), f"{folder} holds {name} but no last.pt: pass another --run-dir")
    return checkpoint | {"script": SCRIPT, "paper": PAPER, "args": asdict(args), "traits": traits(args)}


def find_state(agent: Agent) -> Row:
    """What `agent.state_dict()` leaves out, such as optimisers, in any submodule, list or dictionary, by its path."""
    included = {*agent.modules(), *agent.parameters()}
    waiting = [(name, vars(module)) for name, module in agent.named_modules()]
    found = {}
    while waiting:
        path, value = waiting.pop(0)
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


def snapshot(agent: Agent, device: str) -> Checkpoint:
    cuda_rng = torch.cuda.get_rng_state(device) if "cuda" in device else None
    return {
        "agent": agent.state_dict(),
        "optimizers": {path: part.state_dict() for path, part in find_state(agent).items()},
        "rng": {"cpu": torch.get_rng_state(), "cuda": cuda_rng},
    }


def restore(agent: Agent, checkpoint: Checkpoint) -> None:
    agent.load_state_dict(checkpoint["agent"])
    for path, state in checkpoint["optimizers"].items():
        find_state(agent)[path].load_state_dict(state)


# ---- Tracking
def open_run(agent: Agent, folder: Path, checkpoint: Checkpoint) -> AbstractContextManager[wandb.Run]:
    """The W&B run, which is offline unless you are logged in. A resumed run goes on under its id."""
    args = agent.args
    options: Row = {
        "project": args.wandb_project,
        "entity": args.wandb_entity,
        "name": os.getenv("WANDB_NAME", f"{SCRIPT}-{args.env}-{args.seed}"),
        "config": asdict(args),
        "dir": folder,
        "id": checkpoint.get("wandb_id"),
        "resume": "allow",
    }
    if HAS_ADDONS:  # which also locks the folder, writes config.json, and goes offline if W&B does not answer
        return addons.open_run(agent, folder, checkpoint, options, SOURCE, task_settings)
    print("Without plain-offline-rl, this run has no checks of its input and no lock on its folder")
    if wandb.setup().settings.mode == "online" and not wandb.login(prompt=False, verify=False):
        options["mode"] = "offline"
    return nullcontext(wandb.init(**options, reinit="finish_previous"))


class Progress:
    """The steps after the checkpoint's last evaluation, and the reports on them to the terminal, W&B and the disk."""

    def __init__(self, run: wandb.Run, folder: Path, checkpoint: Checkpoint) -> None:
        self.run = run
        self.folder = folder
        self.checkpoint = checkpoint
        checkpoint["wandb_id"] = run.id
        run.define_metric("*", step_metric="step")  # W&B's own step cannot go back after a resume
        last = checkpoint["evals"][-1] if checkpoint["evals"] else {"step": -1, "seconds": 0}
        self.started = time.perf_counter() - last["seconds"]
        self.steps = trange(last["step"] + 1, checkpoint["args"]["max_timesteps"] + 1, disable=None)

    def log(self, prefix: str, step: int, row: Row) -> None:
        values = {f"{prefix}/{key}": value for key, value in row.items() if value is not None}
        with suppress(ConnectionError):  # W&B's own process has died, and evals.csv is the record
            self.run.log(values | {"step": step})

    def log_losses(self, step: int, metrics: Tensors) -> None:
        """And stop a run that has diverged, before it replaces its last good checkpoint."""
        means = {key: torch.as_tensor(value).float().mean().item() for key, value in metrics.items()}
        finite = all(math.isfinite(means[key]) for key in means if "loss" in key)
        require(finite, f"training diverged by step {step:,}: {means}. {self.folder} has the last good checkpoint")
        self.log("losses", step, means)
        self.log("charts", step, {"SPS": step / (time.perf_counter() - self.started)})
        if HAS_ADDONS:
            addons.keep_losses(self.folder, step, means)  # in losses.csv

    def record(self, step: int, result: Row) -> None:
        """Add an evaluation to the checkpoint, and save it."""
        result = result | {"seconds": round(time.perf_counter() - self.started, 2)}
        self.log("eval", step, result)
        evals = self.checkpoint["evals"]
        evals.append({"step": step} | result)
        if HAS_ADDONS:  # which refuses weights that are not finite
            self.checkpoint |= addons.before_save(self.folder, self.checkpoint, Agent, make_policy)
        score = "return_mean" if result["normalized_score"] is None else "normalized_score"
        self.save("last.pt")
        if result[score] is not None:
            tqdm.write(f"Step {step:,}: {score} {result[score]:.1f}")
            if evals[-1] is max(evals, key=itemgetter(score)):
                self.save("best.pt")
        with suppress(PermissionError), atomic_write(self.folder / "evals.csv") as file:  # a spreadsheet may hold it
            table = csv.DictWriter(codecs.getwriter("utf-8")(file), ChainMap(*evals), lineterminator="\n")
            table.writeheader()
            table.writerows(evals)

    def save(self, name: str) -> None:
        with atomic_write(self.folder / name) as file:
            torch.save(self.checkpoint, file)


# ---- Run
def make_envs(args: Args, render_mode: str | None = None) -> list[Env]:
    """One for each episode of an evaluation, unless the task allows fewer at once."""
    env = make_task(args, render_mode)
    count = min(args.eval_episodes, env.metadata.get("at_once", math.inf))
    return [env] + [make_task(args) for _ in range(count - 1)]


def launch(args: Args) -> None:
    new_folder = f"runs/{SCRIPT}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder = Path(args.run_dir or new_folder).expanduser()
    checkpoint = open_checkpoint(args, folder)
    envs = make_envs(args)
    if HAS_ADDONS and not addons.should_train(folder, checkpoint, envs[0], Args, Agent):
        return
    random.seed(args.seed)
    np.random.seed(args.seed)
    torch.manual_seed(args.seed)
    agent, data = set_up(envs[0], args, checkpoint)
    if "agent" in checkpoint:
        restore(agent, checkpoint)
    if rng := checkpoint.get("rng"):
        torch.set_rng_state(rng["cpu"])
        if "cuda" in args.device and rng["cuda"] is not None:
            torch.cuda.set_rng_state(rng["cuda"], args.device)

    print(f"Folder   {folder}")
    with open_run(agent, folder, checkpoint) as run:
        fit(agent, data, envs, Progress(run, folder, checkpoint))


def set_up_torch(device: str) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)  # more gain little on networks this small, and cost much when runs share the cores
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay to sizes that some CPUs are slow at
    cpu = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}  # new in PyTorch 2.11
    if device == "cpu" and (cpu.get("avx512_bf16") or cpu.get("bf16")):
        torch.set_float32_matmul_precision("medium")  # hands products to oneDNN, which is twice as fast on AMD's CPUs
        thirds = torch.eye(256) / 3
        if not thirds.equal(thirds @ torch.eye(256)):  # on others it would round them
            torch.set_float32_matmul_precision("highest")


def parse_args(argv: list[str] | None = None) -> Args:
    """Flags override the paper's settings for the task, so a first pass finds out which task that is."""
    cli = addons.parse_flags if HAS_ADDONS else tyro.cli  # the package's also checks the values
    args = cli(Args, args=argv, default=task_settings(Args.env), description=__doc__)
    task = re.sub("^(d4rl|legacy)/", "", args.env)
    return cli(Args, args=argv, default=task_settings(task))


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    set_up_torch(args.device)
    if args.evaluate or args.capture_video:
        require_addons("--evaluate")
        addons.score(load_checkpoint(str(args.evaluate)), args, Agent, make_envs, set_up, make_policy, evaluate)
    else:
        launch(args)


if __name__ == "__main__":
    main()
