"""Measure the scripts on one core of this machine, which should be idle, and print the figures as tables.

python benchmark/speed.py --peers td3_bc:authors "python my_timing_of_their_code.py"
"""

import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import torch
import tyro
from tqdm import trange

from measuring.updates import peer_rate, products, rate, updater
from measuring.whole_runs import short_run, sweep_rate, time_evaluation, time_saving, write_million_rows
from plain_offline_rl.errors import require
from plain_offline_rl.reporting.markup import markdown
from plain_offline_rl.scripts import SCRIPTS, our_script
from plain_offline_rl.sweeping.slots import CORES
from plain_offline_rl.training.speed import has_bf16

MODES = {"default": "", "--compile": "--compile", "--compile --precision bf16": "--compile --precision bf16"}
LIMIT = "the 256 x 256 products alone"
PRODUCTS = {"td3_bc": 11.5, "iql": 16}  # per update: 1 for a forward pass, and 1 for each gradient that is needed
OTHERS = [name for name in SCRIPTS if name not in (*PRODUCTS, "maddpg", "sarsa")]  # those two have no --compile

Contender = tuple[str, str]  # a script, and one of its modes or peers
Rounds = list[dict[Contender, float]]


@dataclass
class Args:
    peers: dict[str, str] = field(default_factory=dict)  # SCRIPT:NAME, then a command whose last word is its rate
    rounds: int = 9  # timings of each contender, taken by turns
    seconds: float = 2.0  # length of one timing
    device: str = "cpu"  # of our scripts
    others: list[str] = field(default_factory=OTHERS.copy)  # the scripts in algorithms/ whose updates are timed too
    only_others: bool = False  # time their updates, and nothing of TD3+BC and IQL


def usable_modes(script: str, args: Args) -> dict[str, str]:
    """Without instructions for it, bf16 is far too slow to time."""
    takes_bf16 = has_bf16(args.device) and hasattr(our_script(script).Args, "precision")
    return {name: flags for name, flags in MODES.items() if takes_bf16 or "bf16" not in name}


def time_updates(args: Args) -> Rounds:
    timers: dict[Contender, Callable[[], float]] = {}
    for name in args.others if args.only_others else [*PRODUCTS, *args.others]:
        for mode, flags in usable_modes(name, args).items():
            timers[name, mode] = partial(rate, updater(our_script(name), flags, args.device), args)
        if name in PRODUCTS:
            timers[name, LIMIT] = partial(products, PRODUCTS[name], args)
        for key, command in args.peers.items():
            if key.startswith(f"{name}:"):
                timers[name, key.removeprefix(f"{name}:")] = partial(peer_rate, command)
    return [{key: timer() for key, timer in timers.items()} for _ in trange(args.rounds, disable=None)]


def update_table(rounds: Rounds) -> str:
    """A ratio is the median of the rounds' ratios."""
    rows = []
    for key in rounds[0]:
        rates = [timing[key] for timing in rounds]
        ratios = [
            [timing[key[0], mode] / timing[key] for timing in rounds if (key[0], mode) in timing] for mode in MODES
        ]
        digits = int(median(rates) < 20)
        row = [*key, f"{median(rates):.{digits}f} ({min(rates):.{digits}f} to {max(rates):.{digits}f})"]
        row += [f"{median(each):.2f}" if each else "" for each in ratios]
        rows.append([*row, ", ".join(f"{min(each):.2f} to {max(each):.2f}" for each in ratios if each)])
    header = ["Script", "Contender", "Updates per second: median (range)", *(f"{mode} / this" for mode in MODES)]
    return markdown([*header, "Ranges of those ratios"], rows)


def start_table(starts: dict[Contender, list[float]]) -> str:
    rows = [[*key, *(f"{number:.0f}" for number in numbers)] for key, numbers in starts.items()]
    return markdown(["Script", "Mode", "Seconds, first time", "Seconds, cached", "Peak MB, cached"], rows)


def protocol_table(rounds: Rounds, starts: dict[Contender, list[float]], per_step: float, saving: float) -> str:
    """A million updates from a cold cache, with 200 evaluations in which all ten episodes last their 1,000 steps."""
    rows = []
    for key, (first_time, *_) in starts.items():
        parts = [1e6 / median(timing[key] for timing in rounds), first_time, 200 * 10_000 * per_step, 200 * saving]
        rows.append([*key, f"{sum(parts) / 60:.0f}", *(f"{part / sum(parts):.1%}" for part in parts)])
    return markdown(["Script", "Mode", "Minutes", "Updates", "Start-up", "Evaluation", "Checkpoints"], rows)


def pin(cores: set[int]) -> None:
    """Peers and runs inherit it."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)


def measure(args: Args, scratch: Path) -> None:
    cores = os.sched_getaffinity(0) if sys.platform == "linux" else {0}
    pin({min(cores)})
    if args.only_others:
        our_script("td3_bc").set_up_torch(args.device)
        return print(update_table(time_updates(args)))
    dataset = write_million_rows(scratch / "hopper.hdf5")
    device = f"--device={args.device}"
    caches = {(name, mode): tempfile.mkdtemp(dir=scratch) for name in PRODUCTS for mode in usable_modes(name, args)}
    starts = {}
    for (name, mode), cache in caches.items():
        flags = [f"--dataset={dataset}", device, *MODES[mode].split()]
        cold, warm = (short_run(SCRIPTS[name], flags, scratch, cache) for _ in range(2))
        starts[name, mode] = [cold[0], *warm]

    td3_bc = our_script("td3_bc")
    policy = scratch / "policy"
    td3_bc.main([f"--dataset={dataset}", "--max-timesteps=2000", f"--run-dir={policy}"])  # which also sets torch up
    per_step, gain, share = time_evaluation(td3_bc, policy / "last.pt", args.rounds)
    saving = time_saving(td3_bc, policy, args.rounds)
    rounds = time_updates(args)
    print(f"\n{torch.cpu.get_capabilities()['cpu_name']}, --device {args.device}, torch {torch.__version__}\n")
    print(update_table(rounds), start_table(starts), protocol_table(rounds, starts, per_step, saving), sep="\n")
    print(f"Evaluation is {gain:.1f} times as fast as one episode at a time, and {share:.0%} of it is `env.step`.")

    pin(cores)
    for runs in sorted({1, CORES}):
        total = sweep_rate(
            SCRIPTS["td3_bc"], dataset, runs, ["--compile", device], scratch, caches["td3_bc", "--compile"]
        )
        print(f"A sweep of td3_bc.py --compile, {runs} at a time, makes {total:.0f} updates per second.")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    require(args.rounds > 0 and args.seconds > 0, "--rounds and --seconds must be positive")
    require({*args.others} <= {*OTHERS}, f"--others must be among {' '.join(OTHERS)}")
    prefixes = tuple(f"{name}:" for name in [*PRODUCTS, *args.others])
    require(all(key.startswith(prefixes) for key in args.peers), "a peer's name must start with a script's, as in iql:")
    os.environ["WANDB_MODE"] = "offline"
    with tempfile.TemporaryDirectory() as scratch:
        measure(args, Path(scratch))


if __name__ == "__main__":
    main()
