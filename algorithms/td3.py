"""TD3: an actor that maximises the smaller of two critics, learning from its own noisy actions.

Fujimoto, van Hoof and Meger, "Addressing Function Approximation Error in Actor-Critic Methods",
https://arxiv.org/abs/1802.09477. For DDPG, pass --critics 1 --policy-noise 0 --policy-freq 1.

    python algorithms/td3.py --env Pendulum-v1 --max-timesteps 45000
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.6", "gymnasium[mujoco]>=1.4", "mujoco>=3.17", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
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
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import torch._dynamo  # before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first  # isort: skip
import gymnasium as gym
import mujoco
import numpy as np
import torch
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

try:
    from plain_offline_rl.extras import Extras

    extras: Any = Extras(globals())  # optional: more tasks and file layouts, --compile, and checks of your input
except ModuleNotFoundError:
    extras = None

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
    data = no_rows(env)
    checkpoint["scaling"] = find_scaling(env)
    checkpoint["shapes"] = {key: tuple(column.shape) for key, column in data.items()}
    with torch.device(args.device):
        agent = Agent(checkpoint["shapes"], args)
    if args.compile or args.precision == "bf16":
        extras_for("--compile or --precision bf16").speed_up(agent, args)
    return agent, data


def fit(agent: Agent, data: Tensors, progress: "Progress") -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = agent.args
    checkpoint = progress.checkpoint
    player = Player(InAgentUnits(make_task(args), checkpoint["scaling"]), checkpoint)
    buffer = Buffer(data, progress.folder, checkpoint)
    metrics: Tensors = {}
    for step in progress.steps:
        if step > 0:
            action = agent.explore(player.obs, step, starts_episode=not player.episode)
            buffer.add(player.step(action.tolist()))
        if step > args.warmup_steps:
            switches = agent.schedule(step)
            metrics |= agent.update(buffer.data, *switches)

        evaluating = step % args.eval_freq == 0 or step == args.max_timesteps
        if evaluating or step % args.log_freq == 0:
            progress.log_losses(step, metrics, agent)
            progress.log("charts", step, {"noise_std": agent.noise_std(step)})
        if evaluating:
            checkpoint |= snapshot(agent, args.device) | player.snapshot() | buffer.save()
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


# ---- Continuous task
def make_env(env_id: str, render_mode: str | None = None) -> Env:
    """The environment that scores are measured in."""
    if not is_gymnasiums(env_id):
        return extras_for(f"--env {env_id}").make_env(env_id, render_mode)
    mujoco.set_mju_user_warning(warnings.warn)  # instead of a log file in the working folder
    warnings.filterwarnings("ignore", message=".*settotalmass")
    env = gym.make(env_id, render_mode=render_mode, disable_env_checker=True)
    for space in (env.observation_space, env.action_space):
        require(isinstance(space, gym.spaces.Box) and len(space.shape) == 1, f"needs flat Box spaces, not {space}")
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
        self.capacity = checkpoint["args"]["buffer_size"]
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
        size = torch.tensor(min(self.count, self.capacity), device=self.device)
        self.data = self.columns | {"size": size}

    def add(self, row: Row) -> None:
        """It keeps the keys that it has columns for."""
        for key, column in self.columns.items():
            column[self.count % self.capacity] = torch.as_tensor(row[key])
        self.count += 1
        self.data["size"].fill_(min(self.count, self.capacity))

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
    limits = scaling.get("action_limits", [-math.inf, math.inf])  # version 0.1 stored none

    @torch.inference_mode()
    def policy(obs: np.ndarray) -> np.ndarray:
        batch = torch.from_numpy(np.array(obs, np.float32, ndmin=2))
        actions = agent.actor((batch - scaling["obs_mean"]) / scaling["obs_std"])
        actions = scaling["action_center"] + scaling["action_radius"] * actions
        actions = actions.clamp(*limits).numpy()
        return actions if np.ndim(obs) > 1 else actions[0]

    return policy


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
