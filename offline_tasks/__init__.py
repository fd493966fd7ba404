"""D4RL's tasks on today's simulators, OGBench's and Minari's. Importing this registers `d4rl/<id>` with Gymnasium."""

import csv
import difflib
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym

from offline_tasks.facts import TaskFacts

__all__ = ["TASKS", "d4rl_cache", "make"]

with Path(__file__).with_name("tasks.csv").open(newline="") as _file:
    TASKS = {row["id"]: row for row in csv.DictReader(_file)}
FAMILIES = {  # an id's first word, and the module that builds it
    **dict.fromkeys(["hopper", "halfcheetah", "walker2d", "ant"], "locomotion"),
    **dict.fromkeys(["pen", "door", "hammer", "relocate"], "adroit"),
    **{name: name for name in ("antmaze", "maze2d", "kitchen", "bullet")},
}
TIME_LIMITS = {  # by the start of an id; 1000 for all others
    **{"antmaze-umaze": 700, "maze2d-umaze": 300, "maze2d-medium": 600, "maze2d-large": 800},
    **{"pen": 100, "door": 200, "hammer": 200, "relocate": 200, "kitchen": 280},
}
EXTRAS = {
    **{"gymnasium_robotics": "robotics", "minari": "minari", "ogbench": "ogbench"},
    **dict.fromkeys(["pybullet", "pybullet_envs_gymnasium"], "bullet"),
}
OGBENCH_ID = r"[\w-]+-(navigate|stitch|explore|play|noisy)(-singletask(-task\d)?|-oraclerep)?-v0"
HUGE_OGBENCH = r"[\w-]+-(?:navigate|stitch|explore|play|noisy)(-(?:100m|1b))(?=-)"
SUCCESSORS = {  # of the ids that D4RL itself renamed or withdrew
    r"(.*)-mixed-v0": r"\1-medium-replay-v0",
    r"(.*)-demos-v0": r"\1-human-v0",
    r"(maze2d-.*)-v0": r"\1-v1",
    r"(antmaze-.*)-v1": r"\1-v2",
}


def d4rl_cache() -> Path:
    return Path(os.getenv("D4RL_DATASET_DIR", "~/.d4rl/datasets")).expanduser()


def minari_folder() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari/datasets"))


def advice(name: str) -> str:
    for pattern, replacement in SUCCESSORS.items():
        successor = re.sub(pattern, replacement, name)
        if successor in TASKS:
            return f"D4RL replaced this id by {successor}"
    closest = difflib.get_close_matches(name, [*TASKS, *(key for key in gym.registry if "/" not in key)], cutoff=0.3)
    return f"unknown id. The closest are {', '.join(closest or ['hopper-medium-v2'])}"


def make(task: str, render_mode: str | None = None) -> gym.Env:
    """The environment for an id of D4RL, OGBench or Minari, or `legacy/<D4RL id>`. Or else a `gymnasium.error.Error`.

    Its `metadata` has `dataset_url` or `dataset_path`, and any `reference_scores`: a random and an expert return.
    """
    local_minari = task not in TASKS and (minari_folder() / task / "data").is_dir()
    if huge := re.match(HUGE_OGBENCH, task):
        instead = task.replace(huge[1], "")
        raise gym.error.Error(f"{huge[0]} comes as many files, with too many rows to load. The usual one is {instead}")
    if task not in TASKS and re.fullmatch(OGBENCH_ID, task) and not local_minari:
        with naming_extras():
            return import_module("offline_tasks.ogbench_tasks").make(task, render_mode)
    source, _, name = task.rpartition("/")
    if source not in ("", "d4rl", "legacy") or local_minari:
        with naming_extras():
            return import_module("offline_tasks.minari_datasets").make(task, render_mode)
    if source == "legacy":
        return import_module("offline_tasks.legacy").make(name, render_mode)
    if name not in TASKS:
        raise gym.error.NameNotFound(advice(name))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is out of date")  # D4RL's versions are different datasets
        return gym.make(f"d4rl/{name}", render_mode=render_mode)


@contextmanager
def naming_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        extra = EXTRAS.get((error.name or "").partition(".")[0])
        remedy = f": run `pip install -e '.[{extra}]'` in a clone of plain-offline-rl" if extra else ""
        if extra == "ogbench" and sys.version_info[:2] > (3, 12):
            remedy += ", on Python 3.12 or older, as OGBench needs labmaze, which has no wheel for a newer one"
        raise gym.error.DependencyNotInstalled(f"needs the package {error.name}{remedy}") from error


def build(task: str, **options: Any) -> gym.Env:
    """Gymnasium's entry point for every `d4rl/` id."""
    with naming_extras():
        env = import_module(f"offline_tasks.{FAMILIES[task.split('-')[0]]}").make(task, **options)
    scores = float(TASKS[task]["random_return"]), float(TASKS[task]["expert_return"])
    facts: TaskFacts = {"reference_scores": scores, "dataset_url": TASKS[task]["url"]}
    env.metadata = env.metadata | facts
    return env


for _task in TASKS:
    _limit = next((steps for start, steps in TIME_LIMITS.items() if _task.startswith(start)), 1000)
    gym.register(f"d4rl/{_task}", "offline_tasks:build", max_episode_steps=_limit, kwargs={"task": _task})
