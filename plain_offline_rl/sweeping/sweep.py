"""Run scripts x datasets x settings x seeds. The same command again skips finished runs and resumes the others.

plain-offline-rl sweep --suite demo --scripts iql.py --grid beta=1,10 --out runs/demo

Flags after a lone -- go to every run: ... --out runs/fast -- --compile
In them, {seed} and {env} stand for each run's own.
"""

import shlex
import shutil
import sys
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import product, zip_longest
from pathlib import Path
from typing import Annotated

import tyro

from plain_offline_rl.checkpoints import read_checkpoint
from plain_offline_rl.contract import Script
from plain_offline_rl.errors import blame, reason, require
from plain_offline_rl.files import sha256
from plain_offline_rl.results import has_results
from plain_offline_rl.scripts import find_script
from plain_offline_rl.sweeping.folders import OnEdit
from plain_offline_rl.sweeping.launch import Job, run_locally
from plain_offline_rl.sweeping.plan import Planner, Run, grid_points
from plain_offline_rl.sweeping.slots import find_slots
from plain_offline_rl.sweeping.slurm import submit
from plain_offline_rl.sweeping.suites import BOTH, SUITES, Suite
from plain_offline_rl.training.devices import describe_device


@dataclass
class Args:
    out: Path  # the folder for all runs
    suite: Annotated[str | None, tyro.conf.arg(metavar="|".join(SUITES))] = None  # defaults for the next four flags
    scripts: list[str] = field(default_factory=list)  # paths, or names such as rebrac; td3_bc and iql if no suite
    envs: list[str] = field(default_factory=list)  # task ids
    datasets: list[Path] = field(default_factory=list)  # a file for each id, or any number for a single id
    seeds: list[int] = field(default_factory=list)  # 0 to 4 if there is no suite
    workers: int | None = None  # runs at a time on this machine; one for each core, or as many as its GPUs hold
    dry_run: bool = False  # print the commands, and run nothing
    slurm: bool = False  # submit a job array instead
    sbatch: dict[str, str] = field(default_factory=dict)  # options of each job, as in: partition gpu time 4:00:00
    grid: tyro.conf.UseAppendAction[list[str]] = field(default_factory=list)  # values of a flag, as in beta=1,10
    on_edit: OnEdit = "stop"  # if a script's code has changed since its runs: keep them, or start a new variant


def plan(args: Args, flags: list[str]) -> list[Run]:
    require(args.suite in SUITES or args.suite is None, f"--suite must be one of {', '.join(SUITES)}")
    suite = SUITES.get(args.suite or "", Suite(BOTH, []))
    envs = args.envs or suite.envs
    files = args.datasets or ([] if args.envs else suite.datasets)
    require(envs, "give --suite or --envs")
    require(len(files) in (0, len(envs)) or len(envs) == 1, "give a file for each id, or a single id for all files")
    for file in files:
        require(file.is_file(), f"{file} is not a file")
    tasks = list(zip_longest(envs * len(files) if files and len(envs) == 1 else envs, files))
    out = args.out.expanduser().resolve()
    points = grid_points(args.grid)
    variants = []
    for name in args.scripts or suite.scripts:
        planner = Planner(find_script(name), [*suite.flags, *flags], out, args.on_edit)
        columns = [column | point for column in suite.columns.get(name, [{}]) for point in points]
        variants += [(name, planner, point) for point in planner.own_points(columns)]
    known = sorted({flag for _, planner, _ in variants for flag in vars(planner.script.Args())})
    for flag in points[0]:
        require(flag in known, f"--grid {flag}: the scripts have no such flag, only {', '.join(known)}")

    runs = []
    for seed, (env, file), (name, planner, point) in product(args.seeds or suite.seeds, tasks, variants):
        if args.envs or args.scripts or suite.run_by.get(env, name) == name:
            runs.append(planner.make_run(env, file, seed, point))
    folder, uses = Counter(run.folder for run in runs).most_common(1)[0]
    require(uses == 1, f"two runs would share {folder}: seeds, ids, values and the names of files must all differ")
    return runs


dataset_hash = cache(sha256)


def finished(run: Run) -> bool:
    """If its `evals.csv` has lost something, it is not: starting it again puts that back."""
    try:
        checkpoint = read_checkpoint(run.folder / "last.pt")
    except ValueError:  # missing or broken, which the run itself will mend or name
        return False
    dataset = getattr(run.settings, "dataset", None)
    if dataset and dataset_hash(dataset) != checkpoint["dataset_sha256"]:
        return False
    evals = checkpoint["evals"]
    return has_results(run.folder, evals) and evals[-1]["step"] == run.settings.max_timesteps


@cache
def fetch(script: Script, env: str, needs_dataset: bool) -> str:
    """Download the task's dataset before several runs do. Gives what went wrong, if anything."""
    if env == "none":
        return ""
    try:
        with script.make_env(env) as task:
            if needs_dataset:
                script.find_dataset(script.Args(env=env), task)
    except (Exception, SystemExit) as error:
        return " ".join(reason(error).split())
    return ""


def obstacle(run: Run) -> str:
    """Why the run cannot start, if that is known already."""
    has_results = (run.folder / "evals.csv").exists() or (run.folder / "best.pt").exists()
    if has_results and not (run.folder / "last.pt").exists():
        return "the folder holds results but no last.pt: move it away to run it again"
    if not hasattr(run.settings, "dataset"):  # it learns by acting alone
        return ""
    traits = run.script.traits(run.settings) if hasattr(run.script, "traits") else {}
    downloads = traits.get("needs_dataset", True) and not run.settings.dataset
    return fetch(run.script, run.settings.env, downloads)


def sweep(args: Args, flags: list[str]) -> None:
    require(args.workers is None or args.workers > 0, "--workers must be at least 1")
    require(args.slurm or not args.sbatch, "--sbatch needs --slurm")
    runs = plan(args, flags)
    if args.dry_run:
        print(*(shlex.join(run.command) for run in runs), sep="\n")
        return print(f"These are {len(runs):,} runs", file=sys.stderr)
    require(not args.slurm or shutil.which("sbatch"), "--slurm needs Slurm's sbatch on the PATH")
    devices = {getattr(run.settings, "device", "cpu") for run in runs}
    slots = [] if args.slurm else find_slots(devices, args.workers)
    for run in runs:
        run.write_note()
    todo = [run for run in runs if not finished(run)]
    print(f"{len(runs)} runs in {args.out}, of which {len(runs) - len(todo)} are finished", flush=True)
    if slots and todo:
        print(f"{len(slots)} at a time, on {' and '.join(map(describe_device, sorted(devices)))}", flush=True)
    ready: list[Job] = []
    failed: list[Job] = []
    for run in todo:
        fault = obstacle(run)
        run.folder.mkdir(parents=True, exist_ok=True)
        with run.log.open("a") as log:  # even an empty log tells the report of a run that is missing
            log.write(fault and f"error: {fault}\n")
        (failed if fault else ready).append(run)
    if args.slurm and ready:
        submit(ready, args.out.expanduser().resolve() / "slurm", args.sbatch)
    else:
        failed += run_locally(ready, slots)
    for job in failed:
        last_line = job.log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{job.log}: {last_line}", file=sys.stderr)
    require(not failed, f"{len(failed)} of {len(runs)} runs failed")
    print("For the table:", shlex.join(["plain-offline-rl", "report", str(args.out.absolute())]))


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    split = [*argv, "--"].index("--")
    args = tyro.cli(Args, args=argv[:split], description=__doc__, config=[tyro.conf.FlagCreatePairsOff])
    try:
        with blame(faults=(OSError, ValueError)):
            sweep(args, argv[split + 1 :])
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)
