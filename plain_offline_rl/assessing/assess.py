"""Compare runs and their checkpoints from a log alone, and name up to three to test for real. It gives no score.

plain-offline-rl assess log.hdf5 runs/first runs/second
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import tyro

from plain_offline_rl.assessing import fqe, picture, verdicts
from plain_offline_rl.assessing.action_checks import Check, check_all, clone_distance
from plain_offline_rl.assessing.candidates import distinct_checkpoints, load_candidates, the_logger, thin
from plain_offline_rl.assessing.log_sample import MIN_ROWS, Log, read_log
from plain_offline_rl.errors import require
from plain_offline_rl.files import write_whole
from plain_offline_rl.logs.exploration import ENOUGH


@dataclass
class Args:
    dataset: tyro.conf.Positional[Path]  # the log, as an .hdf5, .h5 or .npz file
    runs: tyro.conf.Positional[list[Path]]  # run folders, or single checkpoints
    out: Path = Path("assessment.png")  # the picture of the policies' actions against the log's
    script: list[Path] = field(default_factory=list)  # the forks that wrote any of the checkpoints
    discount: float = 0.99  # an estimate looks about 1 / (1 - discount) steps ahead
    updates: int | None = None  # of the fit; 10,000 at the default discount, and more at a higher one
    max_rows: int = 100_000  # of a longer log, a random sample is used
    max_candidates: int = 12  # of more checkpoints, some are left out, but never a run's last


def check_args(args: Args) -> None:
    require(args.runs, "name at least one run folder or checkpoint after the dataset")
    require(0 <= args.discount < 1, "--discount must be at least 0 and below 1")
    require(args.updates is None or args.updates > 0, "--updates must be at least 1")
    require(args.max_rows >= MIN_ROWS, f"--max-rows must be at least {MIN_ROWS}")
    require(args.out.suffix.lower() == ".png", "--out must end in .png")
    in_a_run = any(args.out.resolve().is_relative_to(run.resolve()) for run in args.runs)
    require(not (in_a_run and args.out.exists()), f"{args.out} is a file of a run: pass another --out")


def print_table(rows: list[list[str]]) -> None:
    """Figures stand between a first and a last column of text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures, remark in rows:
        cells = [cell.rjust(width) for cell, width in zip(figures, widths[1:-1], strict=True)]
        print("  ".join(["", name.ljust(widths[0]), *cells, remark]).rstrip())


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def print_checks(log: Log, checks: dict[str, Check]) -> None:
    print(f"\nThe share of each action's variance that the observations do not explain ({ENOUGH:.0%} is needed):")
    shares = ["never changes" if np.isnan(share) else f"{share:.1%}" for share in log.shares]
    print_table([[name, share, ""] for name, share in zip(log.action_names, shares, strict=True)])

    print("\nThe policies' actions, in standard deviations of the logged ones.", end=" ")
    print(f"A clone's distance from them is about {clone_distance(log):.2f}.")
    rows = [[name, f"{check.variation:.2f}", f"{check.distance:.2f}", check.fault] for name, check in checks.items()]
    print_table([["Candidate", "Variation", "Distance", ""], *rows])


def print_estimates(
    log: Log, checks: dict[str, Check], estimates: dict[str, fqe.Estimate], logger: fqe.Estimate
) -> None:
    def row(name: str, estimate: fqe.Estimate, remark: str) -> list[str]:
        return [name, number(estimate.value), f"{number(estimate.low)} to {number(estimate.high)}", remark]

    rows = [["Candidate", "Estimate", "Range", ""]]
    rows.append(row("the logger", logger, f"the log's own return is {number(log.own_value)}"))
    for name in verdicts.ranked(checks, estimates):
        rows.append(row(name, estimates[name], verdicts.verdict(checks[name], estimates[name], logger)))
    print_table(rows)


def assess(args: Args) -> None:
    check_args(args)
    found = distinct_checkpoints(args.runs)
    paths = thin(found, args.max_candidates)
    log = read_log(args.dataset.expanduser(), args.discount, args.max_rows)
    candidates = load_candidates(paths, args.script, log)
    write_whole(args.out, picture.draw(candidates, log))
    drawn = min(len(log.action_names), picture.MAX_ACTIONS)
    print(f"Rows        {len(log.steps['rewards']):,} of {log.rows:,} (--max-rows {args.max_rows})")
    print(f"Candidates  {len(paths)} of {sum(map(len, found))} (--max-candidates {args.max_candidates})")
    print(f"Picture     {args.out}, with {drawn} of {len(log.action_names)} actions")

    checks = check_all(candidates, log)
    print_checks(log, checks)
    if conclusion := verdicts.why_no_fit(log, checks):
        print(f"\n{conclusion}")
        return

    updates = args.updates or fqe.default_updates(args.discount)
    starts = f"{len(log.starts['actions']):,} {'first observations of episodes' if log.episodic else 'logged states'}"
    print(f"\nThe return from {starts}, discounted by {args.discount}, by {fqe.SEEDS} fits", end=" ")
    print(f"of {updates:,} updates:", flush=True)
    logger = the_logger(log)
    remaining = [candidate for candidate in candidates if not checks[candidate.name].rejected]
    estimates = fqe.estimate([logger, *remaining], log, updates)
    baseline = estimates.pop(logger.name)
    print_estimates(log, checks, estimates, baseline)
    print(f"\n{verdicts.conclusion(checks, estimates, baseline)}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    torch.set_num_threads(1)  # several threads wait for each other, which is very slow on a busy machine
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay to sizes that some CPUs are slow at
    assess(args)
