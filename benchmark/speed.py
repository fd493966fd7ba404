"""Measure both scripts on one core of this machine, which should be idle, and print the tables of docs/speed.md.

python benchmark/speed.py --peers td3_bc:authors "python my_timing_of_their_code.py"
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

import torch
import tyro
from tqdm import trange

from reporting.tables import markdown
from running.scripts import DEMO, ROOT, import_script

MODES = ["", "--compile", "--compile --precision bf16"]
LIMIT = "the 256 x 256 products alone"
PRODUCTS = {"td3_bc": 11.5, "iql": 16}  # per update: 1 for a forward pass, and 1 for each gradient that is needed
SCRIPTS = {name: ROOT / f"{name}.py" for name in PRODUCTS}


@dataclass
class Args:
    peers: dict[str, str] = field(default_factory=dict)  # SCRIPT:NAME, then a command whose last word is its rate
    rounds: int = 9  # timings of each contender, taken by turns
    seconds: float = 2.0  # length of one timing
    device: str = "cpu"  # of our scripts


def rate(work: Callable[[], object], args: Args) -> float:
    """Calls per second."""
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < args.seconds:
        work()
        calls += 1
    torch.get_device_module(args.device).synchronize()
    return calls / (time.perf_counter() - start)


def peer_rate(command: str) -> float:
    return float(subprocess.check_output(shlex.split(command), text=True).split()[-1])


def short_run(script: Path, mode: str, folder: Path, args: Args) -> tuple[float, float]:
    """Seconds and peak megabytes of a whole run of twenty updates."""
    flags = [f"--dataset={DEMO}", "--max-timesteps=20", f"--device={args.device}", f"--run-dir={folder}", *mode.split()]
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, script, *flags], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {script.name} {mode} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def updater(script: ModuleType, mode: str, device: str) -> Callable[[], object]:
    """A function that makes the next update, as the training loop does, on a million rows."""
    args = script.parse_args(["--device", device, *mode.split()])
    data, _ = script.load_tensors(DEMO, script.make_env(args.env), args)
    data = {key: torch.cat(100 * [column]) for key, column in script.prepare(data, args).items()}
    with torch.device(device):
        agent = script.Agent({key: column.shape for key, column in data.items()}, args)
    update = script.compile_update(agent, data, device) if args.compile else agent.update
    steps = count(1)
    for _ in range(20):
        update(data, *agent.schedule(next(steps)))
    return lambda: update(data, *agent.schedule(next(steps)))


def products(number: float, args: Args) -> float:
    x, y = torch.randn(2, 256, 256, device=args.device)
    return rate(partial(torch.mm, x, y), args) / number


def time_evaluation(script: ModuleType, checkpoint: Path, rounds: int) -> tuple[float, float]:
    """How much faster ten episodes are side by side than one at a time, and the share of `env.step` in that time."""
    policy, envs = script.load_policy(checkpoint), [script.make_env("hopper-medium-v2") for _ in range(10)]
    inside: list[float] = []

    def timed(work: Callable[..., Any], record: list[float], *inputs: object) -> Any:
        start, result = time.perf_counter(), work(*inputs)
        record.append(time.perf_counter() - start)
        return result

    def seconds(groups: Iterable[list[Any]]) -> tuple[float, float]:
        """Per step of one environment: in all, and inside it."""
        inside.clear()
        total: list[float] = []
        for seed, group in enumerate(groups):
            timed(script.evaluate, total, policy, group, seed)
        return sum(total) / len(inside), sum(inside) / len(inside)

    for env in envs:
        env.step = partial(timed, env.step, inside)
    pairs = [(seconds([envs]), seconds([env] for env in envs)) for _ in range(rounds)]
    return median(alone / total for (total, _), (alone, _) in pairs), median(step / total for (total, step), _ in pairs)


def measure(args: Args, scratch: Path) -> None:
    scripts = {name: import_script(path) for name, path in SCRIPTS.items()}
    starts, timers = [], dict[tuple[str, str], Callable[[], float]]()
    for name, path in SCRIPTS.items():
        for mode in MODES:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch)  # an empty one, which the run fills
            runs = [short_run(path, mode, Path(tempfile.mkdtemp(dir=scratch)), args) for _ in range(2)]
            starts.append([name, mode or "default", *(f"{number:.0f}" for number in (runs[0][0], *runs[1]))])
    scripts["td3_bc"].main(
        [f"--dataset={DEMO}", "--max-timesteps=3000", f"--run-dir={scratch}/policy"]
    )  # sets torch up
    for name, script in scripts.items():
        timers |= {(name, mode or "default"): partial(rate, updater(script, mode, args.device), args) for mode in MODES}
        timers[name, LIMIT] = partial(products, PRODUCTS[name], args)
        peers = {key.split(":", 1)[1]: command for key, command in args.peers.items() if key.startswith(f"{name}:")}
        timers |= {(name, peer): partial(peer_rate, command) for peer, command in peers.items()}
    rounds = [{key: timer() for key, timer in timers.items()} for _ in trange(args.rounds, disable=None)]

    print(f"\n{torch.cpu.get_capabilities()['cpu_name']}, --device {args.device}, torch {torch.__version__}\n")
    rows = []
    for key in timers:
        rates = [timing[key] for timing in rounds]
        ratios = [median(timing[key[0], mode or "default"] / timing[key] for timing in rounds) for mode in MODES]
        rows.append(
            [*key, f"{median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f})", *map("{:.2f}".format, ratios)]
        )
    ratio_names = [f"{mode or 'default'} / this" for mode in MODES]
    print(markdown(["Script", "Contender", "Updates per second: median (range)", *ratio_names], rows))
    print(markdown(["Script", "Mode", "Seconds, first time", "Seconds, cached", "Peak MB, cached"], starts))
    gain, share = time_evaluation(scripts["td3_bc"], scratch / "policy/last.pt", args.rounds)
    print(f"Evaluation is {gain:.1f} times as fast as one episode at a time, and {share:.0%} of it is `env.step`.")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    if (
        args.rounds < 1
        or args.seconds <= 0
        or any(key.partition(":")[0] not in SCRIPTS or ":" not in key for key in args.peers)
    ):
        sys.exit("error: --rounds and --seconds must be positive, and a peer's name must start with td3_bc: or iql:")
    if sys.platform == "linux":  # peers inherit the one core
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["WANDB_MODE"] = "offline"
    with tempfile.TemporaryDirectory() as scratch:
        measure(args, Path(scratch))


if __name__ == "__main__":
    main()
