"""SARSA, Expected SARSA and Q-learning, in a table or in a small network.

Each step moves Q(s, a) towards r + discount x the next value. The three differ only in that next value.
Sutton and Barto, "Reinforcement Learning: An Introduction", 2nd edition, sections 6.4 to 6.6 and 10.1.

    python algorithms/sarsa.py --env CliffWalking-v1
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.6", "gymnasium>=1.4", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "tqdm>=4.66",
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
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal, TypeAlias

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

HAS_ADDONS = find_spec("plain_offline_rl") is not None
if HAS_ADDONS:
    import plain_offline_rl.addons as addons  # optional: more tasks and file layouts, --compile, and checks of input

    SOURCE = addons.read_source(__file__)  # now, as the file may be edited while it runs

PAPER = "sarsa"  # the report compares this script, or a fork of it, with that paper's settings and figures

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint: TypeAlias = "addons.Checkpoint"  # a dictionary, whose keys the package declares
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


def traits(args: Args) -> "addons.Traits":
    """What the package must know of this algorithm, for its checks, its units and its reports."""
    return {"acts": True, "tasks": "discrete actions"}


def make_task(args: Args, render_mode: str | None = None) -> Env:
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


def fit(agent: Agent, data: Tensors, envs: list[Env], progress: "Progress") -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = agent.args
    checkpoint = progress.checkpoint
    player = Player(make_task(args), checkpoint)
    action = checkpoint.get("action")  # that SARSA has drawn already, and must take
    recent = checkpoint.get("recent", [])  # transitions that the network has not learnt from yet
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
            progress.log_losses(step, metrics)
            progress.log("charts", step, {"exploration": agent.parameter(step)})
        if evaluating:
            checkpoint |= snapshot(agent, args.device) | player.snapshot() | {"action": action, "recent": recent}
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


# ---- Discrete task
def make_env(env_id: str, render_mode: str | None = None, max_episode_steps: int | None = None, slip: float = 0) -> Env:
    """The environment that scores are measured in. It has a step limit, as a greedy policy may walk in a circle."""
    if HAS_ADDONS:
        env = addons.make_discrete_env(env_id, render_mode, max_episode_steps, slip)
    else:
        if env_id not in gym.registry or "Blackjack" in env_id or slip:
            require_addons(f"--env {env_id} --slip {slip}")
        env = gym.make(env_id, max_episode_steps, disable_env_checker=True, render_mode=render_mode)
    require(isinstance(env.action_space, gym.spaces.Discrete), f"needs Discrete actions, not {env.action_space}")
    return env if env.spec and env.spec.max_episode_steps else gym.wrappers.TimeLimit(env, 1_000)


def find_shapes(env: Env) -> Row:
    return {
        "observations": gym.spaces.flatdim(env.observation_space),
        "actions": gym.spaces.flatdim(env.action_space),
        "is_discrete": isinstance(env.observation_space, gym.spaces.Discrete),
    }


@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of Q, from an observation of `make_env`'s task, or a batch of them, to the greedy action."""
    agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).eval()
    restore(agent, checkpoint)
    return lambda obs: agent.q_values(np.asarray(obs)).argmax(-1)


def load_policy(path: str | Path) -> Policy:
    return make_policy(load_checkpoint(path))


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
