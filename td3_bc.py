"""TD3+BC: TD3 whose actor is also pulled towards the dataset's actions.

The actor maximises λ Q(s, π(s)) - (π(s) - a)², where λ makes the balance independent of the rewards' scale.
Fujimoto and Gu, "A Minimalist Approach to Offline Reinforcement Learning", https://arxiv.org/abs/2106.06860

    python td3_bc.py --env hopper-medium-v2
"""

# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "torch>=2.13", "gymnasium[mujoco]>=1.4", "mujoco>=3.17", "numpy>=2", "tyro>=1.0", "wandb>=0.32",
#     "h5py>=3.11", "requests>=2.32", "tqdm>=4.66", "imageio-ffmpeg>=0.5",
# ]
# ///

import copy
import hashlib
import json
import math
import os
import re
import shlex
import shutil
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import torch._dynamo  # before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first  # isort: skip
import gymnasium as gym
import h5py
import imageio
import mujoco
import numpy as np
import requests
import torch
import torch.nn.functional as F
import tyro
import wandb
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.utils._pytree import tree_map_only
from tqdm import tqdm

Tensors = dict[str, Tensor]
Checkpoint = dict[str, Any]
Policy = Callable[[np.ndarray], np.ndarray]
Env = Any  # a Gymnasium environment whose spaces are flat boxes
Count = Annotated[int, 1, math.inf]  # the two numbers are the lowest and highest values that a flag accepts
Fraction = Annotated[float, 0, 1]
NonNegative = Annotated[float, 0, math.inf]
OnOff = tyro.conf.FlagConversionOff[bool]  # takes True or False, so it can override either default


@dataclass
class Args:
    alpha: NonNegative = 2.5  # weight of Q against behaviour cloning; 0 is plain behaviour cloning
    policy_noise: NonNegative = 0.2  # standard deviation of the noise on the target action
    noise_clip: NonNegative = 0.5  # largest size of that noise
    policy_freq: Count = 2  # critic updates per update of the actor and the targets
    env: str = "hopper-medium-v2"  # D4RL id, Minari id, or Gymnasium id with --dataset; selects the paper's settings
    dataset: str | None = None  # .hdf5, .h5 or .npz file to train on instead of the official one
    normalize: OnOff = True  # standardise observations by the dataset's mean and standard deviation
    seed: Annotated[int, 0, 2**32 - 1] = 0  # seeds the weights, the batches and the evaluation's start states
    max_timesteps: Count = 1_000_000  # number of updates
    batch_size: Count = 256  # transitions per update
    discount: Fraction = 0.99  # discount factor
    tau: Fraction = 0.005  # Polyak rate of the target networks
    actor_lr: NonNegative = 3e-4  # learning rate of the actor
    critic_lr: NonNegative = 3e-4  # learning rate of the critics
    hidden_sizes: Annotated[tuple[int, ...], 1, math.inf] = (256, 256)  # widths of the hidden layers
    activation: Literal["relu", "elu", "gelu", "silu", "tanh"] = "relu"  # of the hidden layers
    layer_norm: OnOff = False  # layer normalisation in the critics' hidden layers
    eval_freq: Count = 5_000  # updates between evaluations, each of which saves a checkpoint
    eval_episodes: Count = 10  # episodes per evaluation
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


def paper_settings(family: str) -> Args:
    """The defaults for the ids that start with `family`."""
    return Args(normalize=family != "antmaze")


def prepare(data: Tensors, args: Args) -> Tensors:
    """The algorithm's view of the dataset: gets the columns in file order, may change, add or drop any."""
    return data


def sample(data: Tensors, n: int) -> Tensors:
    rows = torch.randint(len(data["actions"]), (n,), device=data["actions"].device)
    return {key: column.index_select(0, rows) for key, column in data.items()}


def mlp(inputs: int, outputs: int, args: Args, layer_norm: bool = False) -> nn.Sequential:
    activation = {"relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh}[args.activation]
    net = nn.Sequential()
    for width in args.hidden_sizes:
        net.append(BFloat16Linear(inputs, width) if args.precision == "bf16" else Linear(inputs, width))
        if layer_norm:
            net.append(nn.LayerNorm(width))
        net.append(activation())
        inputs = width
    return net.append(Linear(inputs, outputs))


def q_values(critics: Iterable[nn.Module], obs: Tensor, action: Tensor) -> Tensor:
    """Each critic's Q(s, a), shaped (critics, batch)."""
    inputs = torch.cat([obs, action], -1)
    return torch.stack([critic(inputs).squeeze(-1) for critic in critics])


class Agent(nn.Module):
    """Every module, buffer and optimiser that is an attribute is checkpointed. Actions are in [-1, 1]."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], args: Args) -> None:
        super().__init__()
        self.args = args
        obs_dim, action_dim = shapes["observations"][1], shapes["actions"][1]
        self.actor = mlp(obs_dim, action_dim, args).append(nn.Tanh())
        self.critics = nn.ModuleList(mlp(obs_dim + action_dim, 1, args, args.layer_norm) for _ in range(2))
        self.actor_target = copy.deepcopy(self.actor).requires_grad_(False)
        self.critics_target = copy.deepcopy(self.critics).requires_grad_(False)
        self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), args.actor_lr, fused=True)
        self.critic_optimizer = torch.optim.Adam(self.critics.parameters(), args.critic_lr, fused=True)

    def schedule(self, step: int) -> tuple[bool, ...]:
        """Runs before update `step`, which counts from 1, and returns the switches of `update`."""
        return (step % self.args.policy_freq == 0,)

    def update(self, data: Tensors, update_actor: bool) -> Tensors:
        """One update. What it returns is logged under `losses/`."""
        args, batch = self.args, sample(data, self.args.batch_size)
        obs, action, next_obs = batch["observations"], batch["actions"], batch["next_observations"]

        # Critics: TD3's clipped double Q-learning, with a smoothed target action
        with torch.no_grad():
            noise = (args.policy_noise * torch.randn_like(action)).clamp(-args.noise_clip, args.noise_clip)
            next_action = (self.actor_target(next_obs) + noise).clamp(-1, 1)
            next_q = q_values(self.critics_target, next_obs, next_action).amin(0)
            target_q = batch["rewards"] + args.discount * (1 - batch["terminals"]) * next_q
        qs = q_values(self.critics, obs, action)
        critic_loss = (qs - target_q).square().mean(1).sum()
        minimize(critic_loss, self.critic_optimizer)
        metrics = {"critic_loss": critic_loss, "q_mean": qs.mean()}

        # Actor: maximise λ Q(s, π(s)) - (π(s) - a)², with λ = α / mean |Q|
        if update_actor:
            pi = self.actor(obs)
            q = q_values([self.critics[0]], obs, pi)
            lmbda = args.alpha / q.abs().mean().detach()
            bc_loss = F.mse_loss(pi, action)
            actor_loss = -lmbda * q.mean() + bc_loss
            minimize(actor_loss, self.actor_optimizer)
            polyak(self.actor_target, self.actor, args.tau)
            polyak(self.critics_target, self.critics, args.tau)
            metrics |= {"actor_loss": actor_loss, "bc_loss": bc_loss}
        return metrics


# ======== The algorithm ends here. Everything below this line is identical in every script. ========


class InputError(ValueError):
    """A fault in what the user gave us. `main` prints it as one line; any other exception keeps its traceback."""


@contextmanager
def blame(subject: object) -> Iterator[None]:
    """Report whatever fails inside as a fault of `subject`: a file, a flag or an id."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{subject}: {error}") from error


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)


# ---- Optimisation
def minimize(loss: Tensor, optimizer: torch.optim.Optimizer, max_norm: float | None = None) -> None:
    """Backward pass and step, for this optimiser's parameters alone. `max_norm` clips their gradient."""
    params = [param for group in optimizer.param_groups for param in group["params"] if param.requires_grad]
    grads = dict(zip(params, torch.autograd.grad(loss, params, allow_unused=True), strict=True))
    if max_norm is not None:
        norm = torch.stack([grad.norm() for grad in grads.values() if grad is not None]).norm()
        grads = tree_map_only(Tensor, (max_norm / (norm + 1e-6)).clamp(max=1).mul, grads)
    if torch.compiler.is_compiling() and type(optimizer) is torch.optim.Adam and len(optimizer.state) == len(params):
        moments = "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "step"
        settings = "lr", "eps", "weight_decay", "decoupled_weight_decay", "amsgrad", "maximize"
        for group in optimizer.param_groups:  # what `step` does, without breaking the graph
            used, (beta1, beta2) = [param for param in group["params"] if grads.get(param) is not None], group["betas"]
            state: Any = [[optimizer.state[param].get(key) for param in used] for key in moments]
            options: Any = {key: group[key] for key in settings} | {"beta1": beta1, "beta2": beta2}
            torch.no_grad()(adam)(used, [grads[param] for param in used], *state, **options | {"foreach": False})
    else:
        for param in params:
            param.grad = grads[param]
        optimizer.step()


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    torch._foreach_lerp_([*target.parameters()], [*source.parameters()], tau)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:  # written so that the compiler fuses the bias, and a narrow product too
        if not torch.compiler.is_compiling() or self.bias is None:
            return super().forward(x)
        return ((x[..., None, :] * self.weight).sum(-1) if self.out_features <= 8 else x @ self.weight.T) + self.bias


class BFloat16Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:  # only the product is in bfloat16, and only while training
        bias = x.new_zeros(1) if self.bias is None else self.bias
        return x.bfloat16() @ self.weight.bfloat16().T + bias if self.training else super().forward(x)


def compile_update(agent: Agent, data: Tensors, device: str) -> Callable[..., Tensors]:
    """`agent.update` as one graph for each value of its switches, which a GPU replays as a CUDA graph."""
    torch._dynamo.config.trace_autograd_ops = True
    tree_map_only(Tensor, torch._dynamo.mark_static_address, [data, snapshot(agent, device)["optimizers"]])
    backend = "triton.cudagraphs" if "cuda" in device else "cpp_wrapper"
    options: Any = {backend: True, "fallback_random": True, "pattern_matcher": False}  # eager's draws; Linear's forms
    graph = torch.compile(lambda *inputs: tree_map_only(Tensor, Tensor.detach, agent.update(*inputs)), options=options)
    return lambda *inputs: tree_map_only(Tensor, Tensor.clone, graph(*inputs))  # a replay overwrites them


# ---- Task
ROBOTS = {  # Gymnasium's id, the model that D4RL used, and D4RL's random and expert returns
    "hopper": ("Hopper-v5", "hopper.xml", (-20.272305, 3234.3)),
    "halfcheetah": ("HalfCheetah-v5", "half_cheetah.xml", (-280.178953, 12135.0)),
    "walker2d": ("Walker2d-v5", "walker2d.xml", (1.629008, 4592.3)),
}
LOCOMOTION_ID = rf"({'|'.join(ROBOTS)})-(random|medium|expert|medium-replay|medium-expert|full-replay)-v2"


class D4RLPhysics(gym.Wrapper):
    """Turns a Gymnasium robot back into the one that MuJoCo 2.1 simulated when D4RL was recorded."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        model, spec = env.unwrapped.model, mujoco.MjSpec.from_file(env.unwrapped.fullpath)
        for i, geom in enumerate(spec.geoms):  # a capsule weighed as much as a cylinder that is longer by its radius
            if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
                geom.type, geom.alt.type = mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtOrientation.mjORIENTATION_QUAT
                geom.fromto[0], geom.pos, geom.quat = np.nan, model.geom_pos[i], model.geom_quat[i]
                geom.size[1] = model.geom_size[i, 1] + geom.size[0] / 2
        legacy = spec.compile()
        model.body_mass, model.body_inertia = legacy.body_mass, legacy.body_inertia
        model.body_ipos, model.body_iquat = legacy.body_ipos, legacy.body_iquat
        model.geom("floor").margin = 0  # the larger of two contact margins counted, where now they add up
        mujoco.mj_setConst(model, env.unwrapped.data)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(np.clip(action, -1, 1))
        return obs, float(reward) + terminated, terminated, truncated, info  # the last step earned the alive bonus too


def make_env(env_id: str, render_mode: str | None = None) -> Env:
    """The environment that scores are measured in. Its metadata has any reference scores and official dataset."""
    mujoco.set_mju_user_warning(warnings.warn)  # instead of a log file in the working folder
    warnings.filterwarnings("ignore", message=".*settotalmass")
    if match := re.fullmatch(LOCOMOTION_ID, env_id):
        gym_id, xml_file, scores = ROBOTS[match[1]]
        url = f"http://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2/{env_id.replace('-', '_')[:-3]}-v2.hdf5"
        env: Env = D4RLPhysics(gym.make(gym_id, xml_file=xml_file, render_mode=render_mode, camera_name="track"))
        env.metadata = env.metadata | {"reference_scores": scores, "dataset_url": url}
    elif env_id in gym.registry or ":" in env_id:
        env = gym.make(env_id, render_mode=render_mode)
    else:
        with blame("other ids need offline_tasks, which `pip install .` in a clone of plain-offline-rl installs"):
            import offline_tasks
        env = offline_tasks.make(env_id, render_mode)
    for space in (env.observation_space, env.action_space):
        require(isinstance(space, gym.spaces.Box) and len(space.shape) == 1, f"needs flat Box spaces, but has {space}")
    require(env.action_space.is_bounded(), "needs bounded actions")
    return env


# ---- Dataset
def download(url: str) -> Path:
    """The file's place in D4RL's own cache, after fetching it if it is not there."""
    path = Path(os.environ.get("D4RL_DATASET_DIR", "~/.d4rl/datasets"), Path(url).name).expanduser()
    if path.exists():
        return path
    hosts = os.path.dirname(url).replace("http:", "https:"), "https://huggingface.co/datasets/imone/D4RL/resolve/main"
    failures = []
    for host in os.environ.get("D4RL_MIRROR", "").split() or hosts:
        print("Downloading", source := f"{host.rstrip('/')}/{path.name}")
        try:
            with requests.get(source, stream=True, timeout=30) as response, atomic_write(path) as file:
                response.raise_for_status()
                megabytes = math.ceil(int(response.headers.get("Content-Length", 0)) / 10**6)
                file.writelines(tqdm(response.iter_content(10**6), total=megabytes, unit="MB", disable=None))
                h5py.File(file).close()  # an error page or a cut file does not open
            return path
        except OSError as error:
            failures.append(f"{source} ({error})")
    raise InputError(f"could not download {' or '.join(failures)}. Get the file by hand and save it as {path}")


def read_columns(path: Path, env: Env) -> dict[str, np.ndarray]:
    """The columns that we know, as checked float32 arrays."""
    (obs_dim,), (action_dim,) = env.observation_space.shape, env.action_space.shape
    columns, vectors = dict[str, Any](), {"observations": obs_dim, "next_observations": obs_dim, "actions": action_dim}
    scalars = ["rewards", "terminals", "terminations", "dones", "timeouts", "truncations", "episode_terminals"]
    reader: Any = np.lib.npyio.NpzFile if path.suffix.lower() == ".npz" else h5py.File  # neither unpickles
    with reader(path) as file:
        for key in ("observations", "actions", "rewards"):
            require(key in file, f"no key '{key}' among {list(file)[:10]}")
        for key in filter(file.__contains__, [*vectors, *scalars]):
            with blame(key), np.errstate(over="ignore"):
                column = file[key][()].astype(np.float32, order="C", casting="same_kind", copy=False)
                rows, width = len(columns.get("observations", column)), vectors.get(key, 1)
                require(len(column) == rows, f"has {len(column)} rows, but observations has {rows}")
                require(rows, "has no rows")
                fits = (column.shape[1:] or (1,)) == (width,)
                require(fits, f"has shape {column.shape}, but the task needs {rows, width}")
                finite = np.isfinite(column)
                require(finite.all(), f"NaN or infinity in row {finite.argmin() // width}")
            columns[key] = column.reshape((rows, width) if key in vectors else rows)
    return columns


def load_dataset(path: str | Path, env: Env) -> dict[str, np.ndarray]:
    """A file's transitions in file order, before any normalisation. `terminals` never marks a time limit."""
    with blame(path):
        file = read_columns(Path(path), env)
        terminal_key = next((key for key in ("terminals", "terminations", "dones") if key in file), "")
        require(terminal_key, "no key 'terminals', 'terminations' or 'dones'")
    terminals = file[terminal_key] != 0
    episode_terminals = (file.get("episode_terminals", 0) != 0) & ~terminals  # d3rlpy's flag for either kind of end
    timeouts = file.get("timeouts", file.get("truncations", episode_terminals)) != 0
    if terminal_key == "dones":
        terminals &= ~timeouts
    data = {key: file.pop(key) for key in ("observations", "actions", "rewards")}
    data |= {"terminals": terminals, "episode_ends": terminals | timeouts}
    if "next_observations" in file:
        data["next_observations"] = file["next_observations"]
    else:  # the following row has the next observation, except after a time limit
        if not file.keys() & {"timeouts", "truncations", "episode_terminals"}:
            warnings.warn(f"{path} has no 'timeouts', so no episode is taken to end at a time limit", stacklevel=2)
        rows = np.flatnonzero(~timeouts[:-1])
        require(len(rows), f"{path}: no row has a next observation")
        data["episode_ends"][:-1] |= timeouts[1:]
        following = data["observations"][1:][rows]
        data = {key: data.pop(key)[rows] for key in list(data)} | {"next_observations": following}
    for end, start in zip(data["next_observations"].T, data["observations"].T, strict=True):  # a jump ends an episode
        data["episode_ends"] |= np.append(np.abs(end[:-1] - start[1:]) > 1e-6, True)
    if (data["actions"] < env.action_space.low).any() or (data["actions"] > env.action_space.high).any():
        warnings.warn(f"{path} has actions outside the task's range; they are left as they are", stacklevel=2)
    return data


def load_tensors(path: Path, env: Env, args: Args) -> tuple[Tensors, Tensors]:
    """The dataset in the agent's units on the device, and the scaling that leads to those units."""
    data = {key: torch.from_numpy(column).float() for key, column in load_dataset(path, env).items()}
    std, mean = torch.std_mean(data["observations"], 0, correction=0)
    mean, std = (mean, std + 1e-3) if args.normalize else (torch.zeros_like(mean), torch.ones_like(std))
    low, high = torch.tensor(env.action_space.low).float(), torch.tensor(env.action_space.high).float()
    center, radius = (high + low) / 2, (high - low) / 2
    data["observations"].sub_(mean).div_(std)
    data["next_observations"].sub_(mean).div_(std)
    data["actions"].sub_(center).div_(radius)
    scaling = {"obs_mean": mean, "obs_std": std, "action_center": center, "action_radius": radius}
    return {key: column.to(args.device) for key, column in data.items()}, scaling


# ---- Evaluation
def make_policy(checkpoint: Checkpoint) -> Policy:
    """A copy of the checkpoint's actor on the CPU, from raw observations to actions in the environment's range."""
    with torch.random.fork_rng(devices=[]):  # making the copy must not move the run's random state
        agent = Agent(checkpoint["shapes"], Args(**checkpoint["args"])).cpu().eval()
        restore(agent, "cpu", checkpoint)
    scaling = {key: value.numpy() for key, value in checkpoint["scaling"].items()}

    @torch.inference_mode()
    def policy(obs: np.ndarray) -> np.ndarray:
        batch = (np.atleast_2d(obs).astype(np.float32) - scaling["obs_mean"]) / scaling["obs_std"]
        actions = scaling["action_center"] + scaling["action_radius"] * agent.actor(torch.from_numpy(batch)).numpy()
        return actions if np.ndim(obs) > 1 else actions[0]

    return policy


def load_policy(path: str | Path) -> Policy:
    """A function from a raw observation, or a batch of them, to the action for `env.step`."""
    return make_policy(load_checkpoint(path))


def evaluate(policy: Policy, envs: list[Env], seed: int) -> dict[str, Any]:
    """One episode in each environment, side by side. The start states depend on `seed`, and no two seeds share one."""
    running = {i: env.reset(seed=(seed << 32) + i)[0] for i, env in enumerate(envs)}
    returns, steps, successes = np.zeros(len(envs)), 0, dict[int, bool]()
    while running:
        for i, action in zip(list(running), policy(np.array(list(running.values()))), strict=True):
            running[i], reward, terminated, truncated, info = envs[i].step(action)
            returns[i], steps = returns[i] + reward, steps + 1
            if "success" in info:
                successes[i] = successes.get(i) or bool(info["success"])
            if terminated or truncated:
                del running[i]
    random, expert = envs[0].metadata.get("reference_scores") or (None, None)
    return {
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "normalized_score": None if random is None else float(100 * (returns.mean() - random) / (expert - random)),
        "normalized_score_std": None if random is None else float(100 * returns.std() / (expert - random)),
        "episode_length": steps / len(envs),
        "success_rate": sum(successes.values()) / len(envs) if successes else None,
    }


def describe(result: dict[str, Any]) -> str:
    score = "no reference scores" if result["normalized_score"] is None else f"score {result['normalized_score']:.1f}"
    return f"return {result['return_mean']:.1f} +- {result['return_std']:.1f}, {score}"


# ---- Run
FORMAT = 1  # of checkpoints
SCRIPT = Path(__file__).stem
HAS_BF16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "bf16"))  # on x86 and on Arm
MAY_CHANGE_ON_RESUME = {"dataset", "run_dir", "resume", "device", "compile", "precision"}
MAY_CHANGE_ON_RESUME |= {"log_freq", "wandb_project", "wandb_entity"}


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
    with blame(f"checkpoint {path}"), zipfile.ZipFile(path) as archive:
        require(archive.testzip() is None, "is damaged")
        try:
            checkpoint = torch.load(path, map_location=device, weights_only=True)
            written, script, flags = checkpoint["format"], checkpoint["script"], checkpoint["args"]
        except Exception as error:  # torch's own message advises unpickling the file
            raise InputError("was not written by a script of this project") from error
        require(written <= FORMAT, f"has format {written}, which needs a newer version of this script")
        unknown = ", ".join(sorted(flags.keys() - asdict(Args()).keys()))
        require(not unknown, f"was written by {script}.py, with settings that {SCRIPT}.py lacks: {unknown}")
    return checkpoint


def snapshot(agent: Agent, device: str) -> Checkpoint:
    optimizers = {name: value.state_dict() for name, value in vars(agent).items() if hasattr(value, "state_dict")}
    rng = {"cpu": torch.get_rng_state(), "cuda": torch.cuda.get_rng_state(device) if "cuda" in device else None}
    optimizers = tree_map_only(np.generic, np.generic.item, optimizers)  # a NumPy scalar would need unpickling
    return {"agent": agent.state_dict(), "optimizers": optimizers, "rng": rng}


@blame("the checkpoint does not fit this script's agent")
def restore(agent: Agent, device: str, checkpoint: Checkpoint) -> None:
    agent.load_state_dict(checkpoint["agent"])
    for name, state in checkpoint["optimizers"].items():
        getattr(agent, name).load_state_dict(state)
    torch.set_rng_state(checkpoint["rng"]["cpu"].cpu())
    if "cuda" in device and checkpoint["rng"]["cuda"] is not None:
        torch.cuda.set_rng_state(checkpoint["rng"]["cuda"].cpu(), device)


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """`last.pt` holds the whole record and is written last, so a resume mends the other files."""
    evals = checkpoint["evals"]
    with atomic_write(folder / "evals.csv", "w") as file:
        for row in [evals[0].keys(), *(row.values() for row in evals)]:
            print(*("" if cell is None else cell for cell in row), sep=",", file=file)
    for name in ["best.pt", "last.pt"] if max(evals, key=lambda row: row["return_mean"]) is evals[-1] else ["last.pt"]:
        with atomic_write(folder / name) as file:
            torch.save(checkpoint, file)


def start_wandb(args: Args, folder: Path, **options: Any) -> wandb.Run:
    """Online for a user who is logged in, if W&B answers. Otherwise offline."""
    name = os.environ.get("WANDB_NAME", f"{SCRIPT}-{args.env}-{args.seed}")
    options |= {"project": args.wandb_project, "entity": args.wandb_entity, "name": name, "dir": folder}
    mode = wandb.setup(wandb.Settings(silent=True, finish_timeout=60, reinit="finish_previous")).settings.mode
    try:
        anonymous = mode == "online" and not wandb.login(prompt=False, verify=False)
        run = wandb.init(mode="offline" if anonymous else None, **options)
    except wandb.Error as error:
        warnings.warn(f"W&B failed, so this run is offline: {error}", stacklevel=1)
        run = wandb.init(mode="offline", **options)
    run.define_metric("*", step_metric="step")  # W&B's own step cannot go back after a resume
    if not run.disabled:
        run.save(shutil.copy(__file__, run.dir), base_path=run.dir, policy="now", glob=False)
        print("W&B     ", run.url or f"offline; upload with: wandb sync {shlex.quote(run.settings.sync_dir)}")
    return run


def log(run: wandb.Run, prefix: str, row: dict[str, Any]) -> None:
    with suppress(Exception):  # evals.csv is the record, so no fault of W&B may stop the training
        run.log({key if key == "step" else f"{prefix}/{key}": value for key, value in row.items() if value is not None})


def train(args: Args) -> None:
    folder = Path(args.run_dir or f"runs/{SCRIPT}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}").expanduser()
    taken = any((folder / name).exists() for name in ("config.json", "evals.csv", "last.pt", "best.pt"))
    require(args.resume or not taken, f"{folder} already holds a run: pass --resume, or another --run-dir")
    with blame(f"--device {args.device}"):
        probe = torch.zeros(1, device=args.device)
    with blame("--compile needs a C++ compiler, such as g++"):
        torch.compile(torch.neg, disable=not args.compile)(probe)
    if args.precision == "bf16" and not (torch.cuda.is_bf16_supported(False) if probe.is_cuda else HAS_BF16):
        warnings.warn(f"this {args.device} has no bf16 instructions, so --precision bf16 slows it down", stacklevel=1)

    fresh: Checkpoint = {"format": FORMAT, "script": SCRIPT, "args": asdict(args)}
    previous = load_checkpoint(folder / "last.pt", args.device) if (folder / "last.pt").exists() else fresh
    old, evals = asdict(Args(**previous["args"])), previous.get("evals", [])
    changed = [f"--{key} {old[key]}" for key in old if old[key] != vars(args)[key] and key not in MAY_CHANGE_ON_RESUME]
    require(previous["script"] == SCRIPT, f"cannot resume {folder}: it is a run of {previous['script']}.py")
    require(not changed, f"cannot resume {folder}: it has {', '.join(changed)}")

    with blame(f"--env {args.env}"):
        envs = [make_env(args.env) for _ in range(args.eval_episodes)]
        path = args.dataset or envs[0].metadata.get("dataset_path")
        require(path or "dataset_url" in envs[0].metadata, "has no dataset of its own: give --dataset FILE")
        path = Path(path or download(envs[0].metadata["dataset_url"])).expanduser()
    with blame(path), path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    require(previous.get("dataset_sha256", sha256) == sha256, f"cannot resume {folder}: the dataset's contents differ")
    if evals and evals[-1]["step"] == args.max_timesteps:
        return print(f"{folder} is finished: {describe(evals[-1])}")

    torch.manual_seed(args.seed)
    data, scaling = load_tensors(path, envs[0], args)
    data = prepare(data, args)
    shapes = {key: tuple(column.shape) for key, column in data.items()}
    with torch.device(args.device):
        agent = Agent(shapes, args)
    if evals:
        restore(agent, args.device, previous)

    config = asdict(args) | {"script": SCRIPT, "dataset_path": str(path.resolve()), "dataset_sha256": sha256}
    config["versions"] = {library.__name__: str(library.__version__) for library in (torch, gym, mujoco)}
    with blame(f"--run-dir {folder}"), atomic_write(folder / "config.json", "w") as file:
        json.dump(config, file, indent=2)
    for leftover in folder.glob("*.partial"):
        leftover.unlink()
    size = sum(param.numel() for param in agent.parameters() if param.requires_grad)
    print(f"Dataset  {path}, {len(data['actions']):,} rows, scored in {args.env}")
    print(f"Agent    {SCRIPT}, {size:,} parameters, on {args.device}\nFolder   {folder}")

    run = start_wandb(args, folder, config=config, id=previous.get("wandb_id"), resume="allow")
    for row in evals:  # a killed run may not have sent them
        log(run, "eval", row)
    record = {"dataset_sha256": sha256, "shapes": shapes, "scaling": scaling, "wandb_id": run.id, "evals": evals}
    fit(agent, data, envs, run, folder, fresh | record)
    for label, row in (("Last", evals[-1]), ("Best", max(evals, key=lambda row: row["return_mean"]))):
        print(f"{label}     {describe(row)}, at step {row['step']:,}")


def fit(agent: Agent, data: Tensors, envs: list[Env], run: wandb.Run, folder: Path, checkpoint: Checkpoint) -> None:
    """The training loop, from the checkpoint's last evaluation on. Step 0 is an evaluation alone."""
    args, evals, update, metrics = Args(**checkpoint["args"]), checkpoint["evals"], agent.update, Tensors()
    first, seconds = (evals[-1]["step"] + 1, evals[-1]["seconds"]) if evals else (0, 0)
    started, lap_time, lap_step = time.perf_counter() - seconds, time.perf_counter(), max(first - 1, 0)
    steps = range(first, args.max_timesteps + 1)
    for step in (bar := tqdm(steps, initial=first - 1, total=args.max_timesteps, unit="update", disable=None)):
        evaluating = step % args.eval_freq == 0 or step == args.max_timesteps
        if args.compile and step == max(first, 11):  # ten eager updates have created the optimisers' state
            update = compile_update(agent, data, args.device)
        if step > 0:
            metrics |= update(data, *agent.schedule(step))
        if step > 0 and (evaluating or step % args.log_freq == 0):
            losses = {key: torch.as_tensor(value).float().mean().item() for key, value in metrics.items()}
            finite = all(param.isfinite().all() for param in agent.parameters())
            require(finite, f"training diverged by step {step:,}: {losses}. {folder} keeps the last good checkpoint")
            log(run, "losses", {"step": step} | losses)
            log(run, "charts", {"step": step, "SPS": (step - lap_step) / (time.perf_counter() - lap_time)})
            lap_step, lap_time = step, time.perf_counter()
        if evaluating:
            checkpoint |= snapshot(agent, args.device)
            result = evaluate(make_policy(checkpoint), envs, args.seed)
            evals.append({"step": step, **result, "seconds": round(time.perf_counter() - started, 2)})
            log(run, "eval", evals[-1])
            with blame(f"cannot save step {step:,} in {folder}"):
                save(folder, checkpoint)
            bar.set_postfix_str(describe(result))
            if bar.disable:
                print(f"Step {step:,}: {describe(result)}", flush=True)
            lap_time = time.perf_counter()


def evaluate_checkpoint(args: Args) -> None:
    checkpoint = load_checkpoint(path := Path(str(args.evaluate)))
    with blame(f"--env {args.env}"):
        envs = [make_env(args.env) for _ in range(args.eval_episodes)]
        sizes = envs[0].observation_space.shape, envs[0].action_space.shape
        trained = tuple(checkpoint["scaling"][key].numpy().shape for key in ("obs_mean", "action_center"))
        require(sizes == trained, f"has observations and actions of shapes {sizes}, but {path} has {trained}")
    result = evaluate(policy := make_policy(checkpoint), envs, args.seed)
    print(f"{args.env}, {len(envs)} episodes: {describe(result)}")
    if args.capture_video:
        backend = "osmesa" if sys.platform == "linux" and not os.environ.get("DISPLAY") else "glfw"
        with blame("cannot render. Without a screen, install OSMesa (apt install libosmesa6) or set MUJOCO_GL=egl"):
            __import__(f"mujoco.{os.environ.setdefault('MUJOCO_GL', backend)}")
        with blame(video := path.with_suffix(".mp4")), make_env(args.env, "rgb_array") as env:
            evaluate(policy, [camera := gym.wrappers.RenderCollection(env)], args.seed)
            imageio.mimwrite(video.resolve(), camera.render(), fps=camera.metadata["render_fps"], macro_block_size=2)
        print(f"Video    {video}")
        run = start_wandb(args, path.parent, config=asdict(args), job_type="video")
        log(run, "eval", checkpoint["evals"][-1] | result | {"video": wandb.Video(str(video), format="mp4")})


def parse_args(argv: list[str] | None = None) -> Args:
    """Flags override the paper's settings for the task, or with --evaluate the checkpoint's settings."""
    options: dict[str, Any] = {"args": argv, "description": __doc__, "config": [tyro.conf.FlagCreatePairsOff]}
    args = tyro.cli(Args, default=paper_settings("hopper"), **options)
    family = re.sub("^(legacy|d4rl)/", "", args.env).split("-")[0]
    defaults = Args(**load_checkpoint(args.evaluate)["args"]) if args.evaluate else paper_settings(family)
    args = tyro.cli(Args, default=defaults, **options)
    for field in fields(args):
        if len(bounds := getattr(field.type, "__metadata__", [])) == 2:
            (low, high), value = bounds, getattr(args, field.name)
            valid = all(low <= number <= high and abs(number) < math.inf for number in np.ravel(value))
            require(valid, f"--{field.name} must be a finite number in [{low}, {high}], not {value}")
    require(args.run_dir or not args.resume, "--resume needs --run-dir")
    require(args.evaluate or not args.capture_video, "--capture-video needs --evaluate CHECKPOINT")
    return args


def main(argv: list[str] | None = None) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)  # more gain little on networks this small, and cost much when runs share the cores
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay to sizes that some CPUs are slow at
    # Allowing bf16 hands float32 products to oneDNN, twice as fast on AMD's CPUs. It stays on only if it rounds nothing
    matmul, thirds = torch.backends.mkldnn.matmul, torch.eye(256) / 3  # type: ignore[attr-defined]
    matmul.fp32_precision = "bf16"
    matmul.fp32_precision = "bf16" if HAS_BF16 and thirds.equal(thirds @ torch.eye(256)) else "ieee"
    try:
        args = parse_args(argv)
        (evaluate_checkpoint if args.evaluate else train)(args)
    except InputError as error:
        sys.exit(f"error: {' '.join(str(error).split())}")
    with suppress(Exception):  # as in `log`
        wandb.finish()


if __name__ == "__main__":
    main()
