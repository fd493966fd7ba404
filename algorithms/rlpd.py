"""RLPD: SAC from scratch, with half of each batch from a dataset, and many critics that take many steps.

Ball, Smith, Kostrikov and Levine, "Efficient Online Reinforcement Learning with Offline Data",
https://arxiv.org/abs/2302.02948

    python algorithms/rlpd.py --env antmaze-umaze-v2
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.6", "gymnasium[mujoco]>=1.4", "mujoco>=3.17", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "tqdm>=4.66", "h5py>=3.11", "requests>=2.33",
# ]
# ///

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
import warnings
from collections import ChainMap, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal, TypeAlias

import torch._dynamo  # before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first  # isort: skip
import gymnasium as gym
import h5py
import mujoco
import numpy as np
import requests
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

PAPER = "rlpd"  # the report compares this script, or a fork of it, with that paper's settings and figures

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
    dataset_share: Fraction = 0.5  # of each batch; with 0 it needs no dataset
    critics: Count = 10  # number of critics
    target_critics: Count = 2  # how many of them are drawn for each target
    q_agg: Literal["min", "mean"] = "min"  # how the target combines those
    critic_steps: Count = 20  # of the critics for each step in the environment, each on a batch of its own
    backup_entropy: OnOff = True  # the target includes the actor's entropy
    target_entropy: Annotated[float, -math.inf, math.inf] = -0.5  # for each action; SAC's paper has -1
    temperature_lr: NonNegative = 3e-4  # learning rate of the entropy's weight
    warmup_steps: Annotated[int, 0, math.inf] = 5_000  # steps with uniform actions and no update, at the start
    sparse: OnOff = False  # the critics learn every reward that is not 0 as -1
    reward_shift: Annotated[float, -math.inf, math.inf] = 0.0  # added to every reward that they learn, after that
    env: str = "hopper-medium-v2"  # D4RL, OGBench, Minari or Gymnasium id; selects the defaults
    dataset: str | None = None  # .hdf5, .h5 or .npz file to train on instead of the official one
    anyway: bool = False  # train on data that the package's checks refuse
    normalize: OnOff = False  # standardise observations by the dataset, if there is one
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the batches, the actions and all start states
    max_timesteps: Count = 250_000  # number of steps in the environment
    batch_size: Count = 256  # transitions per step of the critics
    discount: Fraction = 0.99  # discount factor
    tau: Fraction = 0.005  # Polyak rate of the target networks
    actor_lr: NonNegative = 3e-4  # learning rate of the actor
    critic_lr: NonNegative = 3e-4  # learning rate of the critics
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (256, 256)  # widths of the hidden layers
    activation: Literal["relu", "elu", "gelu", "silu", "tanh"] = "relu"  # of the hidden layers
    layer_norm: OnOff = True  # layer normalisation in the critics' hidden layers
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


def task_settings(task: str) -> Args:
    """The defaults for one id."""
    family = "ogbench" if "singletask" in task else task.split("-")[0]
    if family == "antmaze":
        args = Args(target_critics=1, backup_entropy=False, reward_shift=-1.0)
        return replace(args, hidden_sizes=(256, 256, 256), max_timesteps=300_000)
    if family in ("pen", "door", "hammer", "relocate"):
        return Args(backup_entropy=False, hidden_sizes=(256, 256, 256), max_timesteps=1_000_000)
    if family == "ogbench":  # those of the Q-chunking paper
        args = Args(target_critics=10, q_agg="mean", critic_steps=1, backup_entropy=False, hidden_sizes=4 * (512,))
        sparse = task.startswith(("scene-", "puzzle-3x3-"))
        return replace(args, sparse=sparse, max_timesteps=1_000_000, eval_freq=100_000, eval_episodes=50)
    if HAS_ADDONS and addons.is_own_task(task):  # a Gymnasium id
        return Args(normalize=True)
    return Args()


def traits(args: Args) -> "addons.Traits":
    """What the package must know of this algorithm, for its checks, its units and its reports."""
    return {"acts": True, "buffer_is_dataset": True, "needs_dataset": args.dataset_share > 0}


def make_task(args: Args, render_mode: str | None = None) -> Env:
    return make_env(args.env, render_mode)


def prepare(data: Tensors, args: Args) -> Tensors:
    """The algorithm's view of the dataset."""
    return data | {"actions": data["actions"].clamp(-1 + 1e-5, 1 - 1e-5)}  # as in the authors' code


def sample(data: Tensors, dataset_rows: int, args: Args) -> Tensors:
    """A share of the batch from the dataset, which is the buffer's first rows, and the rest from the agent's own."""
    draws = torch.randint(2**62, (args.batch_size,), device=data["size"].device)
    count = round(args.dataset_share * args.batch_size)
    old = draws[:count] % dataset_rows
    new = dataset_rows + draws[count:] % (data["size"] - dataset_rows)
    return take(data, torch.cat([old, new]))


ACTIVATIONS = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


def linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Actor(nn.Module):
    """A Gaussian whose draws are squashed by tanh."""

    def __init__(self, obs_dim: int, action_dim: int, args: Args) -> None:
        super().__init__()
        self.hidden = nn.Sequential()
        widths = [obs_dim, *args.hidden_sizes]
        for inputs, width in pairwise(widths):
            self.hidden.append(linear(inputs, width))
            self.hidden.append(ACTIVATIONS[args.activation]())
        self.mean = linear(widths[-1], action_dim)
        self.log_std = linear(widths[-1], action_dim)

    def forward(self, obs: Tensor) -> Tensor:
        """Evaluation draws no noise."""
        return self.mean(self.hidden(obs)).tanh()

    def draw(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """An action, and its log-probability."""
        features = self.hidden(obs)
        log_std = self.log_std(features).clamp(-20, 2)
        noise = torch.randn_like(log_std)
        u = self.mean(features) + log_std.exp() * noise
        gaussian = -noise.square() / 2 - log_std - math.log(2 * math.pi) / 2
        squashing = 2 * (math.log(2) - u + F.logsigmoid(2 * u))  # log(1 - tanh² u), without its cancellation
        return u.tanh(), (gaussian - squashing).sum(-1)


class Critics(nn.Module):
    """Each parameter has a slice for each critic, so that a layer of all the critics is one batched product."""

    def __init__(self, inputs: int, args: Args) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[args.activation]()
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for rows, columns in pairwise([inputs, *args.hidden_sizes, 1]):
            bound = math.sqrt(6 / (rows + columns))  # Glorot's
            self.weights.append(torch.empty(args.critics, rows, columns).uniform_(-bound, bound))
            self.biases.append(torch.zeros(args.critics, 1, columns))
        normalized = args.hidden_sizes if args.layer_norm else ()
        self.scales = nn.ParameterList(torch.ones(args.critics, 1, width) for width in normalized)
        self.shifts = nn.ParameterList(torch.zeros(args.critics, 1, width) for width in normalized)

    def forward(self, obs: Tensor, action: Tensor, chosen: Tensor | slice = slice(None)) -> Tensor:
        """Q(s, a) of the chosen critics, shaped (critics, batch)."""
        x = torch.cat([obs, action], -1)[None]
        for layer in range(len(self.weights) - 1):
            x = x @ self.weights[layer][chosen] + self.biases[layer][chosen]
            if self.scales:
                x = F.layer_norm(x, x.shape[-1:], eps=1e-6) * self.scales[layer][chosen] + self.shifts[layer][chosen]
            x = self.activation(x)
        return (x * self.weights[-1][chosen].mT).sum(-1) + self.biases[-1][chosen].squeeze(-1)


class Agent(nn.Module):
    """All its weights, buffers and optimisers are checkpointed. Evaluation calls `actor`, for actions in [-1, 1]."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], args: Args) -> None:
        super().__init__()
        self.args = args
        obs_dim = shapes["observations"][1]
        self.dataset_rows, self.action_dim = shapes["actions"]
        self.actor = Actor(obs_dim, self.action_dim, args)
        self.critics = Critics(obs_dim + self.action_dim, args)
        self.critics_target = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.zeros(()))  # of the temperature, which weighs the entropy
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), args.actor_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), args.critic_lr, fused=True)
        self.alpha_optimizer = torch.optim.Adam([self.log_alpha], args.temperature_lr, fused=True)

    @torch.no_grad()
    def explore(self, obs: np.ndarray, step: int) -> Tensor:
        """The action that training takes on `step`."""
        if step <= self.args.warmup_steps:
            return self.log_alpha.new_empty(self.action_dim).uniform_(-1, 1)
        action, _ = self.actor.draw(self.log_alpha.new_tensor(obs)[None])
        return action[0]

    def schedule(self, critic_step: int) -> tuple[bool, ...]:
        """Runs before each step of the critics, which count from 1. Returns `update`'s switches."""
        update_actor = critic_step % self.args.critic_steps == 0
        return (update_actor,)

    def update(self, data: Tensors, update_actor: bool) -> Tensors:
        """One step of the critics, and perhaps of the actor. What it returns is logged under `losses/`.

        `minimize` computes fresh gradients for one optimiser's parameters alone, and takes that optimiser's step.
        """
        args = self.args
        batch = sample(data, self.dataset_rows, args)
        obs = batch["observations"]
        next_obs = batch["next_observations"]
        rewards = (-1.0 * (batch["rewards"] != 0) if args.sparse else batch["rewards"]) + args.reward_shift
        alpha = self.log_alpha.exp()

        # Critics: all learn one target, from a few target critics that are drawn anew for each batch
        with torch.no_grad():
            next_action, next_log_prob = self.actor.draw(next_obs)
            chosen = torch.rand(args.critics, device=obs.device).argsort()[: args.target_critics]
            next_qs = self.critics_target(next_obs, next_action, chosen)
            next_q = next_qs.amin(0) if args.q_agg == "min" else next_qs.mean(0)
            if args.backup_entropy:
                next_q = next_q - alpha * next_log_prob
            target_q = rewards + args.discount * (1 - batch["terminals"]) * next_q
        qs = self.critics(obs, batch["actions"])
        critic_loss = (qs - target_q).square().mean()
        minimize(critic_loss, self.critic_optimizer)
        polyak(self.critics_target, self.critics, args.tau)
        metrics = {"critic_loss": critic_loss, "q_mean": qs.mean()}

        if update_actor:
            # Actor: maximise the mean of all the critics, and the entropy
            action, log_prob = self.actor.draw(obs)
            actor_loss = (alpha.detach() * log_prob - self.critics(obs, action).mean(0)).mean()
            minimize(actor_loss, self.actor_optimizer)

            # Temperature: hold the entropy at its target
            entropy = -log_prob.detach().mean()
            alpha_loss = alpha * (entropy - args.target_entropy * self.action_dim)
            minimize(alpha_loss, self.alpha_optimizer)
            metrics |= {"actor_loss": actor_loss, "alpha_loss": alpha_loss, "alpha": alpha, "entropy": entropy}
        return metrics


def set_up(env: Env, args: Args, checkpoint: Checkpoint) -> tuple[Agent, Tensors]:
    """A new agent, and the rows that its buffer starts with."""
    require(args.target_critics <= args.critics, f"--target-critics must be at most --critics {args.critics}")
    if args.dataset_share > 0 or args.dataset:
        data = prepare(load_tensors(env, args, checkpoint), args)
    else:
        data = no_rows(env)
        checkpoint["scaling"] = find_scaling(env)
    checkpoint["shapes"] = {key: tuple(column.shape) for key, column in data.items()}
    with torch.device(args.device):
        agent = Agent(checkpoint["shapes"], args)
    if args.compile:
        require_addons("--compile")
        addons.speed_up(agent, checkpoint)
    return agent, data


def fit(agent: Agent, data: Tensors, envs: list[Env], progress: "Progress") -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = agent.args
    checkpoint = progress.checkpoint
    player = Player(InAgentUnits(make_task(args), checkpoint["scaling"]), checkpoint)
    buffer = Buffer(data, progress.folder, checkpoint, capacity=agent.dataset_rows + args.max_timesteps)
    metrics: Tensors = {}
    for step in progress.steps:
        if step > 0:
            buffer.add(player.step(agent.explore(player.obs, step).tolist()))
        if step > args.warmup_steps:
            done = (step - args.warmup_steps - 1) * args.critic_steps
            for critic_step in range(done + 1, done + args.critic_steps + 1):
                switches = agent.schedule(critic_step)
                metrics |= agent.update(buffer.data, *switches)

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


# ---- Task
ROBOTS = {  # Gymnasium's id, the model that D4RL used, and D4RL's random and expert returns
    "hopper": ("Hopper-v5", "hopper.xml", (-20.272305, 3234.3)),
    "halfcheetah": ("HalfCheetah-v5", "half_cheetah.xml", (-280.178953, 12135.0)),
    "walker2d": ("Walker2d-v5", "walker2d.xml", (1.629008, 4592.3)),
}
LOCOMOTION = "(hopper|halfcheetah|walker2d)-(random|medium|expert|medium-replay|medium-expert|full-replay)-v2"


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


def make_env(env_id: str, render_mode: str | None = None, dataset: str | None = None) -> Env:
    """The environment that scores are measured in. For the id `none`, it only has the spaces of `dataset`."""
    if re.fullmatch(LOCOMOTION, env_id):
        mujoco.set_mju_user_warning(warnings.warn)  # instead of a log file in the working folder
        warnings.filterwarnings("ignore", message=".*settotalmass")
        gym_id, xml_file, scores = ROBOTS[env_id.split("-")[0]]
        env = D4RLPhysics(gym.make(gym_id, xml_file=xml_file, render_mode=render_mode, camera_name="track"))
        env.metadata = env.metadata | {"reference_scores": scores}
    else:
        require_addons(f"--env {env_id}")
        env = addons.make_env(env_id, render_mode, dataset)
    return env


# ---- Dataset
HOSTS = "https://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2"
HOSTS += " https://huggingface.co/datasets/imone/D4RL/resolve/main"
COLUMNS = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"


def find_dataset(args: Args, env: Env) -> Path:
    """Your file, or else the official one, which is downloaded once into its benchmark's own cache."""
    if args.dataset:
        return Path(args.dataset).expanduser()
    if not re.fullmatch(LOCOMOTION, args.env):
        return addons.find_dataset(args.env, env)
    name = args.env.replace("-", "_").replace("_v2", "-v2.hdf5")
    path = Path(os.getenv("D4RL_DATASET_DIR", "~/.d4rl/datasets"), name).expanduser()
    for host in (os.getenv("D4RL_MIRROR") or HOSTS).split():
        if path.exists():
            break
        print("Downloading", name, "from", host)
        try:
            response = requests.get(f"{host.rstrip('/')}/{name}", stream=True, timeout=30)
            response.raise_for_status()
            with atomic_write(path) as file:
                file.writelines(tqdm(response.iter_content(10**6), unit="MB", disable=None))
                h5py.File(file).close()  # an error page or a cut file does not open
        except OSError as error:
            print(error)
    require(path.exists(), f"could not download {name}. Get the file by hand and save it as {path}")
    return path


def load_dataset(path: str | Path, env: Env) -> Arrays:
    """A file's transitions in file order, before any normalisation. `terminals` never marks a time limit."""
    if HAS_ADDONS:  # from any layout. An agent that sets `whole_episodes` also gets the rows at time limits
        data = addons.read_columns(path, env, COLUMNS, whole_episodes=hasattr(Agent, "whole_episodes"))
    else:
        try:
            with h5py.File(path) as file:
                data = {key: np.asarray(file[key], np.float32).squeeze() for key in COLUMNS}
        except (OSError, KeyError):
            require_addons(f"{path} is missing or not laid out as D4RL v2. Reading it")
    data["terminals"] = data["terminals"] != 0
    ends = data["terminals"] | (data.pop("timeouts") != 0)
    jumps = abs(data["next_observations"][:-1] - data["observations"][1:]) > 1e-6  # resets that no flag marks
    ends[:-1] |= jumps.any(tuple(range(1, jumps.ndim)))
    ends[-1] = True
    return data | {"episode_ends": ends}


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
