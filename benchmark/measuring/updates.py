"""Updates per second, of our scripts and of peers."""

import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from itertools import count
from types import ModuleType
from typing import Any

import torch

from plain_offline_rl.scripts import DEMO, our_script
from plain_offline_rl.training.speed import speed_up


def rate(work: Callable[[], object], args: Any) -> float:
    """Calls per second, over `args.seconds` on `args.device`."""
    start = time.perf_counter()
    calls = 0
    while time.perf_counter() - start < args.seconds:
        work()
        calls += 1
    torch.get_device_module(args.device).synchronize()
    return calls / (time.perf_counter() - start)


def peer_rate(command: str) -> float:
    return float(subprocess.check_output(shlex.split(command), text=True).split()[-1])


def products(number: float, args: Any) -> float:
    """Updates per second, if an update were only so many of PyTorch's own products of two 256 x 256 matrices."""
    x, y = torch.randn(2, 256, 256, device=args.device)
    return rate(partial(torch.mm, x, y), args) / number


def million_rows(args: Any) -> dict[str, torch.Tensor]:
    """The demo's rows a hundred times over."""
    loader = our_script("td3_bc")
    settings = loader.Args(dataset=str(DEMO), normalize=vars(args).get("normalize", False), device=args.device)
    with redirect_stdout(None):
        data = loader.load_tensors(
            loader.make_env(settings.env), settings, {"args": vars(settings), "traits": {}, "evals": []}
        )
    return {key: torch.cat(100 * [column]) for key, column in data.items()}


def updater(script: ModuleType, mode: str, device: str) -> Callable[[], object]:
    """A function that makes the next update, as the training loop does, on rows of hopper."""
    args = script.parse_args(["--device", device, *mode.split()])
    torch.manual_seed(0)
    data = million_rows(args)
    acts = hasattr(script, "Buffer")
    data = data if acts else script.prepare(data, args)
    shapes = {key: tuple(column.shape) for key, column in data.items()}
    if hasattr(script, "relabel"):  # her.py's update takes a batch
        data = {key: column[: args.batch_size].clone() for key, column in data.items()}
        data["rewards"].fill_(-1)
        shapes["episode"] = (50,)
    elif acts:
        data["size"] = torch.tensor(len(data["actions"]), device=device)
        data["oldest"] = torch.tensor(0, device=device)
        shapes["actions"] = (len(data["actions"]) // 2, *shapes["actions"][1:])  # the dataset's part of the buffer
    with torch.device(device):
        agent = script.Agent(shapes, args)
    speed_up(agent, {"args": vars(args)})
    steps = count(1 if acts else args.max_timesteps // 2)  # past any warm-up, and in one-step RL's longest phase
    for _ in range(20):
        agent.update(data, *agent.schedule(next(steps)))
    return lambda: agent.update(data, *agent.schedule(next(steps)))
