"""From a sweep's flags to the command and the folder of each run."""

import json
import re
import sys
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from plain_offline_rl.contract import Script
from plain_offline_rl.errors import InputError, reason, require
from plain_offline_rl.files import write_whole
from plain_offline_rl.scripts import import_script
from plain_offline_rl.sources import PLANNED, read_source
from plain_offline_rl.sweeping.folders import Folders, OnEdit, slug
from plain_offline_rl.sweeping.launch import Job
from plain_offline_rl.sweeping.variants import DECIDE_NOTHING, as_stored, read_sweep_note
from plain_offline_rl.training.own_tasks import is_own_task

Point = dict[str, str]  # one value of each flag in a grid, as typed
THE_SWEEPS_OWN = {"env", "seed", "dataset", "run_dir", "resume", "evaluate"}


def grid_points(options: list[str]) -> list[Point]:
    """Every combination. A comma inside brackets, as in hidden_sizes=[64,64],(8,8), separates no values."""
    grid = {}
    for option in options:
        flag, _, text = option.partition("=")
        name = flag.lstrip("-").replace("-", "_")
        values = [value.strip() for value in re.split(r",(?![^[(]*[])])", text)]
        require(all(values), f"--grid {option}: write it as in --grid beta=1,10")
        require(name not in grid, f"--grid names {name} twice")
        grid[name] = values
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def patterns_in(flags: list[str]) -> Point:
    """The flags whose values have {seed} or {env} in them, as typed."""
    typed: dict[str, list[str]] = {}
    values: list[str] = []
    for text in flags:
        if text.startswith("--"):
            flag, _, text = text.partition("=")
            values = typed[flag[2:].replace("-", "_")] = []
        values += [text] if text else []
    joined = {name: " ".join(values) for name, values in typed.items()}
    return {name: value for name, value in joined.items() if "{seed}" in value or "{env}" in value}


@dataclass
class Run(Job):
    script: Script
    settings: Any  # the script's Args
    edition: int
    grid: list[str]
    patterns: Point

    def write_note(self) -> None:
        old = read_sweep_note(self.folder)
        new = {"edition": self.edition, "grid": sorted({*old["grid"], *self.grid}), "patterns": self.patterns}
        if new != old:
            write_whole(self.folder / "sweep.json", json.dumps(new).encode())


class Planner:
    """Makes the runs of one script."""

    def __init__(self, path: Path, flags: list[str], out: Path, on_edit: OnEdit) -> None:
        self.path = path
        self.flags = flags
        self.script = import_script(path)
        self.version = read_source(path).version
        self.folders = Folders(out, path, on_edit)

    def parse(self, flags: list[str]) -> Any:
        try:
            return self.script.parse_args(flags)
        except SystemExit as stop:
            require(isinstance(stop.code, str), f"{self.path} refuses {' '.join(flags)}")  # tyro has said why
            raise InputError(f"{self.path}: {reason(stop)}") from stop

    def own_points(self, points: list[Point]) -> list[Point]:
        """Without the flags that this script lacks, and so perhaps fewer."""
        own = [{name: point[name] for name in point if hasattr(self.script.Args, name)} for point in points]
        return list({tuple(point.items()): point for point in own}.values())

    def make_run(self, env: str, dataset: Path | None, seed: int, point: Point) -> Run:
        """Its folder is for all that decides its result, so other settings never resume or skip it."""
        task = [f"--env={env}", f"--seed={seed}", *([f"--dataset={dataset.absolute()}"] if dataset else [])]
        paper = asdict(self.parse(task))
        typed = [*self.flags, *(f"--{name}={value}" for name, value in point.items())]
        flags = [*task, *(text.replace("{seed}", str(seed)).replace("{env}", env) for text in typed)]
        args = self.parse(flags)
        settings = asdict(args)
        changed = {key for key in settings if settings[key] != paper[key]} | point.keys()
        taken = ", ".join(sorted(changed & THE_SWEEPS_OWN - {"resume"} | point.keys() & THE_SWEEPS_OWN))
        require(not taken, f"the sweep sets {taken} itself: use its --envs, --seeds, --datasets and --out")

        incidental = DECIDE_NOTHING - point.keys()

        def deciding(args: Any) -> dict[str, Any]:
            return {key: value for key, value in asdict(args).items() if key not in incidental}

        patterns = {key: value for key, value in patterns_in(typed).items() if key not in incidental}
        named = {key: settings[key] for key in changed - incidental} | patterns
        place = Path(slug(env, dataset.name if dataset else ""), f"seed-{seed}")
        folder = None
        if is_own_task(env):  # a stored run keeps the defaults that it began with
            for stored in self.folders.on_dataset(place):
                began = self.parse([*flags, f"--run-dir={stored.folder}", "--resume"])
                if not folder and stored.has(as_stored(deciding(began)), as_stored(paper)):
                    kept = [f"--{key}={value}" for key, value in deciding(began).items() if value != settings[key]]
                    flags, args, folder = [*flags, *kept], began, stored.folder.with_name(place.name)
        folder = folder or self.folders.find(place, as_stored(deciding(args)), as_stored(paper), named)

        command = [sys.executable, str(self.path.resolve()), *flags, f"--run-dir={folder}", "--resume"]
        variables = {"WANDB_RUN_GROUP": "/".join(folder.parts[-4:-1])[-128:], "PYTHONUNBUFFERED": "1"}
        variables[PLANNED] = self.version
        return Run(command, folder, variables, self.script, args, self.folders.edition, [*point], patterns)
