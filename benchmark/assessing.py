"""Measure how well tools/assess.py orders ten small policies, whose true returns a simulator gives.

python benchmark/assessing.py Pendulum-v1 log.hdf5 --out runs/assessing --episodes 100

Rank is Spearman's correlation with the true returns. Regret is what the first choice loses, as a share of the gap
between the best and the worst candidate. The same command again skips finished runs.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from plain_offline_rl.assessing import assess, fqe, verdicts
from plain_offline_rl.assessing.action_checks import check_all
from plain_offline_rl.assessing.candidates import load_candidates, the_logger
from plain_offline_rl.assessing.log_sample import read_log
from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.reporting.markup import markdown
from plain_offline_rl.scripts import our_script

SMALL = "--hidden-sizes 64 64 --batch-size 128 --device cpu"
RUNS = {  # the script, its flags, and the lengths of its two runs
    "clone": ("td3_bc", "--alpha 0", (200, 4000)),
    "td3_bc": ("td3_bc", "", (1000, 4000)),
    "alpha25": ("td3_bc", "--alpha 25", (1000, 4000)),
    "alpha1000": ("td3_bc", "--alpha 1000", (1000, 4000)),
    "iql": ("iql", "", (500, 3000)),
}


@dataclass
class Args:
    env: tyro.conf.Positional[str]  # the task that the log was recorded in
    dataset: tyro.conf.Positional[Path]  # the log
    out: Path  # the folder for the candidates' runs
    episodes: int = 10  # from which a candidate's true return is taken


def train(args: Args) -> list[Path]:
    paths = []
    for name, (script, flags, lengths) in RUNS.items():
        for updates in lengths:
            folder = args.out / f"{name}-{updates}"
            task = [f"--env={args.env}", f"--dataset={args.dataset}", f"--eval-episodes={args.episodes}"]
            run = [f"--run-dir={folder}", f"--max-timesteps={updates}", "--resume"]
            our_script(script).main([*task, *run, *SMALL.split(), *flags.split()])
            paths.append(folder / "last.pt")
    return paths


def judge(order: list[str], truth: dict[str, float]) -> list[str]:
    """The rank and the regret of an order that starts with its first choice."""
    returns = np.array([truth[name] for name in order])
    rank = np.corrcoef(-np.arange(len(order)), returns.argsort().argsort())[0, 1]
    regret = (returns.max() - returns[0]) / np.ptp(returns)
    return [f"{rank:.2f}", f"{regret:.2f}"]


def compare(dataset: Path, truth: dict[str, float]) -> None:
    """With the command's defaults. Every candidate is fitted, even where the command would stop at its checks."""
    log = read_log(dataset, assess.Args.discount, assess.Args.max_rows)
    candidates = load_candidates([*map(Path, truth)], [], log)
    checks = check_all(candidates, log)
    logger = the_logger(log)
    estimates = fqe.estimate([logger, *candidates], log, fqe.default_updates(log.discount))
    baseline = estimates.pop(logger.name)
    assess.print_checks(log, checks)
    assess.print_estimates(log, checks, estimates, baseline)
    print(verdicts.why_no_fit(log, checks) or verdicts.conclusion(checks, estimates, baseline), end="\n\n")

    orders = {
        "The fit, with far candidates last": verdicts.ranked(checks, estimates),
        "The fit alone": sorted(truth, key=lambda name: -estimates[name].value),
        "The distance alone": sorted(truth, key=lambda name: checks[name].distance),
    }
    returns = np.array([*truth.values()])
    rows = [[label, *judge(order, truth)] for label, order in orders.items()]
    rows.append(["Chance", "0", f"{(returns.max() - returns.mean()) / np.ptp(returns):.2f}"])
    print(markdown(["Candidate", "True return"], [[name, f"{value:.0f}"] for name, value in truth.items()]))
    print(markdown(["Order", "Rank", "Regret"], rows))


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    truth = {str(path): read_checkpoint(path)["evals"][-1]["return_mean"] for path in train(args)}
    compare(args.dataset, truth)


if __name__ == "__main__":
    main()
