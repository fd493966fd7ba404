"""Run scripts x datasets x seeds. The same command again skips finished runs and resumes the others.

python benchmark/sweep.py --suite demo --out runs/demo

Flags after a lone -- go to every run: ... --out runs/fast -- --compile
"""

import hashlib
import re
import shlex
import shutil
import sys
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cache
from itertools import product, zip_longest
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import tyro

from running.launch import CORES, Job, run_locally, submit
from running.scripts import SCRIPTS, import_script
from running.suites import SUITES, Suite


@dataclass
class Args:
    out: Path  # the folder for all runs
    suite: Annotated[str | None, tyro.conf.arg(metavar="|".join(SUITES))] = None  # defaults for the next four flags
    scripts: list[Path] = field(default_factory=list)  # ours or forks; both of ours if there is no suite
    envs: list[str] = field(default_factory=list)  # task ids
    datasets: list[Path] = field(default_factory=list)  # a file for each id, or any number for a single id
    seeds: list[int] = field(default_factory=list)  # 0 to 4 if there is no suite
    workers: int = CORES  # runs at a time on this machine
    dry_run: bool = False  # print the commands, and run nothing
    slurm: bool = False  # submit a job array instead
    sbatch: dict[str, str] = field(default_factory=dict)  # options of each job, as in: partition gpu gpus 1 time 240


@dataclass
class Run(Job):
    script: ModuleType
    settings: Any  # the script's Args


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"error: {' '.join(complaint.split())}")


def slug(*parts: str) -> str:
    return "-".join(re.sub(r"[^\w-]+", "_", part) for part in parts if part)


def make_run(
    path: Path, script: ModuleType, env: str, dataset: Path | None, seed: int, flags: list[str], out: Path
) -> Run:
    """Its folder is named for all that decides its result, so other settings never resume or skip it."""
    ours = [f"--env={env}", f"--seed={seed}", *([f"--dataset={dataset.resolve()}"] if dataset else [])]
    try:
        settings, paper = script.parse_args([*ours, *flags]), asdict(script.parse_args(ours))
    except script.InputError as error:
        sys.exit(f"error: {path}: {error}")
    changes = {key: value for key, value in asdict(settings).items() if value != paper[key]}
    taken = sorted(changes.keys() & {"env", "seed", "dataset", "run_dir", "evaluate"})
    require(not taken, f"{', '.join(taken)} cannot follow --: use the sweep's --envs, --seeds, --datasets and --out")
    deciding = sorted(item for item in changes.items() if item[0] not in script.MAY_CHANGE_ON_RESUME - {"precision"})
    digest = hashlib.sha256(repr(deciding).encode()).hexdigest()[:6] if deciding else ""
    names = slug(path.stem, digest), slug(env, dataset.name if dataset else "")
    folder = out.joinpath(*names, f"seed-{seed}")
    command = [sys.executable, str(path.resolve()), *ours, *flags, f"--run-dir={folder}", "--resume"]
    variables = {"WANDB_RUN_GROUP": "/".join([out.name, *names])[-128:], "PYTHONUNBUFFERED": "1"}
    return Run(command, folder, variables, script, settings)


def plan(args: Args, flags: list[str]) -> list[Run]:
    require(args.suite in SUITES or args.suite is None, f"--suite must be one of {', '.join(SUITES)}")
    suite = SUITES.get(args.suite or "", Suite([*SCRIPTS.values()], []))
    envs, files = args.envs or suite.envs, args.datasets or ([] if args.envs else suite.datasets)
    require(envs, "give --suite or --envs")
    require(len(files) in (0, len(envs)) or len(envs) == 1, "give a file for each id, or a single id for all files")
    for file in files:
        require(file.is_file(), f"{file} is not a file")
    tasks = zip_longest(envs * len(files) if files and len(envs) == 1 else envs, files)
    scripts = {path: import_script(path) for path in args.scripts or suite.scripts}
    runs = [
        make_run(path, scripts[path], env, file, seed, [*suite.flags, *flags], args.out.expanduser().resolve())
        for seed, (env, file), path in product(args.seeds or suite.seeds, tasks, scripts)
    ]
    folder, uses = Counter(run.folder for run in runs).most_common(1)[0]
    require(uses == 1, f"two runs would share {folder}: seeds, ids and the names of scripts and files must all differ")
    return runs


@cache
def sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def finished(run: Run) -> bool:
    try:
        checkpoint = run.script.load_checkpoint(run.folder / "last.pt")
    except run.script.InputError:  # none, or a broken one, which the run itself will name
        return False
    same_data = not run.settings.dataset or sha256(run.settings.dataset) == checkpoint["dataset_sha256"]
    return same_data and checkpoint["evals"][-1]["step"] == run.settings.max_timesteps


@cache
def fetch(script: ModuleType, env: str, needs_dataset: bool) -> str:
    """Download the task's dataset before several runs do. Gives what went wrong, if anything."""
    try:
        with script.blame(env), script.make_env(env) as task:
            if needs_dataset and "dataset_url" in task.metadata:
                script.download(task.metadata["dataset_url"])
    except script.InputError as error:
        return f"error: {' '.join(str(error).split())}\n"
    return ""


def sweep(args: Args, flags: list[str]) -> None:
    require(args.workers > 0, "--workers must be at least 1")
    require(args.slurm or not args.sbatch, "--sbatch needs --slurm")
    require(args.sbatch.get("time", "1").isdecimal(), "--sbatch time is a number of minutes")
    runs = plan(args, flags)
    if args.dry_run:
        return print(*(shlex.join(run.command) for run in runs), sep="\n")
    require(not args.slurm or shutil.which("sbatch"), "--slurm needs Slurm's sbatch on the PATH")
    todo, ready, failed = [run for run in runs if not finished(run)], list[Job](), list[Job]()
    print(f"{len(runs)} runs in {args.out}, of which {len(runs) - len(todo)} are finished", flush=True)
    for run in todo:
        run.folder.mkdir(parents=True, exist_ok=True)
        with run.log.open("a") as log:  # even an empty log tells the report of a run that is missing
            log.write(fault := fetch(run.script, run.settings.env, not run.settings.dataset))
        (failed if fault else ready).append(run)
    if args.slurm and ready:
        submit(ready, args.out.expanduser().resolve() / "slurm", args.sbatch)
    else:
        failed += run_locally(ready, args.workers)
    for job in failed:
        last_line = job.log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{job.log}: {last_line}", file=sys.stderr)
    require(not failed, f"{len(failed)} of {len(runs)} runs failed")
    print(
        "For the table:", shlex.join(["python", str(Path(__file__).with_name("report.py")), str(args.out.absolute())])
    )


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    split = [*argv, "--"].index("--")
    args = tyro.cli(Args, args=argv[:split], description=__doc__, config=[tyro.conf.FlagCreatePairsOff])
    try:
        sweep(args, argv[split + 1 :])
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from here.")
    except OSError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
