"""Make the runs behind the results of one script that learns by acting, and print its table.

python benchmark/learning.py td3 --out runs/learning

The same command again skips finished runs and resumes the others.
"""

import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import tyro

from measuring.online_runs import CHECKS, Check
from plain_offline_rl.errors import require
from plain_offline_rl.files import read_csv
from plain_offline_rl.online_tasks import score_team
from plain_offline_rl.reporting.markup import markdown
from plain_offline_rl.scripts import our_script
from plain_offline_rl.sweeping import sweep


@dataclass
class Args:
    script: tyro.conf.Positional[str]  # iql_finetune, qc, rlpd, td3, her, maddpg or sarsa
    out: Path  # the folder for all runs
    workers: int | None = None  # runs at a time, if not the sweep's default


def make_runs(check: Check, args: Args) -> list[Path]:
    """The folder of each seed's finished run."""
    datasets = []
    if check.write_data:
        datasets.append(args.out / f"{check.env}.hdf5")
        if not datasets[0].exists():
            check.write_data(datasets[0])
    seeds = [int(seed) for seed in check.seeds.split()]
    runs = sweep.Args(args.out, None, [args.script], [check.env], datasets, seeds, args.workers)
    sweep.sweep(runs, check.flags.split())
    return [run.folder for run in sweep.plan(runs, check.flags.split())]


def describe(folders: list[Path]) -> list[str]:
    """Each seed's last evaluation, or the range of many, and two means over the seeds."""
    runs = [read_csv(folder / "evals.csv") for folder in folders]
    column = "success_rate" if runs[0][-1]["success_rate"] else "return_mean"
    digits = ".2f" if column == "success_rate" else ".1f"
    finals = [float(rows[-1][column]) for rows in runs]
    last = ", ".join(f"{final:{digits}}" for final in finals)
    if len(runs) > 3:
        last = f"{min(finals):{digits}} to {max(finals):{digits}} over {len(runs)} seeds"
    late = mean(float(row[column]) for rows in runs for row in rows[len(rows) // 2 :])
    exploring = [float(rows[-1]["training_return"]) for rows in runs if rows[-1]["training_return"]]
    return [last, f"{late:{digits}}", f"{mean(exploring):.1f}" if exploring else ""]


def describe_team(folder: Path) -> list[str]:
    """The checkpoint's return, and its leads over the two baselines."""
    ours, *baselines = score_team.compare(score_team.play_all(our_script("maddpg"), folder / "last.pt", 500))
    return [folder.name.removeprefix("seed-"), ours[1], *(row[2] for row in baselines)]


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    require(args.script in CHECKS, f"name one of {', '.join(CHECKS)}")
    try:
        runs = {check: make_runs(check, args) for check in CHECKS[args.script]}
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
    if args.script == "maddpg":
        header = ["Seed", "Return", "Lead over random", "Lead over doing nothing"]
        rows = [[check.env, check.label, *describe_team(folder)] for check in runs for folder in runs[check]]
    else:
        header = ["Last evaluation, by seed", "Later half of the evaluations", "Return while exploring"]
        rows = [[check.env, check.label, *describe(folders)] for check, folders in runs.items()]
    print(markdown(["Task", "Run", *header], rows))


if __name__ == "__main__":
    main()
