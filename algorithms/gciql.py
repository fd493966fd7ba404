"""GCIQL: goal-conditioned IQL, which learns to reach any state from trajectories that have no rewards.

Goals are drawn from the dataset, and each step costs 1 until the goal. The actor maximises Q and clones, as in TD3+BC.
Park, Frans, Eysenbach and Levine, "OGBench: Benchmarking Offline Goal-Conditioned RL", https://arxiv.org/abs/2410.20092
OGBench's tasks and files come from plain-offline-rl, so this script needs that package.

    python algorithms/gciql.py --env pointmaze-medium-navigate-v0
"""

import codecs
import copy
import csv
import hashlib
import math
import os
import random
import re
import sys
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import partial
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

PAPER = "gciql"  # the report compares this script, or a fork of it, with that paper's settings and figures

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
    alpha: NonNegative = 0.3  # weight of behaviour cloning against Q
    expectile: Fraction = 0.9  # the expectile of Q that V learns; 0.5 is the mean, and 1 the maximum
    value_lr: NonNegative = 3e-4  # learning rate of V
    value_own_goals: Fraction = 0.2  # share of V's and Q's goals that are the row's own state
    value_random_goals: Fraction = 0.3  # share that are any row's; the rest come later in the trajectory
    actor_random_goals: Fraction = 0.0  # the same for the actor's goals
    env: str = "pointmaze-medium-navigate-v0"  # OGBench id, or with --dataset a Gymnasium id or none
    dataset: str | None = None  # .hdf5, .h5 or .npz file to train on instead of the official one
    anyway: bool = False  # train on data that the package's checks refuse
    normalize: OnOff = False  # standardise observations
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the batches and the evaluation's start states
    max_timesteps: Count = 1_000_000  # number of updates
    batch_size: Count = 1024  # transitions per update
    discount: Fraction = 0.99  # discount factor
    tau: Fraction = 0.005  # Polyak rate of the target networks
    actor_lr: NonNegative = 3e-4  # learning rate of the actor
    critic_lr: NonNegative = 3e-4  # learning rate of the critics
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (512, 512, 512)  # widths of the hidden layers
    activation: Literal["relu", "elu", "gelu", "silu", "tanh"] = "gelu"  # of the hidden layers
    layer_norm: OnOff = True  # layer normalisation in the hidden layers of V and the critics
    eval_freq: Count = 100_000  # updates between evaluations, each of which saves a checkpoint
    eval_episodes: Count = 250  # episodes per evaluation, dealt out over OGBench's five tasks
    evaluate: str | None = None  # score this checkpoint instead of training
    capture_video: bool = False  # with --evaluate: save an episode as an MP4 beside the checkpoint
    run_dir: str | None = None  # folder for the run's files; a new one under runs/ if not given
    resume: bool = False  # continue the run in --run-dir, if there is one
    log_freq: Count = 1_000  # updates between logged losses
    wandb_project: str | None = None  # W&B project; $WANDB_PROJECT if not given
    wandb_entity: str | None = None  # W&B team; $WANDB_ENTITY if not given
    device: str = "cuda" if torch.cuda.is_available() else "cpu"  # where the dataset and the networks live
    compile: bool = False  # compile the whole update: a slower start, then a faster run
    precision: Literal["fp32", "bf16"] = "fp32"  # of the hidden layers' products while training
    init_from: str | None = None  # start a new run from this checkpoint's weights


TUNED = {  # the paper's alpha, by the first word of an id and the kind of its data
    "pointmaze": {"navigate": 0.003, "stitch": 0.003},
    "antmaze": {"navigate": 0.3, "stitch": 0.3, "explore": 0.01},
    "humanoidmaze": {"navigate": 0.1, "stitch": 0.1},
    "antsoccer": {"navigate": 0.1, "stitch": 0.1},
    "cube": {"play": 1.0, "noisy": 0.03},
    "scene": {"play": 1.0, "noisy": 0.03},
    "puzzle": {"play": 1.0, "noisy": 0.03},
}


def tuned_alpha(task: str) -> float | None:
    family, *words = task.split("-")
    for kind, alpha in TUNED.get(family, {}).items():
        if kind in words:
            return alpha
    return None


def task_settings(task: str) -> Args:
    """The defaults for one id."""
    args = Args()
    args.alpha = tuned_alpha(task) or args.alpha
    if "-giant-" in task or task.startswith("humanoidmaze-"):
        args.discount = 0.995
    if "-stitch-" in task:
        args.actor_random_goals = 0.5
    if "-explore-" in task:
        args.actor_random_goals = 1.0
    if HAS_ADDONS and addons.is_own_task(task):  # a Gymnasium id or none
        args.normalize = True
    return args


def traits(args: Args) -> "addons.Traits":
    """What the package must know of this algorithm, for its checks, its units and its reports."""
    return {"tasks": "goals but no rewards", "needs_rewards": False, "score_window": (3, 11)}


def make_task(args: Args, render_mode: str | None = None) -> Env:
    """The environment as the policy sees it."""
    return WithGoal(make_env(args.env, render_mode, args.dataset))


def prepare(data: Tensors, args: Args) -> Tensors:
    """The algorithm's view of the dataset. It may change, add or drop any column.

    It gets observations, actions, rewards, next_observations, terminals and episode_ends, in file order and after
    --normalize. A time limit ends an episode, but is no terminal.
    """
    if not tuned_alpha(args.env):
        print(f"Untuned  The paper has no value for {args.env}: tune --alpha")
    require(args.value_own_goals + args.value_random_goals <= 1, "the shares of V's goals add up to more than 1")
    require(0 < args.discount < 1, "--discount must be above 0 and below 1")
    require(data["episode_ends"].mean() <= 0.5, "most rows end an episode, as in a shuffled file, so none has a future")
    ends = data["episode_ends"].nonzero().squeeze(-1)
    rows = torch.arange(len(data["actions"]), device=ends.device)
    kept = {key: data[key] for key in ("observations", "actions", "next_observations")}
    return kept | {"last_rows": ends[torch.searchsorted(ends, rows)]}  # of each row's trajectory


def sample(data: Tensors, n: int, args: Args) -> Tensors:
    """Transitions, each with one goal for V and Q and another for the actor."""
    states = data["observations"]
    rows, any_rows, other_rows = torch.randint(len(states), (3, n), device=states.device)
    value_draw, value_kind, actor_draw, actor_kind = torch.rand(4, n, device=states.device)
    remaining = data["last_rows"][rows] - rows

    # V's and Q's goal: a geometric number of steps ahead, or any row, or the row itself
    ahead = (torch.log1p(-value_draw) / math.log(args.discount)).long() + 1
    value_rows = rows + ahead.minimum(remaining)
    value_rows = torch.where(value_kind < args.value_own_goals + args.value_random_goals, any_rows, value_rows)
    value_rows = torch.where(value_kind < args.value_own_goals, rows, value_rows)
    unreached = (value_rows != rows).float()

    # The actor's goal: anywhere later in the trajectory, or any row
    ahead = (1 + actor_draw * (remaining - 1)).round().long()
    actor_rows = rows + ahead.minimum(remaining)
    actor_rows = torch.where(actor_kind < args.actor_random_goals, other_rows, actor_rows)

    batch = {key: data[key][rows] for key in ("observations", "actions", "next_observations")}
    goals = {"value_goals": states[value_rows], "actor_goals": states[actor_rows]}
    return batch | goals | {"rewards": -unreached, "masks": unreached}


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": partial(nn.GELU, "tanh"),  # as in JAX
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


def mlp(inputs: int, outputs: int, args: Args, layer_norm: bool = False) -> nn.Sequential:
    net = nn.Sequential()
    for width in args.hidden_sizes:
        net.append(nn.Linear(inputs, width))
        net.append(ACTIVATIONS[args.activation]())
        if layer_norm:
            net.append(nn.LayerNorm(width, eps=1e-6))
        inputs = width
    return net.append(nn.Linear(inputs, outputs))


def q_values(critics: Iterable[nn.Module], obs: Tensor, goal: Tensor, action: Tensor) -> Tensor:
    """Each critic's Q(s, g, a), shaped (critics, batch)."""
    inputs = torch.cat([obs, goal, action], -1)
    return torch.stack([critic(inputs).squeeze(-1) for critic in critics])


class Actor(nn.Module):
    """The mean of a Gaussian whose standard deviation is 1. It is clipped to act."""

    def __init__(self, input_dim: int, action_dim: int, args: Args) -> None:
        super().__init__()
        self.net = mlp(input_dim, action_dim, args)

    def unclipped(self, obs: Tensor, goal: Tensor) -> Tensor:
        return self.net(torch.cat([obs, goal], -1))

    def forward(self, obs: Tensor, goal: Tensor) -> Tensor:
        return self.unclipped(obs, goal).clamp(-1, 1)


class Agent(nn.Module):
    """All its weights, buffers and optimisers are checkpointed. Evaluation calls `actor`, for actions in [-1, 1]."""

    takes_goals = True

    def __init__(self, shapes: dict[str, tuple[int, ...]], args: Args) -> None:
        super().__init__()
        self.args = args
        input_dim = 2 * shapes["observations"][1]  # an observation and a goal
        action_dim = shapes["actions"][1]
        self.actor = Actor(input_dim, action_dim, args)
        self.value = mlp(input_dim, 1, args, args.layer_norm)
        self.critics = nn.ModuleList(mlp(input_dim + action_dim, 1, args, args.layer_norm) for _ in range(2))
        for layer in self.modules():  # of every network above
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        *_, output_weight, _ = self.actor.parameters()
        nn.init.xavier_uniform_(output_weight, gain=0.1)
        self.critics_target = copy.deepcopy(self.critics).requires_grad_(False)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), args.actor_lr, fused=True)
        self.value_optimizer = torch.optim.Adam(self.value.parameters(), args.value_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), args.critic_lr, fused=True)

    def schedule(self, step: int) -> tuple[bool, ...]:
        """Runs before update `step`, which counts from 1. Sets any schedule, and returns `update`'s switches."""
        return ()

    def v(self, obs: Tensor, goal: Tensor) -> Tensor:
        return self.value(torch.cat([obs, goal], -1)).squeeze(-1)

    def update(self, data: Tensors) -> Tensors:
        """One training step. What it returns is logged under `losses/`.

        `minimize` computes fresh gradients for one optimiser's parameters alone, and takes that optimiser's step.
        """
        args = self.args
        batch = sample(data, args.batch_size, args)
        obs = batch["observations"]
        action = batch["actions"]
        goal = batch["value_goals"]
        actor_goal = batch["actor_goals"]

        # The critics' target. It comes first, as every loss uses the weights from before this step
        with torch.no_grad():
            next_v = self.v(batch["next_observations"], goal)
            target_q = batch["rewards"] + args.discount * batch["masks"] * next_v

        # V: expectile regression on the target critics
        v = self.v(obs, goal)
        u = q_values(self.critics_target, obs, goal, action).amin(0) - v
        asymmetry = (args.expectile - (u < 0).type_as(u)).abs()  # the expectile where V is too low, else 1 minus it
        value_loss = (asymmetry * u.square()).mean()
        minimize(value_loss, self.value_optimizer)

        # Actor: maximise Q / mean |Q| + α log π(a)
        mean = self.actor.unclipped(obs, actor_goal)
        q = q_values(self.critics, obs, actor_goal, mean.clamp(-1, 1)).amin(0)
        pi = torch.distributions.Normal(mean, 1.0, validate_args=False)
        bc_loss = -pi.log_prob(action).sum(-1).mean()
        q_scale = q.abs().mean().detach() + 1e-6
        actor_loss = -q.mean() / q_scale + args.alpha * bc_loss
        minimize(actor_loss, self.actor_optimizer)

        # Critics
        polyak(self.critics_target, self.critics, args.tau)  # before their step, as in the authors' code
        qs = q_values(self.critics, obs, goal, action)
        critic_loss = (qs - target_q).square().mean(1).sum()
        minimize(critic_loss, self.critic_optimizer)

        return {
            "value_loss": value_loss,
            "actor_loss": actor_loss,
            "bc_loss": bc_loss,
            "critic_loss": critic_loss,
            "q_mean": qs.mean(),
            "v_mean": v.mean(),
        }


def fit(agent: Agent, data: Tensors, envs: list[Env], progress: "Progress") -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = agent.args
    checkpoint = progress.checkpoint
    metrics: Tensors = {}
    for step in progress.steps:
        if step > 0:
            switches = agent.schedule(step)
            metrics |= agent.update(data, *switches)

        evaluating = step % args.eval_freq == 0 or step == args.max_timesteps
        if evaluating or step % args.log_freq == 0:
            progress.log_losses(step, metrics)
        if evaluating:
            checkpoint |= snapshot(agent, args.device)
            result = evaluate(make_policy(checkpoint), envs, args)
            progress.record(step, result)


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


# ---- Dataset from the package
COLUMNS = "observations", "actions", "rewards", "next_observations", "terminals", "episode_ends"


def make_env(env_id: str, render_mode: str | None = None, dataset: str | None = None) -> Env:
    """The environment that scores are measured in. Its `reset` puts the goal in `info`."""
    require_addons(f"--env {env_id}")
    return addons.make_env(env_id, render_mode, dataset)


def find_dataset(args: Args, env: Env) -> Path:
    """Your file, or else the official one, which is downloaded once into OGBench's own cache."""
    return Path(args.dataset).expanduser() if args.dataset else addons.find_dataset(args.env, env)


def load_dataset(path: str | Path, env: Env) -> Arrays:
    """A file's transitions in file order, before any normalisation."""
    return addons.read_columns(path, env, COLUMNS, for_goals=True)


# ---- Tensors
def load_tensors(env: Env, args: Args, checkpoint: Checkpoint) -> Tensors:
    """The dataset on the device, in the agent's units. Those become the checkpoint's `scaling`."""
    path = find_dataset(args, env)
    data = {}
    for key, column in load_dataset(path, env).items():  # integers, such as an image's bytes, keep their type
        data[key] = torch.from_numpy(column if column.dtype.kind in "iu" else np.asarray(column, np.float32))
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    require(checkpoint.setdefault("dataset_sha256", sha256) == sha256, "cannot resume: the dataset's contents differ")
    checkpoint["dataset_path"] = str(path)
    print(f"Dataset  {path}, {len(data['actions']):,} rows")

    if HAS_ADDONS:
        addons.check_data(data, env, checkpoint)
        scaling: Row = addons.find_units(data, env, checkpoint)  # of the actions, and of your own task's rewards
    else:
        scaling = {"action_center": 0, "action_radius": 1, "action_limits": (-1, 1)}  # those of D4RL's robots
    epsilon = scaling.pop("obs_epsilon", 1e-3)  # 1e-3 is for benchmarks. Your own task gets one that fits its units
    size = data["observations"].shape[1:]
    scaling |= {"obs_mean": torch.zeros(size), "obs_std": torch.ones(size)}
    if args.normalize:
        std, mean = torch.std_mean(data["observations"], 0, correction=0)
        scaling |= {"obs_mean": mean, "obs_std": std + epsilon}
    scaling = checkpoint.setdefault("scaling", scaling)  # trained weights keep the units that they have

    for key in ("observations", "next_observations"):
        if data[key].is_floating_point():
            data[key].sub_(scaling["obs_mean"]).div_(scaling["obs_std"])
    if HAS_ADDONS:
        data |= addons.in_agent_units(data, checkpoint)  # the actions and rewards, by that scaling
    return {key: column.to(args.device) for key, column in data.items()}


# ---- Goal policy
class WithGoal(gym.Wrapper):
    """It shows a pair: the observation, and the goal that `reset` put in `info`."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.metadata = env.metadata | {"shows": "goal"}

    def reset(self, **options: Any) -> tuple:
        obs, info = self.env.reset(**options)
        self.goal = info["goal"]
        return (obs, self.goal), info

    def step(self, action: np.ndarray) -> tuple:
        obs, *rest = self.env.step(action)
        return (obs, self.goal), *rest


@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the actor on the CPU, from what `WithGoal` shows, or a batch of that, to the task's action."""
    agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).cpu().eval()
    restore(agent, checkpoint)
    scaling = checkpoint["scaling"]

    @torch.inference_mode()
    def policy(pairs: Any) -> np.ndarray:
        batch = torch.from_numpy(np.array(pairs, np.float32, ndmin=3))
        batch = (batch - scaling["obs_mean"]) / scaling["obs_std"]
        actions = agent.actor(batch[:, 0], batch[:, 1])
        actions = scaling["action_center"] + scaling["action_radius"] * actions
        actions = actions.clamp(*scaling["action_limits"]).numpy()
        return actions if np.ndim(pairs) > 2 else actions[0]

    return policy


def load_policy(path: str | Path) -> Policy:
    """For a loop of your own: from a raw observation and a goal, or a batch of each, to the action."""
    policy = make_policy(load_checkpoint(path))
    return lambda obs, goal: policy(np.stack([obs, goal], -2))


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


# ---- Offline set-up
def set_up(env: Env, args: Args, checkpoint: Checkpoint) -> tuple[Agent, Tensors]:
    """A new agent, and its data."""
    if args.init_from and not checkpoint["evals"]:
        require_addons("--init-from")
        checkpoint |= addons.starting_point(env, checkpoint, Args, Agent)
    data = prepare(load_tensors(env, args, checkpoint), args)
    checkpoint["shapes"] = {key: tuple(column.shape) for key, column in data.items()}
    with torch.device(args.device):
        agent = Agent(checkpoint["shapes"], args)
    if args.compile or args.precision == "bf16":
        require_addons("--compile or --precision bf16")
        addons.speed_up(agent, checkpoint)
    return agent, data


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
