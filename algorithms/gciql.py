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
import sys
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import numpy as np
import torch
import tyro
import wandb
from torch import Tensor, nn
from tqdm import tqdm, trange

try:
    from plain_offline_rl.extras import Extras

    extras: Any = Extras(globals())  # OGBench's tasks and files, --compile, and checks of your input
except ModuleNotFoundError:
    extras = None

PAPER = "gciql"  # the report scores this script, or a fork of it, by that paper's protocol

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
    alpha: NonNegative = 0.3  # weight of behaviour cloning against Q
    expectile: Fraction = 0.9  # the expectile of Q that V learns; 0.5 is the mean, and 1 the maximum
    value_lr: NonNegative = 3e-4  # learning rate of V
    value_own_goals: Fraction = 0.2  # share of V's and Q's goals that are the row's own state
    value_random_goals: Fraction = 0.3  # share that are any row's; the rest come later in the trajectory
    actor_random_goals: Fraction = 0.0  # the same for the actor's goals
    env: str = "pointmaze-medium-navigate-v0"  # OGBench id, or with --dataset a Gymnasium id or none
    dataset: str | None = None  # .hdf5, .h5 or .npz file to train on instead of the official one
    normalize: OnOff = False  # standardise observations by the dataset's mean and standard deviation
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
    return args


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


def fit(agent: Agent, data: Tensors, progress: "Progress") -> None:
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
            progress.log_losses(step, metrics, agent)
        if evaluating:
            checkpoint |= snapshot(agent, args.device)
            result = evaluate(make_policy(checkpoint), args)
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


# ---- Dataset from the package
def make_env(env_id: str, render_mode: str | None = None) -> Env:
    """The environment that scores are measured in. Its `reset` puts the goal in `info`."""
    return extras_for(f"--env {env_id}").make_env(env_id, render_mode)


def find_dataset(args: Args, env: Env) -> Path:
    """Your file, or else the official one, which is downloaded once into OGBench's own cache."""
    return Path(args.dataset).expanduser() if args.dataset else extras.official_dataset(args, env)


def load_dataset(path: str | Path, env: Env) -> Arrays:
    """A file's transitions in file order, before any normalisation."""
    return extras_for("Reading a dataset").load_dataset(path, env)


def evaluate(policy: Policy, args: Args) -> Row:
    """On OGBench, the score is the percentage of episodes that reach their goal."""
    return extras.evaluate(policy, args)


# ---- Tensors
def load_tensors(env: Env, args: Args, checkpoint: Checkpoint) -> Tensors:
    """The dataset on the device, in the agent's units. A new run finds those here, and a resumed one keeps its own."""
    path = find_dataset(args, env)
    data = {key: torch.from_numpy(column).float() for key, column in load_dataset(path, env).items()}
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    checkpoint.setdefault("dataset_sha256", sha256)
    require(checkpoint["dataset_sha256"] == sha256, "cannot resume: the dataset's contents differ")
    print(f"Dataset  {path}, {len(data['actions']):,} rows")

    scaling = find_scaling(env)
    if args.normalize:
        std, mean = torch.std_mean(data["observations"], 0, correction=0)
        scaling |= {"obs_mean": mean, "obs_std": std + 1e-3}
    scaling = checkpoint.setdefault("scaling", scaling)
    if extras:
        data = extras.adapt(data, env, checkpoint)  # it leaves a benchmark's data as it is
    for key in ("observations", "next_observations"):
        data[key].sub_(scaling["obs_mean"]).div_(scaling["obs_std"])
    data["actions"].sub_(scaling["action_center"]).div_(scaling["action_radius"])
    return {key: column.to(args.device) for key, column in data.items()}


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


# ---- Goal policy
@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the actor on the CPU, from a raw observation and goal, or batches of them, to the task's action."""
    agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).cpu().eval()
    restore(agent, checkpoint)
    scaling = checkpoint["scaling"]
    limits = scaling.get("action_limits", [-math.inf, math.inf])  # version 0.1 stored none

    @torch.inference_mode()
    def policy(obs: np.ndarray, goal: np.ndarray) -> np.ndarray:
        raw = torch.from_numpy(np.array([obs, goal], np.float32))
        inputs = (raw - scaling["obs_mean"]) / scaling["obs_std"]
        actions = agent.actor(*map(torch.atleast_2d, inputs))
        actions = scaling["action_center"] + scaling["action_radius"] * actions
        actions = actions.clamp(*limits).numpy()
        return actions if np.ndim(obs) > 1 else actions[0]

    return policy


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


# ---- Offline set-up
def make_task(args: Args, render_mode: str | None = None) -> Env:
    if args.env == "none":
        return extras_for("--env none").without_simulator(args.dataset)
    return make_env(args.env, render_mode)


def set_up(env: Env, args: Args, checkpoint: Checkpoint) -> tuple[Agent, Tensors]:
    """A new agent, and its data."""
    if args.init_from and not checkpoint["evals"]:
        checkpoint |= extras_for("--init-from").starting_point(env, args)
    data = prepare(load_tensors(env, args, checkpoint), args)
    checkpoint["shapes"] = {key: tuple(column.shape) for key, column in data.items()}
    with torch.device(args.device):
        agent = Agent(checkpoint["shapes"], args)
    if args.compile or args.precision == "bf16":
        extras_for("--compile or --precision bf16").speed_up(agent, args)
    return agent, data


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
