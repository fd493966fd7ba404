"""SARSA, Expected SARSA and Q-learning, in a table or in a small network.

Each step moves Q(s, a) towards r + discount x the next value. The three differ only in that next value.
Sutton and Barto, "Reinforcement Learning: An Introduction", 2nd edition, sections 6.4 to 6.6 and 10.1.

    python algorithms/sarsa.py --env CliffWalking-v1
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.13", "gymnasium>=1.4", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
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
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Annotated, Any, Literal
from unittest.mock import Mock

import filelock
import gymnasium as gym
import imageio
import numpy as np
import torch
import torch.nn.functional as F
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

PAPER = "sarsa"  # the report scores this script, or a fork of it, by that paper's protocol

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint = dict[str, Any]
Policy = Callable[..., np.ndarray]
Env = Any  # a Gymnasium environment with discrete actions
Count = Annotated[int, 1, math.inf]  # the two numbers are the lowest and highest values that a flag accepts
Fraction = Annotated[float, 0, 1]
NonNegative = Annotated[float, 0, math.inf]
OnOff = tyro.conf.FlagConversionOff[bool]  # takes True or False, so it can override either default


@dataclass
class Args:
    method: Literal["sarsa", "expected_sarsa", "q_learning"] = "sarsa"  # what the next value is
    exploration: Literal["epsilon", "softmax", "mellowmax"] = "epsilon"  # the policy that training follows
    explore_start: NonNegative = 0.1  # its parameter: ε, the softmax's temperature, or mellowmax's ω
    explore_end: Annotated[float | None, 0, math.inf] = None  # what that decays to; it is constant if not given
    explore_decay: Count = 10_000  # steps in which the gap to --explore-end shrinks by a factor of e
    tabular: OnOff = True  # keep Q in a table if the observations are discrete; otherwise it is a network
    alpha: Fraction = 0.1  # step size of the table
    lr: NonNegative = 1e-3  # learning rate of the network
    batch_size: Count = 4  # the network learns from so many of the latest transitions, once
    target_freq: Count = 4  # updates between moves of the target network
    tau: Fraction = 0.1  # Polyak rate of those moves
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (64, 64)  # widths of the hidden layers
    env: str = "CliffWalking-v1"  # Gymnasium id; selects the defaults
    max_episode_steps: Annotated[int | None, 1, math.inf] = None  # step limit; the task's own or 1,000 if not given
    slip: Fraction = 0.0  # probability that the task swaps an action for a random one
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the actions and all start states
    max_timesteps: Count = 50_000  # number of steps in the environment
    discount: Fraction = 0.99  # discount factor
    eval_freq: Count = 5_000  # steps between evaluations of the greedy policy, each of which saves a checkpoint
    eval_episodes: Count = 10  # episodes per evaluation
    evaluate: str | None = None  # score this checkpoint instead of training
    capture_video: bool = False  # with --evaluate: save an episode as an MP4 beside the checkpoint
    run_dir: str | None = None  # folder for the run's files; a new one under runs/ if not given
    resume: bool = False  # continue the run in --run-dir, if there is one
    log_freq: Count = 1_000  # steps between logged losses
    wandb_project: str | None = None  # W&B project; $WANDB_PROJECT if not given
    wandb_entity: str | None = None  # W&B team; $WANDB_ENTITY if not given
    device: Literal["cpu"] = "cpu"  # one step at a time gains nothing from a GPU


def task_settings(task: str) -> Args:
    """The defaults for one id."""
    return Args(discount=1.0) if task.startswith("CliffWalking") else Args()


def make_task(args: Args, render_mode: str | None = None) -> Env:
    check_kind(args.env, "discrete actions")
    return make_env(args.env, render_mode, args.max_episode_steps, args.slip)


def softmax(q: np.ndarray, beta: float) -> np.ndarray:
    weights = np.exp(beta * (q - q.max()))
    return weights / weights.sum()


def mellowmax_policy(q: np.ndarray, omega: float) -> np.ndarray:
    """The softmax whose expected Q is log(mean exp(ω Q)) / ω. Asadi and Littman, https://arxiv.org/abs/1612.05628"""
    q = q - q.max()
    mellowmax = np.log1p(np.expm1(omega * q).mean()) / omega if omega else q.mean()
    low, high = 0.0, omega
    for _ in range(30):  # the expected Q rises with β
        beta = (low + high) / 2
        low, high = (beta, high) if softmax(q, beta) @ q < mellowmax else (low, beta)
    return softmax(q, beta)


def probabilities(q: np.ndarray, exploration: str, parameter: float) -> np.ndarray:
    """Of each action under the exploring policy. Actions of equal value are equally likely."""
    greedy = (q == q.max()) / max(1, (q == q.max()).sum())
    if exploration == "epsilon":
        return parameter / len(q) + (1 - parameter) * greedy
    if exploration == "softmax":
        return softmax(q, 1 / parameter) if parameter > 1e-12 else greedy
    return mellowmax_policy(q, parameter)


class Agent(nn.Module):
    """All its weights and optimisers are checkpointed."""

    def __init__(self, shapes: Row, args: Args) -> None:
        super().__init__()
        self.args = args
        self.is_discrete = shapes["is_discrete"]
        self.inputs = shapes["observations"]
        self.is_table = self.is_discrete and args.tabular
        if self.is_table:
            self.table = nn.Parameter(torch.zeros(self.inputs, shapes["actions"], dtype=torch.float64))
            return
        self.network = nn.Sequential()
        widths = [self.inputs, *args.hidden_sizes]
        for inputs, width in pairwise(widths):
            self.network.append(nn.Linear(inputs, width))
            self.network.append(nn.ReLU())
        self.network.append(nn.Linear(widths[-1], shapes["actions"]))
        self.network_target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.network.parameters(), args.lr, fused=True)

    def encode(self, obs: Any) -> Tensor:
        """The network's input, for an observation or a batch."""
        obs = torch.as_tensor(np.asarray(obs))
        return (F.one_hot(obs.long(), self.inputs) if self.is_discrete else obs).float()

    def q_values(self, obs: Any) -> np.ndarray:
        """Of every action, for an observation or a batch."""
        if self.is_table:
            return self.table.detach().numpy()[obs]
        with torch.no_grad():
            return self.network(self.encode(obs)).double().numpy()

    def parameter(self, step: int) -> float:
        """Of the exploring policy."""
        args = self.args
        end = args.explore_start if args.explore_end is None else args.explore_end
        return end + (args.explore_start - end) * math.exp(-step / args.explore_decay)

    def explore(self, obs: np.ndarray, step: int) -> tuple[int, np.ndarray]:
        """An action from the exploring policy, and the probability that each had."""
        chances = probabilities(self.q_values(obs), self.args.exploration, self.parameter(step))
        draw = torch.rand((), dtype=torch.float64).item()
        return int((chances.cumsum()[:-1] <= draw).sum()), chances

    def next_value(self, next_q: np.ndarray, row: Row) -> float:
        if self.args.method == "sarsa":
            return next_q[row["next_action"]]
        if self.args.method == "expected_sarsa":
            return next_q @ row["next_chances"]
        return next_q.max()

    def target(self, next_q: np.ndarray, row: Row) -> float:
        """A time limit is no terminal, so it bootstraps."""
        return row["rewards"] + self.args.discount * (1 - row["terminals"]) * self.next_value(next_q, row)

    def update_table(self, row: Row) -> Tensors:
        q = self.table.detach().numpy()
        place = row["observations"], row["actions"]
        error = self.target(q[row["next_observations"]], row) - q[place]
        q[place] += self.args.alpha * error
        return {"td_error": error}

    def update_network(self, rows: list[Row], step: int) -> Tensors:
        """One gradient step on the latest transitions. Replay would make their next actions stale."""
        args = self.args
        obs = self.encode([row["observations"] for row in rows])
        actions = [row["actions"] for row in rows]
        next_obs = self.encode([row["next_observations"] for row in rows])
        next_qs = self.network_target(next_obs).numpy()
        targets = [self.target(next_q, row) for next_q, row in zip(next_qs, rows, strict=True)]
        q = self.network(obs)[range(len(rows)), actions]
        loss = F.mse_loss(q, torch.tensor(targets).float())
        minimize(loss, self.optimizer)
        if step // args.batch_size % args.target_freq == 0:
            polyak(self.network_target, self.network, args.tau)
        return {"q_loss": loss, "q_mean": q.mean()}


def set_up(env: Env, args: Args, checkpoint: Checkpoint) -> tuple[Agent, Tensors]:
    """A new agent. There is no data to start with."""
    highest = max(args.explore_start, args.explore_end or 0)
    require(args.exploration != "epsilon" or highest <= 1, f"ε is a probability, so it cannot be {highest}")
    checkpoint["shapes"] = find_shapes(env)
    return Agent(checkpoint["shapes"], args), {}


def fit(agent: Agent, data: Tensors, envs: list[Env], run: wandb.Run, folder: Path, checkpoint: Checkpoint) -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = Args(**checkpoint["args"])
    player = Player(make_task(args), checkpoint)
    action = checkpoint.get("action")  # that SARSA has drawn already, and must take
    recent = checkpoint.get("recent", [])  # transitions that the network has not learnt from yet
    progress = Progress(run, folder, checkpoint)
    metrics: Tensors = {}
    for step in progress.steps:
        if step > 0:
            if action is None:
                action, _ = agent.explore(player.obs, step)
            row = player.step(action)
            action, chances = agent.explore(row["next_observations"], step)
            row = row | {"next_action": action, "next_chances": chances, "info": None}
            row = {key: np.asarray(value).tolist() for key, value in row.items()}  # as a checkpoint can hold it
            if agent.is_table:
                metrics = agent.update_table(row)
            elif len(recent) + 1 < args.batch_size:
                recent.append(row)
            else:
                metrics = agent.update_network([*recent, row], step)
                recent = []
            if row["episode_ends"] or args.method != "sarsa":
                action = None  # so it is drawn after the reset, or after the update

        evaluating = step % args.eval_freq == 0 or step == args.max_timesteps
        if evaluating or step % args.log_freq == 0:
            progress.log_losses(step, metrics, agent)
            log(run, "charts", {"step": step, "exploration": agent.parameter(step)})
        if evaluating:
            checkpoint |= snapshot(agent, args.device) | player.snapshot() | {"action": action, "recent": recent}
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


# ---- Discrete task
class DiscreteTask(gym.Wrapper):
    """Its actions count from 0, and so do discrete observations, even those of several parts. Others are vectors."""

    def __init__(self, env: Env, slip: float) -> None:
        super().__init__(env)
        require(isinstance(env.action_space, gym.spaces.Discrete), f"needs Discrete actions, not {env.action_space}")
        self.slip = slip
        self.action_count = int(env.action_space.n)
        self.first_action = int(env.action_space.start)
        self.action_space = gym.spaces.Discrete(self.action_count)
        space = env.observation_space
        has_parts = isinstance(space, gym.spaces.Tuple | gym.spaces.MultiDiscrete)
        self.parts = list(space) if has_parts else [space]
        sizes = [int(part.n) if isinstance(part, gym.spaces.Discrete) else math.inf for part in self.parts]
        count = math.prod(sizes)
        self.is_discrete = count <= 10**7  # more would not fit a table
        if self.is_discrete:
            self.observation_space = gym.spaces.Discrete(int(count))
        else:
            obs_dim = gym.spaces.flatdim(space)
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (obs_dim,))

    def observe(self, obs: Any) -> Any:
        if not self.is_discrete:
            return np.asarray(gym.spaces.flatten(self.env.observation_space, obs), np.float32)
        index = 0
        for part, value in zip(self.parts, np.ravel(obs), strict=True):
            index = index * int(part.n) + int(value - part.start)
        return index

    def reset(self, **options: Any) -> tuple:
        obs, info = self.env.reset(**options)
        return self.observe(obs), info

    def step(self, action: Any) -> tuple:
        if self.slip and self.np_random.random() < self.slip:
            action = self.np_random.integers(self.action_count)
        obs, *rest = self.env.step(self.first_action + int(action))
        return self.observe(obs), *rest


def make_env(env_id: str, render_mode: str | None = None, max_episode_steps: int | None = None, slip: float = 0) -> Env:
    """The environment that scores are measured in. It has a step limit, as a greedy policy may walk in a circle."""
    options: Row = {"render_mode": render_mode} if render_mode else {}
    env = gym.make(env_id, max_episode_steps, disable_env_checker=True, **options)
    return DiscreteTask(env if time_limit(env) else gym.wrappers.TimeLimit(env, 1_000), slip)


def find_shapes(env: Env) -> Row:
    sizes = {"observations": gym.spaces.flatdim(env.observation_space), "actions": env.action_count}
    return sizes | {"is_discrete": env.is_discrete}


def check_sizes(checkpoint: Checkpoint, env: Env) -> None:
    shapes = find_shapes(env)
    require(shapes == checkpoint["shapes"], f"the task has {shapes}, but the checkpoint {checkpoint['shapes']}")


@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of Q, from an observation of `make_env`'s task, or a batch of them, to the greedy action."""
    agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).eval()
    restore(agent, "cpu", checkpoint)
    return lambda obs: agent.q_values(obs).argmax(-1)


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
