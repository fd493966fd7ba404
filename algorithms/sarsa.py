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
import sys
import time
import warnings
from collections import ChainMap, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

try:
    from plain_offline_rl.extras import Extras

    extras: Any = Extras(globals())  # optional: more tasks and file layouts, --compile, and checks of your input
except ModuleNotFoundError:
    extras = None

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


def fit(agent: Agent, data: Tensors, progress: "Progress") -> None:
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
            progress.log_losses(step, metrics, agent)
            progress.log("charts", step, {"exploration": agent.parameter(step)})
        if evaluating:
            checkpoint |= snapshot(agent, args.device) | player.snapshot() | {"action": action, "recent": recent}
            result = evaluate(make_policy(checkpoint), args)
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


def extras_for(feature: str) -> Any:
    """The optional package. Without it, a feature that it holds is refused, and never done some other way."""
    require(extras, f"{feature} needs plain-offline-rl: run `pip install -r requirements.txt` in a clone of it")
    return extras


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
    is_plain = is_gymnasiums(env_id) and "Blackjack" not in env_id and not slip
    package = None if is_plain else extras_for(f"--env {env_id} --slip {slip}")
    options: Row = {"render_mode": render_mode} if render_mode else {}
    env: Env = gym.make(env_id, max_episode_steps, disable_env_checker=True, **options)
    if not env.spec.max_episode_steps:
        env = gym.wrappers.TimeLimit(env, 1_000)
    require(isinstance(env.action_space, gym.spaces.Discrete), f"needs Discrete actions, not {env.action_space}")
    return package.discrete_task(env, slip) if package else env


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


# ---- Gymnasium's tasks
def is_gymnasiums(env_id: str) -> bool:
    """Whether Gymnasium itself has the task. The package checks and evaluates all others."""
    return env_id in gym.registry and str(gym.spec(env_id).entry_point).startswith("gymnasium.")


@torch.random.fork_rng(devices=[])  # an actor that samples must not move the run's random state
def evaluate(policy: Policy, args: Args) -> Row:
    """Play the episodes side by side. Their start states depend on the seed, and no two seeds share one."""
    if not is_gymnasiums(args.env):
        return extras_for(f"--env {args.env}").evaluate(policy, args)
    torch.default_generator.manual_seed(args.seed)
    envs = [make_task(args) for _ in range(args.eval_episodes)]
    running = {i: env.reset(seed=(args.seed << 32) + i)[0] for i, env in enumerate(envs)}
    returns = np.zeros(len(envs))
    steps = 0
    while running:
        actions = policy(np.stack([*running.values()]))
        for i, action in zip(list(running), actions, strict=True):
            running[i], reward, terminated, truncated, _ = envs[i].step(action)
            returns[i] += reward
            steps += 1
            if terminated or truncated:
                del running[i]
    return {
        "return_mean": returns.mean().item(),
        "return_std": returns.std().item(),
        "normalized_score": None,
        "normalized_score_std": None,
        "episode_length": steps / len(envs),
        "success_rate": None,
    }


# ---- Checkpoints
SCRIPT = Path(__file__).stem
MAY_CHANGE_ON_RESUME = {"dataset", "run_dir", "resume", "max_timesteps", "device", "compile", "precision"}
MAY_CHANGE_ON_RESUME |= {"log_freq", "wandb_project", "wandb_entity"}


def load_checkpoint(path: str | Path) -> Checkpoint:
    if extras:
        return extras.load_checkpoint(path)  # which also refuses one that is damaged or does not fit
    return torch.load(path, map_location="cpu", weights_only=True)


def load_policy(path: str | Path) -> Policy:
    """A function from what the environment gives to the action for `env.step`. See `make_policy`."""
    return make_policy(load_checkpoint(path))


def open_checkpoint(args: Args, folder: Path) -> Checkpoint:
    """What the run goes on from: the folder's last checkpoint, or else one with no evaluations yet."""
    if not (folder / "last.pt").exists():
        for name in ("evals.csv", "best.pt"):
            require(not (folder / name).exists(), f"{folder} holds {name} but no last.pt: pass another --run-dir")
        return {"format": 1, "script": SCRIPT, "paper": PAPER, "args": asdict(args), "evals": []}
    require(args.resume, f"{folder} already holds a run: pass --resume, or another --run-dir")
    checkpoint = load_checkpoint(folder / "last.pt")
    stored = asdict(Args()) | checkpoint["args"]
    for key in stored:
        if key not in MAY_CHANGE_ON_RESUME:
            require(stored[key] == vars(args).get(key), f"{folder} was run with --{key} {stored[key]}")
    return checkpoint | {"args": asdict(args)}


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


def restore_rng(rng: Tensors, device: str) -> None:
    torch.set_rng_state(rng["cpu"])
    if "cuda" in device and rng["cuda"] is not None:
        torch.cuda.set_rng_state(rng["cuda"], device)


# ---- Tracking
def start_wandb(args: Args, folder: Path, checkpoint: Checkpoint) -> wandb.Run:
    """Offline, unless you are logged in. A resumed run goes on under its id."""
    online = wandb.setup().settings.mode == "online"
    anonymous = online and not wandb.login(prompt=False, verify=False)
    run = wandb.init(
        project=args.wandb_project,
        entity=args.wandb_entity,
        name=os.getenv("WANDB_NAME", f"{SCRIPT}-{args.env}-{args.seed}"),
        config=asdict(args),
        dir=folder,
        id=checkpoint.get("wandb_id"),
        resume="allow",
        mode="offline" if anonymous else None,
    )
    run.define_metric("*", step_metric="step")  # W&B's own step cannot go back after a resume
    checkpoint["wandb_id"] = run.id
    return run


def score_name(result: Row) -> str:
    return "return_mean" if result["normalized_score"] is None else "normalized_score"


def write_results(folder: Path, evals: list[Row]) -> None:
    """The files that follow from `last.pt`. A resumed run writes them again, in case a kill came between."""
    last = evals[-1]
    score = score_name(last)
    if last[score] is not None and last is max(evals, key=itemgetter(score)):
        with atomic_write(folder / "best.pt") as file:
            file.write((folder / "last.pt").read_bytes())
    with atomic_write(folder / "evals.csv") as file:
        table = csv.DictWriter(codecs.getwriter("utf-8")(file), ChainMap(*evals), lineterminator="\n")
        table.writeheader()
        table.writerows(evals)


class Progress:
    """The steps after the checkpoint's last evaluation, and the reports on them to the terminal, W&B and the disk."""

    def __init__(self, run: wandb.Run, folder: Path, checkpoint: Checkpoint) -> None:
        self.run = run
        self.folder = folder
        self.checkpoint = checkpoint
        last = {"step": -1, "seconds": 0}
        if checkpoint["evals"]:
            last = checkpoint["evals"][-1]
            write_results(folder, checkpoint["evals"])
        self.started = time.perf_counter() - last["seconds"]
        self.steps = trange(last["step"] + 1, checkpoint["args"]["max_timesteps"] + 1, disable=None)

    def log(self, prefix: str, step: int, row: Row) -> None:
        values = {f"{prefix}/{key}": value for key, value in row.items() if value is not None}
        self.run.log(values | {"step": step})

    def log_losses(self, step: int, metrics: Tensors, agent: Agent) -> None:
        """And stop a run that has diverged, before it replaces its last good checkpoint."""
        means = {key: torch.as_tensor(value).float().mean().item() for key, value in metrics.items()}
        finite = [math.isfinite(means[key]) for key in means if "loss" in key]
        finite += [bool(param.isfinite().all()) for param in agent.parameters()]
        require(all(finite), f"training diverged by step {step:,}: {means}. {self.folder} has the last good checkpoint")
        self.log("losses", step, means)
        self.log("charts", step, {"SPS": step / (time.perf_counter() - self.started)})

    def record(self, step: int, result: Row) -> None:
        """Add an evaluation to the checkpoint, and save it."""
        result = result | {"seconds": round(time.perf_counter() - self.started, 2)}
        self.log("eval", step, result)
        self.checkpoint["evals"].append({"step": step} | result)
        with atomic_write(self.folder / "last.pt") as file:
            torch.save(self.checkpoint, file)
        write_results(self.folder, self.checkpoint["evals"])
        score = score_name(result)
        if result[score] is not None:
            tqdm.write(f"Step {step:,}: {score} {result[score]:.1f}")


# ---- Run
def launch(args: Args, folder: Path) -> None:
    checkpoint = open_checkpoint(args, folder)
    env = make_task(args)
    torch.manual_seed(args.seed)
    agent, data = set_up(env, args, checkpoint)
    if "agent" in checkpoint:
        restore(agent, checkpoint)
    if "rng" in checkpoint:
        restore_rng(checkpoint["rng"], args.device)

    print(f"Folder   {folder}")
    if extras:
        with extras.watch(agent, folder, checkpoint) as progress:  # it adds a lock on the folder, and config.json
            fit(agent, data, progress)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        with start_wandb(args, folder, checkpoint) as run:
            fit(agent, data, Progress(run, folder, checkpoint))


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
    """Flags override the paper's settings for the task."""
    cli = extras.cli if extras else tyro.cli  # the package's also checks the values
    args = cli(Args, args=argv, default=task_settings(Args.env), description=__doc__)
    return cli(Args, args=argv, default=task_settings(args.env))


def main(argv: list[str] | None = None) -> None:
    args = parse_args(argv)
    set_up_torch(args.device)
    new_folder = f"runs/{SCRIPT}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder = Path(args.run_dir or new_folder).expanduser()
    if args.evaluate or args.capture_video:
        extras_for("--evaluate").score(args)
    elif extras:
        extras.with_checks(launch, args, folder)  # they may refuse the run, but change no number
    else:
        print("Without plain-offline-rl, this run has no checks of its input and no lock on its folder")
        launch(args, folder)


if __name__ == "__main__":
    main()
