"""The papers' figures. A method is a script's name, with any settings that set it apart, or one that we lack."""

import re
from statistics import mean

from plain_offline_rl.errors import require
from plain_offline_rl.files import read_csv
from plain_offline_rl.scripts import SHIPPED
from plain_offline_rl.sweeping.variants import Settings, describe

PUBLISHED = {(row["script"], row["dataset"]): row for row in read_csv(SHIPPED / "benchmark/data/published.csv")}
METHODS = list(dict.fromkeys(method for method, _ in PUBLISHED))
TASKS_PER_DATASET = 5  # in OGBench


def without_task(env_id: str) -> str:
    """What the five single tasks of an OGBench dataset share. Any other id stays as it is."""
    return re.sub(r"(?<=-singletask)-task\d-v0$", "", env_id)


def published_for(method: str, tasks: list[str]) -> dict[str, str]:
    """The figure for one task, or for the mean of some of an OGBench dataset's. It is empty if there is none."""
    name = without_task(tasks[0]) if len(tasks) == TASKS_PER_DATASET else " ".join(tasks)
    if (method, name) in PUBLISHED:
        return PUBLISHED[method, name]
    if not all((method, task) in PUBLISHED for task in tasks):
        return {}
    rows = [PUBLISHED[method, task] for task in tasks]
    return rows[0] | {"mean": str(mean(float(row["mean"]) for row in rows)), "std": ""}


def published_as(script: str, settings: Settings) -> tuple[str, set[str]]:
    """The method that a run is, and the settings that its name holds."""
    words = {script, *describe(settings).split()}
    fitting = [method for method in METHODS if method.split()[0] == script and words.issuperset(method.split())]
    method = max(fitting, key=len, default=script)
    return method, {word.partition("=")[0] for word in method.split()[1:]}


def chosen_methods(names: list[str], rows: list[list[str]]) -> list[str]:
    """`all` stands for every method that has a figure for the tasks of one of the rows."""
    if names == ["all"]:
        return [method for method in METHODS if any(published_for(method, tasks) for tasks in rows)]
    for name in names:
        require(name in METHODS, f"--published {name}: give all, or some of {', '.join(map(repr, METHODS))}")
    return names
