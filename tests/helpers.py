import contextlib
import csv
import dataclasses
import resource
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch

import td3_bc
from plain_offline_rl.scripts import SCRIPTS

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests/data"
DEMO = ROOT / "demo/hopper.hdf5"
ONLINE = ["iql_finetune", "qc", "rlpd", "td3", "her", "maddpg", "sarsa"]
OFFLINE = [name for name in SCRIPTS if name not in ONLINE]
STANDALONE = [name for name in OFFLINE if name != "gciql"]  # whose papers' tasks need no package
WITH_CRITICS = [name for name in OFFLINE if name not in ("bc", "dt")]
MARKER = "\n# ======== The algorithm ends here."
SMALL = ["--hidden-sizes", "16", "16", "--batch-size", "16", "--eval-episodes", "2", "--device", "cpu"]
TINY = [*SMALL, "--dataset", str(DEMO), "--max-timesteps", "20", "--eval-freq", "10"]


def tiny(script):
    """`TINY` for a script whose networks may have other flags than --hidden-sizes."""
    if hasattr(script.Args, "critic_hidden_sizes"):
        return [*TINY, "--critic-hidden-sizes", "16", "16"]
    if hasattr(script.Args, "context"):
        return [*TINY, "--hidden-sizes", "16", "--context", "4", "--warmup-updates", "10"]
    return TINY if hasattr(script.Args, "hidden_sizes") else TINY[3:]


def train(script, *flags, folder="run"):
    """A tiny run in this process. Later flags override earlier ones. Gives the last checkpoint."""
    script.main([*tiny(script), f"--run-dir={folder}", *map(str, flags)])
    return read_checkpoint(Path(folder, "last.pt"))


def evaluate(policy, envs, seed=0, episodes=None):
    """By the scripts' own evaluation, with one episode in each environment unless there are more."""
    args = td3_bc.Args(seed=seed, eval_episodes=episodes or len(envs))
    return td3_bc.evaluate(lambda obs: policy(np.array(obs)), envs, args)


def interruption():
    """Expects Ctrl-C, which the package turns into exit status 130."""
    return pytest.raises((KeyboardInterrupt, SystemExit), check=lambda stop: getattr(stop, "code", 130) == 130)


@contextlib.contextmanager
def stopping_at(script, step):
    """Makes the run inside stop, as by Ctrl-C, just before update `step`."""
    schedule = script.Agent.schedule

    def interrupted(agent, now):
        if now == step:
            raise KeyboardInterrupt
        return schedule(agent, now)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(script.Agent, "schedule", interrupted)
        with interruption():
            yield


@contextlib.contextmanager
def files_limited_to(size):
    """A longer write fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def python(*args, **options):
    """Run a new Python process, which must succeed, and give its output."""
    command = [sys.executable, *map(str, args)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def python_alone(path, *flags, **options):
    """The same for a script, as if the project were not installed."""
    hide = "import runpy, sys; sys.modules.update(plain_offline_rl=None, offline_tasks=None); del sys.argv[0]"
    return python("-c", f"{hide}; runpy.run_path(sys.argv[0], run_name='__main__')", path, *flags, **options)


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def refusal(script, *flags):
    """The one line with which the script refuses these flags, having written nothing."""
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    with pytest.raises(SystemExit) as stop:
        script.main([*map(str, flags)])
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
    assert stop.value.code.startswith("error: ")
    assert "\n" not in stop.value.code
    return stop.value.code


def read_checkpoint(path):
    return torch.load(path, weights_only=True, map_location="cpu")


def read_evals(folder):
    with Path(folder, "evals.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def scores(checkpoint):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in checkpoint["evals"]]


def same_weights(a, b):
    return a["agent"].keys() == b["agent"].keys() and all(torch.equal(a["agent"][k], b["agent"][k]) for k in a["agent"])


def assert_same_run(a, b):
    torch.testing.assert_close(a["agent"], b["agent"], rtol=0, atol=0)
    for name, optimizer in a["optimizers"].items():
        other = b["optimizers"][name]
        torch.testing.assert_close(optimizer.get("state", optimizer), other.get("state", other), rtol=0, atol=0)
    assert torch.equal(a["rng"]["cpu"], b["rng"]["cpu"])
    assert scores(a) == scores(b)


def write(path, columns, **options):
    if Path(path).suffix.lower() == ".npz":
        with open(path, "wb") as file:
            (np.savez_compressed if options else np.savez)(file, **columns)
    else:
        with h5py.File(path, "w") as file:
            for key, column in columns.items():
                file.create_dataset(key, data=column, **options if np.ndim(column) else {})
    return Path(path)


def random_columns(rows=60, obs_dim=11, action_dim=3, seed=0):
    """Episodes of ten rows, which end in a termination and a time limit by turns."""
    rng, step = np.random.default_rng(seed), np.arange(1, rows + 1)
    return {
        "observations": rng.normal(size=(rows, obs_dim)).astype(np.float32),
        "actions": rng.uniform(-1, 1, (rows, action_dim)).astype(np.float32),
        "rewards": rng.normal(size=rows).astype(np.float32),
        "terminals": step % 20 == 10,
        "timeouts": step % 20 == 0,
    }


def spaces(obs_dim=11, action_dim=3, low=-1.0, high=1.0, limit=None):
    """An environment of which only the spaces matter."""
    env = gym.Env()
    env.spec = gym.envs.registration.EnvSpec("Spaces-v0", max_episode_steps=limit)
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, (obs_dim,))
    env.action_space = gym.spaces.Box(low, high, (action_dim,))
    return env


def load_tensors(script, path, args, env=None):
    """A file as `prepare` gets it, and its scaling."""
    args = dataclasses.replace(args, dataset=str(path), device="cpu")
    checkpoint = script.open_checkpoint(args, Path("unused"))
    data = script.load_tensors(env or spaces(), args, checkpoint)
    return data, checkpoint["scaling"]


def random_tensors(rows=64):
    data = {key: torch.tensor(column).float() for key, column in random_columns(rows).items()}
    data["episode_ends"] = data["terminals"] + data.pop("timeouts")
    data["episode_ends"][-1] = 1
    return data | {"next_observations": data["observations"].roll(-1, 0)}


def prepared(script):
    """Random rows, with the columns that the script's update takes."""
    return script.prepare(random_tensors(), script.Args())


def task_flags(script):
    """For a new process, which the `script` fixture's patch does not reach."""
    return ["--env", "goal_hopper:GoalHopper-v0"] if hasattr(script.Agent, "takes_goals") else []


def with_goal(script, obs):
    """The inputs of the script's policy."""
    return [obs, -obs] if hasattr(script.Agent, "takes_goals") else [obs]


def make_agent(script, data, **settings):
    torch.manual_seed(0)
    sizes = {key: (32, 32) for key in ("hidden_sizes", "critic_hidden_sizes") if hasattr(script.Args, key)}
    args = script.Args(**sizes | {"batch_size": 32, "device": "cpu"} | settings)
    return script.Agent({key: tuple(column.shape) for key, column in data.items()}, args)


def answer(body, status=200, sent=None):
    """A response for the `serve` fixture, which stops after `sent` bytes."""

    def respond(handler):
        handler.send_response(status)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body[:sent])

    return respond
