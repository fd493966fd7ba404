"""HER: DDPG that also learns from each episode as if its goal had been one that it went on to reach.

Andrychowicz et al., "Hindsight Experience Replay", https://arxiv.org/abs/1707.01495.
For TD3 in place of DDPG, pass --critics 2 --policy-noise 0.2 --policy-freq 2.

    python algorithms/her.py --env FetchReach-v4
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.6", "gymnasium[mujoco]>=1.4", "mujoco>=3.17", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "tqdm>=4.66", "gymnasium-robotics==1.4.2",
# ]
# ///

import codecs
import copy
import csv
import enum
import math
import os
import random
import re
import sys
import time
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal, TypeAlias

import torch._dynamo  # before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first  # isort: skip
import gymnasium as gym
import mujoco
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

PAPER = "her"  # the report compares this script, or a fork of it, with that paper's settings and figures

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint: TypeAlias = "addons.Checkpoint"  # a dictionary, whose keys the package declares
Policy = Callable[..., np.ndarray]
Env = Any  # a Gymnasium environment whose spaces are flat boxes
Count = Annotated[int, 1, math.inf]  # the two numbers are the lowest and highest values that a flag accepts
Fraction = Annotated[float, 0, 1]
NonNegative = Annotated[float, 0, math.inf]
OnOff = tyro.conf.FlagConversionOff[bool]  # takes True or False, so it can override either default


@dataclass
class Args:
    strategy: Literal["future", "none"] = "future"  # relabel with goals reached later in the episode, or not at all
    replay_k: NonNegative = 4.0  # relabelled rows for each row that keeps its goal
    noise_std: NonNegative = 0.2  # of the Gaussian noise on each action, in units of half its range
    random_action: Fraction = 0.3  # probability of a uniform action instead
    cycle_episodes: Count = 2  # episodes in a cycle
    cycle_updates: Count = 40  # updates at a cycle's end, after which the targets move once
    action_penalty: NonNegative = 1.0  # weight of the mean squared action in the actor's loss
    clip_target: OnOff = True  # keep the critics' target within the returns that rewards in [-1, 0] can give
    critics: Count = 1  # number of critics, of which the smallest is the target
    policy_noise: NonNegative = 0.0  # standard deviation of the noise on the target action
    noise_clip: NonNegative = 0.5  # largest size of that noise
    policy_freq: Count = 1  # critic updates per update of the actor
    buffer_size: Count = 1_000_000  # transitions kept
    env: str = "FetchReach-v4"  # Gymnasium id of a task with goals; selects the defaults
    max_episode_steps: Annotated[int | None, 1, math.inf] = None  # step limit of an episode, instead of the task's own
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the noise, the batches and all start states
    max_timesteps: Count = 1_000_000  # number of steps in the environment
    batch_size: Count = 256  # transitions per update
    discount: Annotated[float | None, 0, 1] = None  # discount factor; 1 - 1 / the step limit if not given
    tau: Fraction = 0.05  # Polyak rate of the target networks
    actor_lr: NonNegative = 1e-3  # learning rate of the actor
    critic_lr: NonNegative = 1e-3  # learning rate of the critics
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (256, 256, 256)  # widths of the hidden layers
    activation: Literal["relu", "elu", "gelu", "silu", "tanh"] = "relu"  # of the hidden layers
    layer_norm: OnOff = False  # layer normalisation in the critics' hidden layers
    eval_freq: Count = 5_000  # steps between evaluations, each of which saves a checkpoint
    eval_episodes: Count = 20  # episodes per evaluation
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
    return Args(max_timesteps=5_000, eval_freq=1_000) if task.startswith("FetchReach") else Args()


def traits(args: Args) -> "addons.Traits":
    """What the package must know of this algorithm, for its checks, its units and its reports."""
    return {"acts": True, "tasks": "goals"}


def make_task(args: Args, render_mode: str | None = None) -> Env:
    return make_env(args.env, render_mode, args.max_episode_steps, asdict(args))


def relabel(data: Tensors, rows: Tensor, args: Args) -> Tensors:
    """A batch in which some goals are replaced by one that is reached from there on, in the same episode."""
    batch = take(data, rows)
    ahead = (torch.rand_like(batch["steps_left"]) * (batch["steps_left"] + 1)).long()
    future = (rows + ahead) % len(data["actions"])  # the ring overwrites a row before those that follow it
    share = args.replay_k / (args.replay_k + 1) if args.strategy == "future" else 0
    in_hindsight = torch.rand_like(batch["steps_left"]) < share
    goals = torch.where(in_hindsight[:, None], data["reached"][future], batch["goals"])
    for key in ("observations", "next_observations"):
        batch[key][:, -goals.shape[1] :] = goals
    return batch | {"goals": goals}


def with_outcomes(batch: Tensors, env: Env, args: Args) -> Tensors:
    """The batch with the rewards and terminals that its goals give."""
    reached = batch["reached"].cpu().numpy()
    goals = batch["goals"].cpu().numpy()
    rewards = env.rewards(reached, goals)
    fits = rewards.min() >= -1 and rewards.max() <= 0
    require(fits or not args.clip_target, "the task has rewards outside [-1, 0]: pass --clip-target False")
    ends = [env.ends_episode(*pair) for pair in zip(reached, goals, strict=True)]
    failures = batch["failures"]  # terminations that no goal would have prevented
    terminals = failures.maximum(failures.new_tensor(ends))
    return batch | {"rewards": failures.new_tensor(rewards), "terminals": terminals}


ACTIVATIONS = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


def mlp(inputs: int, outputs: int, args: Args, layer_norm: bool = False) -> nn.Sequential:
    net = nn.Sequential()
    for width in args.hidden_sizes:
        net.append(nn.Linear(inputs, width))
        if layer_norm:
            net.append(nn.LayerNorm(width))
        net.append(ACTIVATIONS[args.activation]())
        inputs = width
    return net.append(nn.Linear(inputs, outputs))


def q_values(critics: Iterable[nn.Module], obs: Tensor, action: Tensor) -> Tensor:
    """Each critic's Q(s, a), shaped (critics, batch)."""
    inputs = torch.cat([obs, action], -1)
    return torch.stack([critic(inputs).squeeze(-1) for critic in critics])


class Normalizer(nn.Module):
    """Standardises by the statistics of all that it has been fed."""

    def __init__(self, size: int) -> None:
        super().__init__()
        with torch.device("cpu"):  # as not every device has float64
            self.count = nn.Buffer(torch.ones((), dtype=torch.float64))  # the authors start at one
            self.sums = nn.Buffer(torch.zeros(size, dtype=torch.float64))
            self.squares = nn.Buffer(torch.zeros(size, dtype=torch.float64))
        self.mean = nn.Buffer(torch.zeros(size))
        self.std = nn.Buffer(torch.ones(size))

    def feed(self, x: Tensor) -> None:
        x = x.clamp(-200, 200).cpu().double()
        self.count.add_(len(x))
        self.sums.add_(x.sum(0))
        self.squares.add_(x.square().sum(0))
        mean = self.sums / self.count
        variance = self.squares / self.count - mean.square()
        self.mean.copy_(mean)
        self.std.copy_(variance.clamp(min=0.01**2).sqrt())

    def forward(self, x: Tensor) -> Tensor:
        return ((x.clamp(-200, 200) - self.mean) / self.std).clamp(-5, 5)


class Agent(nn.Module):
    """All its weights, buffers and optimisers are checkpointed. An observation has its goal at its end."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], args: Args) -> None:
        super().__init__()
        self.args = args
        self.discount = 1 - 1 / shapes["episode"][0] if args.discount is None else args.discount
        obs_dim = shapes["observations"][1]
        action_dim = shapes["actions"][1]
        self.normalizer = Normalizer(obs_dim)
        self.pi = mlp(obs_dim, action_dim, args).append(nn.Tanh())
        self.critics = nn.ModuleList()
        for _ in range(args.critics):
            self.critics.append(mlp(obs_dim + action_dim, 1, args, args.layer_norm))
        for layer in self.modules():  # of every network above
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.actor = nn.Sequential(self.normalizer, self.pi)  # what evaluation calls, for actions in [-1, 1]
        self.pi_target = copy.deepcopy(self.pi).requires_grad_(False)
        self.critics_target = copy.deepcopy(self.critics).requires_grad_(False)
        self.actor_optimizer = torch.optim.Adam(self.pi.parameters(), args.actor_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), args.critic_lr, fused=True)

    @torch.no_grad()
    def explore(self, obs: np.ndarray) -> Tensor:
        """The action that training takes."""
        action = self.actor(self.normalizer.mean.new_tensor(obs)[None])[0]
        if torch.rand(()) < self.args.random_action:
            return 2 * torch.rand_like(action) - 1
        return (action + self.args.noise_std * torch.randn_like(action)).clamp(-1, 1)

    def schedule(self, update: int) -> tuple[bool, ...]:
        """Runs before each update, which count from 1. Sets any schedule, and returns `update`'s switches."""
        return (update % self.args.policy_freq == 0,)

    def update(self, batch: Tensors, update_actor: bool) -> Tensors:
        """One training step. What it returns is logged under `losses/`.

        `minimize` computes fresh gradients for one optimiser's parameters alone, and takes that optimiser's step.
        """
        args = self.args
        obs = self.normalizer(batch["observations"])
        action = batch["actions"]
        next_obs = self.normalizer(batch["next_observations"])
        metrics = {}

        # Actor: maximise Q(s, π(s)) - π(s)². It goes first, so that both gradients are taken at the old weights
        if update_actor:
            pi = self.pi(obs)
            q = q_values([self.critics[0]], obs, pi)
            actor_loss = -q.mean() + args.action_penalty * pi.square().mean()
            minimize(actor_loss, self.actor_optimizer)
            metrics["actor_loss"] = actor_loss

        # Critics: one step of bootstrapping
        with torch.no_grad():
            noise = args.policy_noise * torch.randn_like(action)
            noise = noise.clamp(-args.noise_clip, args.noise_clip)
            next_action = (self.pi_target(next_obs) + noise).clamp(-1, 1)
            next_q = q_values(self.critics_target, next_obs, next_action).amin(0)
            target_q = batch["rewards"] + self.discount * (1 - batch["terminals"]) * next_q
            if args.clip_target:
                target_q = target_q.clamp(-1 / (1 - self.discount), 0)
        qs = q_values(self.critics, obs, action)
        critic_loss = (qs - target_q).square().mean(1).sum()
        minimize(critic_loss, self.critic_optimizer)
        return metrics | {"critic_loss": critic_loss, "q_mean": qs.mean()}

    def move_targets(self) -> None:
        polyak(self.pi_target, self.pi, self.args.tau)
        polyak(self.critics_target, self.critics, self.args.tau)


def set_up(env: Env, args: Args, checkpoint: Checkpoint) -> tuple[Agent, Tensors]:
    """A new agent, and the rows that its buffer starts with."""
    limit = env.spec.max_episode_steps
    require(limit, f"--env {args.env} has no step limit: give --max-episode-steps")
    require(limit <= args.buffer_size, f"--buffer-size must hold an episode of {limit} steps")
    require(args.discount != 1 or not args.clip_target, "--discount 1 needs --clip-target False")
    _, info = env.reset(seed=0)
    miss_and_hit = torch.tensor(np.array([info["reached"], info["goals"]]))
    trial = {"reached": miss_and_hit, "goals": miss_and_hit[[1, 1]], "failures": torch.zeros(2)}
    with_outcomes(trial, env, args)  # so that a task whose rewards do not fit is refused before training

    goal_shape = info["goals"].shape
    data = no_rows(env, goals=goal_shape, reached=goal_shape, failures=(), steps_left=())
    shapes = {key: tuple(column.shape) for key, column in data.items()}
    checkpoint["shapes"] = shapes | {"episode": (limit,)}
    checkpoint["scaling"] = find_scaling(env)
    with torch.device(args.device):
        agent = Agent(checkpoint["shapes"], args)
    if args.compile or args.precision == "bf16":
        require_addons("--compile or --precision bf16")
        addons.speed_up(agent, checkpoint)
    return agent, data


def store(episode: list[Row], buffer: "Buffer", agent: Agent) -> None:
    """Add a whole episode to the buffer, and a relabelled sample of it to the statistics."""
    for i, row in enumerate(episode):
        about_goals = {key: row["info"][key] for key in ("goals", "reached", "failures")}
        buffer.add(row | about_goals | {"steps_left": len(episode) - 1 - i})
    places = buffer.places(buffer.count - len(episode), buffer.count)
    rows = places[torch.randint_like(places, len(places))]
    agent.normalizer.feed(relabel(buffer.data, rows, agent.args)["observations"])


def fit(agent: Agent, data: Tensors, envs: list[Env], progress: "Progress") -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = agent.args
    checkpoint = progress.checkpoint
    env = make_task(args)
    player = Player(InAgentUnits(env, checkpoint["scaling"]), checkpoint)
    buffer = Buffer(data, progress.folder, checkpoint)
    metrics: Tensors = {}
    for step in progress.steps:
        if step > 0:
            row = player.step(agent.explore(player.obs).tolist())
            if row["episode_ends"]:
                store(player.finished, buffer, agent)
            if row["episode_ends"] and player.episodes % args.cycle_episodes == 0:
                earlier_updates = (player.episodes // args.cycle_episodes - 1) * args.cycle_updates
                for i in range(1, args.cycle_updates + 1):
                    batch = relabel(buffer.data, sample_rows(buffer.data, args.batch_size), args)
                    metrics |= agent.update(with_outcomes(batch, env, args), *agent.schedule(earlier_updates + i))
                agent.move_targets()

        evaluating = step % args.eval_freq == 0 or step == args.max_timesteps
        if evaluating or step % args.log_freq == 0:
            progress.log_losses(step, metrics)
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


# ---- Goal task
class GoalTask(gym.Wrapper):
    """A goal task whose observation is one vector: the entries `observation` and `desired_goal`, in that order.

    Its `info` has the buffer's columns `goals`, for the goal before the step, `reached`, and `failures`, for a
    termination that no goal explains.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.compute_reward = env.get_wrapper_attr("compute_reward")
        self.compute_terminated = env.get_wrapper_attr("compute_terminated")
        spaces = env.observation_space
        size = spaces["observation"].shape[0] + spaces["desired_goal"].shape[0]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
        self.metadata = env.metadata | {"reference_scores": (0, 1), "scored_by_success": True, "at_once": 1}

    def observe(self, obs: Arrays) -> np.ndarray:
        self.goal = np.array(obs["desired_goal"])
        return np.concatenate([obs["observation"], self.goal], dtype=np.float32)

    def reset(self, **options: Any) -> tuple:
        obs, info = self.env.reset(**options)
        return self.observe(obs), info | {"goals": self.goal, "reached": np.array(obs["achieved_goal"])}

    def step(self, action: np.ndarray) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = info | {"goals": self.goal, "reached": np.array(obs["achieved_goal"])}
        info["failures"] = bool(terminated) and not self.ends_episode(obs["achieved_goal"], self.goal)
        info["success"] = (terminated or truncated) and info["is_success"]  # only an episode's end counts
        return self.observe(obs), reward, terminated, truncated, info

    def rewards(self, reached: np.ndarray, goals: np.ndarray) -> np.ndarray:
        return self.compute_reward(reached, goals, {})

    def ends_episode(self, reached: np.ndarray, goal: np.ndarray) -> bool:
        return bool(self.compute_terminated(reached, goal, {}))


def make_env(
    env_id: str, render_mode: str | None = None, max_episode_steps: int | None = None, flags: Row | None = None
) -> Env:
    """The environment that scores are measured in. The score is the percentage of episodes that end in success."""
    if env_id.startswith("Fetch"):
        require(find_spec("gymnasium_robotics"), "Fetch needs pip install gymnasium-robotics==1.4.2")
        joint_types = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
        vars(mujoco)["mjtJoint"] = enum.IntEnum("mjtJoint", joint_types)  # Fetch compares these with NumPy's integers
        gym_id = f"gymnasium_robotics:{env_id}"
        try:
            env = gym.make(gym_id, max_episode_steps, disable_env_checker=True, render_mode=render_mode)
        except gym.error.Error as error:
            sys.exit(f"error: --env {env_id}: {error}")
    else:
        require_addons(f"--env {env_id}")
        env = addons.make_goal_env(env_id, render_mode, max_episode_steps, flags)
    return GoalTask(env)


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


# ---- Agent's units
class InAgentUnits(gym.Wrapper):
    """The task as the networks see it, by a checkpoint's `scaling`."""

    def __init__(self, env: Env, scaling: Tensors) -> None:
        super().__init__(env)
        self.scaling = {key: np.asarray(value, np.float32) for key, value in scaling.items()}
        self.limits = env.action_space.low, env.action_space.high
        self.action_space = gym.spaces.Box(-1, 1, env.action_space.shape)

    def scaled(self, obs: np.ndarray) -> np.ndarray:
        return (np.asarray(obs, np.float32) - self.scaling["obs_mean"]) / self.scaling["obs_std"]

    def reset(self, **options: Any) -> tuple:
        obs, info = self.env.reset(**options)
        return self.scaled(obs), info

    def step(self, action: np.ndarray) -> tuple:
        action = self.scaling["action_center"] + self.scaling["action_radius"] * action
        obs, *rest = self.env.step(action.clip(*self.limits))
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


# ---- Scaling
def find_scaling(env: Env) -> Tensors:
    """From the task's units to the agent's, in which actions lie in [-1, 1]. It leaves observations as they are."""
    low = torch.tensor(env.action_space.low).float()
    high = torch.tensor(env.action_space.high).float()
    return {
        "obs_mean": torch.zeros(env.observation_space.shape),
        "obs_std": torch.ones(env.observation_space.shape),
        "action_center": (high + low) / 2,
        "action_radius": (high - low) / 2,
        "action_limits": torch.stack([low, high]),
    }


# ---- Policy
@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the actor on the CPU, from a raw observation, or a batch of them, to the task's action."""
    agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).cpu().eval()
    restore(agent, checkpoint)
    scaling = checkpoint["scaling"]

    @torch.inference_mode()
    def policy(obs: Any) -> np.ndarray:
        batch = torch.from_numpy(np.array(obs, np.float32, ndmin=2))
        actions = agent.actor((batch - scaling["obs_mean"]) / scaling["obs_std"])
        actions = scaling["action_center"] + scaling["action_radius"] * actions
        actions = actions.clamp(*scaling["action_limits"]).numpy()
        return actions if np.ndim(obs) > 1 else actions[0]

    return policy


def load_policy(path: str | Path) -> Policy:
    return make_policy(load_checkpoint(path))


# ---- Evaluation
@torch.random.fork_rng(devices=[])  # an actor that samples must not move the run's random state
def evaluate(policy: Policy, envs: list[Env], args: Args) -> Row:
    """Play episodes side by side, one in each environment, until there are enough. No two seeds share a start state.

    The policy has no state. What an episode must remember, such as a chunk of actions, is in its environment's wrapper.
    """
    task: addons.TaskFacts = envs[0].metadata
    if "blank_result" in task:  # there is no simulator
        return task["blank_result"]
    torch.default_generator.manual_seed(args.seed)
    returns, lengths, successes = np.zeros((3, args.eval_episodes))
    for first in range(0, args.eval_episodes, len(envs)):
        running = {}
        for i, env in enumerate(envs[: args.eval_episodes - first], first):
            running[i], _ = env.reset(seed=(args.seed << 32) + i)
        while running:
            actions = policy([*running.values()])
            for i, action in zip(list(running), actions, strict=True):
                running[i], reward, terminated, truncated, info = envs[i - first].step(action)
                returns[i] += reward
                lengths[i] += 1
                if info.get("success"):
                    successes[i] = 1
                if terminated or truncated:
                    del running[i]

    score = score_std = None
    if "reference_scores" in task:
        low, high = task["reference_scores"]
        scored = successes if task.get("scored_by_success") else returns
        score = 100 * (scored.mean().item() - low) / (high - low)
        score_std = 100 * scored.std().item() / (high - low)
    return {
        "return_mean": returns.mean().item(),
        "return_std": returns.std().item(),
        "normalized_score": score,
        "normalized_score_std": score_std,
        "episode_length": lengths.mean().item(),
        "success_rate": successes.mean().item() if "success" in info or successes.any() else None,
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
