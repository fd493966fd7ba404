"""Check policies against a log, before a trial on the real plant. It gives no score, and recommends none.

plain-offline-rl assess held_out.hdf5 runs/first runs/second
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import tyro

from plain_offline_rl.assessing import picture
from plain_offline_rl.assessing.action_checks import Check, check_all, clone_distance, distance
from plain_offline_rl.assessing.candidates import Candidate, distinct_checkpoints, load_candidates, thin
from plain_offline_rl.assessing.log_sample import MIN_ROWS, Log, held_out_rows, read_log
from plain_offline_rl.errors import require
from plain_offline_rl.files import write_whole
from plain_offline_rl.logs.exploration import ENOUGH

VERDICT = "These figures show how a policy differs from the log. Only a trial can show that it is better, or safe."


@dataclass
class Args:
    dataset: tyro.conf.Positional[Path]  # the log, as an .hdf5, .h5 or .npz file
    runs: tyro.conf.Positional[list[Path]]  # run folders, or single checkpoints
    out: Path = Path("assessment.png")  # the picture of the policies' actions against the log's
    script: list[Path] = field(default_factory=list)  # the forks that wrote any of the checkpoints
    max_rows: int = 100_000  # of a longer log, a random sample is used
    max_candidates: int = 12  # of more checkpoints, some are left out, but never a run's last


def check_args(args: Args) -> None:
    require(args.runs, "name at least one run folder or checkpoint after the dataset")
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


def print_checks(log: Log, checks: dict[str, Check]) -> None:
    print(f"\nThe share of each action's variance that the observations do not explain ({ENOUGH:.0%} is needed):")
    rows = []
    for name, share, remembered in zip(log.action_names, log.shares, log.from_memory, strict=True):
        remark = "follows from earlier rows" if remembered else "too quiet to improve on" if share < ENOUGH else ""
        rows.append([name, "never changes" if np.isnan(share) else f"{share:.1%}", remark])
    print_table(rows)

    print("\nThe policies' actions, in standard deviations of the logged ones.", end=" ")
    print(f"A clone's distance from them is about {clone_distance(log):.2f}.")
    rows = [[name, f"{check.variation:.2f}", f"{check.distance:.2f}", check.fault] for name, check in checks.items()]
    print_table([["Candidate", "Variation", "Distance", ""], *rows])


def print_held_out(log: Log, candidates: list[Candidate], rows: np.ndarray) -> None:
    if len(rows) < MIN_ROWS:
        print("\nThe runs trained on this log, so it gives no held-out error. `convert --hold-out` keeps some back.")
        return
    print(f"\nThe same distance on the {len(rows):,} rows that no run trained on:")
    repeating = distance(log.last_actions, log, rows)
    table = [["Candidate", "Held-out error", ""], ["repeating the last action", f"{repeating:.2f}", ""]]
    for candidate in candidates:
        error = distance(candidate.actions, log, rows)
        table.append([candidate.name, f"{error:.2f}", "further off than repeating" if error > repeating else ""])
    print_table(table)


def assess(args: Args) -> None:
    check_args(args)
    found = distinct_checkpoints(args.runs)
    paths = thin(found, args.max_candidates)
    log = read_log(args.dataset.expanduser(), args.max_rows)
    candidates = load_candidates(paths, args.script, log)
    write_whole(args.out, picture.draw(candidates, log))
    drawn = min(len(log.action_names), picture.MAX_ACTIONS)
    print(f"Rows        {len(log.actions):,} of {log.rows:,} (--max-rows {args.max_rows})")
    print(f"Candidates  {len(paths)} of {sum(map(len, found))} (--max-candidates {args.max_candidates})")
    print(f"Picture     {args.out}, with {drawn} of {len(log.action_names)} actions")
    print_checks(log, check_all(candidates, log))
    print_held_out(log, candidates, held_out_rows(log, paths))
    print(f"\n{VERDICT}")


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    torch.set_num_threads(1)  # several threads wait for each other, which is very slow on a busy machine
    assess(args)
