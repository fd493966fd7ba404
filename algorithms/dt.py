"""Decision Transformer: a causal transformer that continues an episode so as to earn the return it is asked for.

It learns each action from the returns-to-go, observations and actions before it, and has no critic.
Chen et al., "Decision Transformer: Reinforcement Learning via Sequence Modeling", https://arxiv.org/abs/2106.01345

    python algorithms/dt.py --env hopper-medium-v2
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.6", "gymnasium[mujoco]>=1.4", "mujoco>=3.17", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "tqdm>=4.66", "h5py>=3.11", "requests>=2.33",
# ]
# ///

import codecs
import csv
import hashlib
import math
import os
import re
import sys
import time
import warnings
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from operator import itemgetter
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import torch._dynamo  # before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first  # isort: skip
import gymnasium as gym
import h5py
import mujoco
import numpy as np
import requests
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

PAPER = "dt"  # the report scores this script, or a fork of it, by that paper's protocol

Tensors = dict[str, Tensor]
Arrays = dict[str, np.ndarray]
Row = dict[str, Any]  # such as the result of an evaluation
Checkpoint = dict[str, Any]
Env = Any  # a Gymnasium environment whose spaces are flat boxes
Count = Annotated[int, 1, math.inf]  # the two numbers are the lowest and highest values that a flag accepts
Fraction = Annotated[float, 0, 1]
NonNegative = Annotated[float, 0, math.inf]
OnOff = tyro.conf.FlagConversionOff[bool]  # takes True or False, so it can override either default


@dataclass
class Args:
    target_return: float | None = None  # the return that the policy is asked for; the dataset's best if not given
    return_scale: float | None = None  # divides returns-to-go; the dataset's largest if not given
    context: Count = 20  # steps that the policy sees, the present one included
    episode_steps: Count = 1_000  # steps of an episode that have an embedding of their own; later ones share the last
    dropout: Fraction = 0.1  # dropout rate of the tokens, the attention weights and both branches of a block
    warmup_updates: Count = 10_000  # updates over which the learning rate rises from zero
    weight_decay: NonNegative = 1e-4  # AdamW's, on every parameter
    max_grad_norm: NonNegative = 0.25  # the gradient is clipped to this norm
    env: str = "hopper-medium-v2"  # D4RL or Minari id, or with --dataset a Gymnasium id or none; selects the defaults
    dataset: str | None = None  # .hdf5, .h5 or .npz file to train on instead of the official one
    normalize: OnOff = True  # standardise observations as our other scripts do; if False, by the paper's std + 1e-6
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the batches and the evaluation's start states
    max_timesteps: Count = 100_000  # number of updates
    batch_size: Count = 64  # windows per update
    actor_lr: NonNegative = 1e-4  # learning rate after the warm-up
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (128, 128, 128)  # widths of the blocks, which must be equal
    activation: Literal["relu", "elu", "gelu", "silu", "tanh"] = "relu"  # of the feed-forward layers
    eval_freq: Count = 10_000  # updates between evaluations, each of which saves a checkpoint
    eval_episodes: Count = 100  # episodes per evaluation
    evaluate: str | None = None  # score this checkpoint instead of training
    capture_video: bool = False  # with --evaluate: save an episode as an MP4 beside the checkpoint
    run_dir: str | None = None  # folder for the run's files; a new one under runs/ if not given
    resume: bool = False  # continue the run in --run-dir, if there is one
    log_freq: Count = 1_000  # updates between logged losses
    wandb_project: str | None = None  # W&B project; $WANDB_PROJECT if not given
    wandb_entity: str | None = None  # W&B team; $WANDB_ENTITY if not given
    device: str = "cuda" if torch.cuda.is_available() else "cpu"  # where the dataset and the networks live
    compile: bool = False  # compile the whole update: a slower start, then a faster run
    precision: Literal["fp32", "bf16"] = "fp32"  # of each block's first feed-forward product while training
    init_from: str | None = None  # start a new run from this checkpoint's weights


TARGET_RETURNS = {"hopper": 3600.0, "halfcheetah": 6000.0, "walker2d": 5000.0}  # the paper's Table 9


def task_settings(task: str) -> Args:
    """The defaults for one id."""
    family = task.split("-")[0]
    if family in TARGET_RETURNS:
        return Args(target_return=TARGET_RETURNS[family], return_scale=1000.0, normalize=False)
    return Args()


def prepare(data: Tensors, args: Args) -> Tensors:
    """The algorithm's view of the dataset. It may change, add or drop any column.

    It gets observations, actions, rewards, next_observations, terminals and episode_ends, in file order and after
    --normalize. A time limit ends an episode, but is no terminal.
    """
    require(len(set(args.hidden_sizes)) == 1, "--hidden-sizes must repeat one width, once for each block")
    require(math.isfinite(args.target_return or 0), "--target-return must be finite")
    require(args.return_scale is None or 0 < args.return_scale < math.inf, "--return-scale must be finite and above 0")
    require(data["episode_ends"].mean() <= 0.5, "most rows end an episode, as in a shuffled file, so none has a return")
    ends = data["episode_ends"].nonzero().squeeze(-1)
    lengths = ends.diff(prepend=ends.new_tensor([-1]))
    if not data["terminals"][-1] and lengths[-1] < lengths.max():  # the file stops in the middle of an episode
        ends = ends[:-1]
        lengths = lengths[:-1]

    last_rows = ends.repeat_interleave(lengths)
    first_rows = (ends + 1 - lengths).repeat_interleave(lengths)
    rows = torch.arange(len(last_rows), device=ends.device)
    rewards = data["rewards"][rows].cpu().double()
    totals = rewards.cumsum(0)
    returns_to_go = totals[last_rows.cpu()] - totals + rewards
    return {
        "returns_to_go": returns_to_go.to(data["rewards"]),
        "observations": data["observations"][rows],
        "actions": data["actions"][rows],
        "timesteps": rows - first_rows,
        "last_rows": last_rows,
    }


def sample(data: Tensors, n: int, context: int) -> Tensors:
    """Windows that run on from a random row. One that the episode's end cuts short is padded on the left."""
    last_rows = data["last_rows"]
    first = torch.randint(len(last_rows), (n, 1), device=last_rows.device)
    last = torch.minimum(first + context - 1, last_rows[first])
    rows = last + torch.arange(1 - context, 1, device=last.device)
    windows = {key: column[rows.maximum(first)] for key, column in data.items()}
    return windows | {"mask": rows >= first}


ACTIVATIONS = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
}


class Block(nn.Module):
    """GPT-2's block, with one head."""

    def __init__(self, width: int, args: Args) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            ACTIVATIONS[args.activation](),
            nn.Linear(4 * width, width),
        )
        self.dropout = nn.Dropout(args.dropout)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, visible: Tensor) -> Tensor:
        query, key, value = self.qkv(self.attention_norm(tokens)).chunk(3, -1)
        scores = query @ key.transpose(1, 2) / math.sqrt(key.shape[-1])
        weights = scores.where(visible, -math.inf).softmax(-1)
        tokens = tokens + self.dropout(self.mix(self.dropout(weights) @ value))
        return tokens + self.dropout(self.feed_forward(tokens))


class Actor(nn.Module):
    def __init__(self, obs_dim: int, action_dim: int, args: Args) -> None:
        super().__init__()
        self.args = args
        width = args.hidden_sizes[0]
        self.embed_return = nn.Linear(1, width)
        self.embed_observation = nn.Linear(obs_dim, width)
        self.embed_action = nn.Linear(action_dim, width)
        self.embed_time = nn.Embedding(args.episode_steps, width)
        self.embed_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(args.dropout)
        self.blocks = nn.ModuleList(Block(width, args) for _ in args.hidden_sizes)
        self.final_norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, action_dim)
        self.obs_mean = nn.Buffer(torch.zeros(obs_dim))
        self.obs_std = nn.Buffer(torch.ones(obs_dim))
        self.return_scale = nn.Buffer(torch.ones(()))
        self.best_return = nn.Buffer(torch.zeros(()))
        self.fields = [1, 1, obs_dim, action_dim]  # of a remembered step: its number from 1, the return before it, s, a
        self.memory_shape = (args.context, sum(self.fields))

    def calibrate(self, data: Tensors) -> None:
        """Take the inputs' units, and the default target, from the dataset."""
        if not self.args.normalize:
            std, mean = torch.std_mean(data["observations"], 0, correction=0)
            self.obs_mean.copy_(mean)
            self.obs_std.copy_(std + 1e-6)
        returns = data["returns_to_go"]
        self.return_scale.fill_(self.args.return_scale or returns.abs().max().item() or 1)
        self.best_return.copy_(returns[data["timesteps"] == 0].max())

    def predict(self, returns_to_go: Tensor, obs: Tensor, actions: Tensor, timesteps: Tensor, mask: Tensor) -> Tensor:
        """The action of each step of each window, from the tokens up to that step's observation."""
        kinds = [
            self.embed_return(returns_to_go[..., None] / self.return_scale),
            self.embed_observation((obs - self.obs_mean) / self.obs_std),
            self.embed_action(actions),
        ]
        when = self.embed_time(timesteps.long().clamp(0, self.embed_time.num_embeddings - 1))
        tokens = (torch.stack(kinds, 2) + when[:, :, None]).flatten(1, 2)
        tokens = self.dropout(self.embed_norm(tokens))

        places = torch.arange(tokens.shape[1], device=tokens.device)
        is_real = mask.bool()[:, None, places // 3]
        is_earlier = places < places[:, None]
        is_itself = places == places[:, None]  # padding sees itself too, as a softmax over nothing is NaN
        visible = (is_real & is_earlier) | is_itself
        for block in self.blocks:
            tokens = block(tokens, visible)
        return self.head(self.final_norm(tokens[:, 1::3])).tanh()

    def forward(self, obs: Tensor, reward: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the action, and the next memory. A memory of zeros starts an episode, and ignores the reward."""
        number, earned, _, action = memory[:, -1].split(self.fields, -1)
        earned = earned + reward[:, None].where(number > 0, 0)
        present = torch.cat([number + 1, earned, obs], -1)
        undecided = torch.cat([present, torch.zeros_like(action)], -1)
        window = torch.cat([memory[:, 1:], undecided[:, None]], 1)

        numbers, earnings, observations, actions = window.split(self.fields, -1)
        target = self.best_return if self.args.target_return is None else self.args.target_return
        timesteps = numbers[..., 0] - 1
        action = self.predict(target - earnings[..., 0], observations, actions, timesteps, timesteps >= 0)[:, -1]
        decided = torch.cat([present, action], -1)
        return action, torch.cat([memory[:, 1:], decided[:, None]], 1)


class Agent(nn.Module):
    """All its weights, buffers and optimisers are checkpointed. Evaluation calls `actor`, for actions in [-1, 1]."""

    has_memory = True  # the actor also takes the last reward and a memory, and gives the next memory
    whole_episodes = True  # a file without next observations keeps its rows at time limits

    def __init__(self, shapes: dict[str, tuple[int, ...]], args: Args) -> None:
        super().__init__()
        self.args = args
        self.actor = Actor(shapes["observations"][-1], shapes["actions"][-1], args)
        lr = torch.tensor(args.actor_lr)  # a tensor, so that a compiled update sees it change
        self.actor_optimizer = torch.optim.AdamW(self.parameters(), lr, weight_decay=args.weight_decay, fused=True)

    def schedule(self, step: int) -> tuple[bool, ...]:
        """Runs before update `step`, which counts from 1. Sets any schedule, and returns `update`'s switches."""
        warmth = min(step / self.args.warmup_updates, 1)
        self.actor_optimizer.param_groups[0]["lr"].fill_(self.args.actor_lr * warmth)
        return ()

    def update(self, data: Tensors) -> Tensors:
        """One training step. What it returns is logged under `losses/`.

        `minimize` computes fresh gradients for one optimiser's parameters alone, and takes that optimiser's step.
        """
        args = self.args
        batch = sample(data, args.batch_size, args.context)
        actions = batch["actions"]
        mask = batch["mask"]

        predicted = self.actor.predict(batch["returns_to_go"], batch["observations"], actions, batch["timesteps"], mask)
        errors = (predicted - actions).square().mean(-1)
        actor_loss = (errors * mask).sum() / mask.sum()
        minimize(actor_loss, self.actor_optimizer, args.max_grad_norm)
        return {"actor_loss": actor_loss}


def fit(agent: Agent, data: Tensors, progress: "Progress") -> None:
    """The training loop. A new run starts at step 0, which only scores the untrained agent."""
    args = agent.args
    checkpoint = progress.checkpoint
    if "agent" not in checkpoint:  # trained weights keep the units that they learned in
        agent.actor.calibrate(data)
    if args.target_return is None:
        tqdm.write(f"Target   {agent.actor.best_return:.6g}, the best episode's return")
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


def make_env(env_id: str, render_mode: str | None = None) -> Env:
    """The environment that scores are measured in. Its metadata has the reference scores and the official dataset."""
    if not re.fullmatch(LOCOMOTION, env_id):
        return extras_for(f"--env {env_id}").make_env(env_id, render_mode)
    mujoco.set_mju_user_warning(warnings.warn)  # instead of a log file in the working folder
    warnings.filterwarnings("ignore", message=".*settotalmass")
    gym_id, xml_file, scores = ROBOTS[env_id.split("-")[0]]
    env = D4RLPhysics(gym.make(gym_id, xml_file=xml_file, render_mode=render_mode, camera_name="track"))
    name = env_id.replace("-", "_").replace("_v2", "-v2.hdf5")
    url = f"https://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2/{name}"
    env.metadata = env.metadata | {"reference_scores": scores, "dataset_url": url}
    return env


# ---- Dataset
MIRROR = "https://huggingface.co/datasets/imone/D4RL/resolve/main"
AXES = {"observations": 2, "actions": 2, "rewards": 1, "next_observations": 2, "terminals": 1, "timeouts": 1}


def find_dataset(args: Args, env: Env) -> Path:
    """Your file, or else the official one, which is downloaded once into D4RL's own cache."""
    if args.dataset:
        return Path(args.dataset).expanduser()
    if extras:
        return extras.official_dataset(args, env)  # the same file, with a progress bar, or another task's
    official, name = env.metadata["dataset_url"].rsplit("/", 1)
    path = Path(os.getenv("D4RL_DATASET_DIR", "~/.d4rl/datasets"), name).expanduser()
    for host in os.getenv("D4RL_MIRROR", f"{official} {MIRROR}").split():
        if path.exists():
            break
        print("Downloading", name, "from", host)
        try:
            with atomic_write(path) as file:
                file.write(requests.get(f"{host}/{name}", timeout=30).content)
                h5py.File(file).close()  # an error page or a cut file does not open
        except OSError as error:
            print(error)
    require(path.exists(), f"could not download {name}. Get the file by hand and save it as {path}")
    return path


def has_d4rl_layout(path: str | Path) -> bool:
    with suppress(OSError), h5py.File(path) as file:
        axes = {key: file[key].ndim for key in file if isinstance(file[key], h5py.Dataset)}
        return axes == AXES
    return False


def load_dataset(path: str | Path, env: Env) -> Arrays:
    """A file's transitions in file order, before any normalisation. `terminals` never marks a time limit."""
    if not has_d4rl_layout(path):
        return extras_for(f"{path} is missing or not laid out as D4RL v2. Reading it").load_dataset(path, env)
    if extras:
        extras.check_dataset(path, env)
    with h5py.File(path) as file:
        data = {key: np.asarray(file[key], np.float32) for key in AXES}
    data["terminals"] = data["terminals"] != 0
    ends = data["terminals"] | (data.pop("timeouts") != 0)
    jumps = abs(data["next_observations"][:-1] - data["observations"][1:]) > 1e-6  # resets that no flag marks
    ends[:-1] |= jumps.any(1)
    ends[-1] = True
    return data | {"episode_ends": ends}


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


# ---- Policy with memory
class Policy:
    """From a raw observation and the last reward, or a batch of each, to the task's action. It remembers its calls."""

    def __init__(self, actor: Actor, scaling: Tensors) -> None:
        self.actor = actor
        self.scaling = scaling
        self.reset()

    def reset(self) -> None:
        """Call it before each episode, or each batch of episodes."""
        self.memory = torch.zeros(0)

    def keep(self, rows: list[int]) -> None:
        """Go on with only these episodes of the batch."""
        self.memory = self.memory[rows]

    @torch.no_grad()
    def __call__(self, obs: np.ndarray, reward: float | np.ndarray) -> np.ndarray:
        scaling = self.scaling
        batch = torch.from_numpy(np.array(obs, np.float32, ndmin=2))
        batch = (batch - scaling["obs_mean"]) / scaling["obs_std"]
        rewards = torch.from_numpy(np.full(len(batch), reward, np.float32))
        if not len(self.memory):
            self.memory = torch.zeros(len(batch), *self.actor.memory_shape)
        if len(batch) != len(self.memory):
            raise ValueError(f"{len(batch)} observations for {len(self.memory)} episodes: call reset or keep first")
        actions, self.memory = self.actor(batch, rewards, self.memory)
        actions = scaling["action_center"] + scaling["action_radius"] * actions
        actions = actions.clamp(*scaling["action_limits"]).numpy()
        return actions if np.ndim(obs) > 1 else actions[0]


@torch.random.fork_rng(devices=[])  # making the copy must not move the run's random state
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the actor on the CPU, at the start of an episode."""
    agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).cpu().eval()
    restore(agent, checkpoint)
    return Policy(agent.actor, checkpoint["scaling"])


# ---- Evaluation with memory
@torch.random.fork_rng(devices=[])  # an actor that samples must not move the run's random state
def evaluate(policy: Policy, args: Args) -> Row:
    """Play the episodes side by side. Their start states depend on the seed, and no two seeds share one."""
    policy.actor.args = args  # so that --evaluate obeys a flag that only changes how the actor acts
    if not re.fullmatch(LOCOMOTION, args.env):
        return extras_for(f"--env {args.env}").evaluate(policy, args)
    torch.default_generator.manual_seed(args.seed)
    envs = [make_task(args) for _ in range(args.eval_episodes)]
    running = {}
    for i, env in enumerate(envs):
        running[i], _ = env.reset(seed=(args.seed << 32) + i)
    returns = np.zeros(len(envs))
    rewards = np.zeros(len(envs))  # of each episode's last step
    steps = 0
    policy.reset()
    while running:
        playing = list(running)
        actions = policy(np.stack([*running.values()]), rewards[playing])
        for i, action in zip(playing, actions, strict=True):
            running[i], rewards[i], terminated, truncated, _ = envs[i].step(action)
            returns[i] += rewards[i]
            steps += 1
            if terminated or truncated:
                del running[i]
        policy.keep([row for row, i in enumerate(playing) if i in running])

    mean = returns.mean().item()
    std = returns.std().item()
    random, expert = envs[0].metadata["reference_scores"]
    return {
        "return_mean": mean,
        "return_std": std,
        "normalized_score": 100 * (mean - random) / (expert - random),
        "normalized_score_std": 100 * std / (expert - random),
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
