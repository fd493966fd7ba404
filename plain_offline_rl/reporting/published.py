"""The papers' figures. A method is a script's name, with any settings that set it apart, or one that we lack."""

from plain_offline_rl.errors import require
from plain_offline_rl.files import read_csv
from plain_offline_rl.scripts import SHIPPED
from plain_offline_rl.sweeping.variants import Settings, describe

PUBLISHED = {(row["script"], row["dataset"]): row for row in read_csv(SHIPPED / "benchmark/data/published.csv")}
METHODS = list(dict.fromkeys(method for method, _ in PUBLISHED))


def published_as(script: str, settings: Settings) -> tuple[str, set[str]]:
    """The method that a run is, and the settings that its name holds."""
    words = {script, *describe(settings).split()}
    fitting = [method for method in METHODS if method.split()[0] == script and words.issuperset(method.split())]
    method = max(fitting, key=len, default=script)
    return method, {word.partition("=")[0] for word in method.split()[1:]}


def chosen_methods(names: list[str], tasks: set[str]) -> list[str]:
    """`all` stands for every method that has a figure for one of the tasks."""
    if names == ["all"]:
        return [method for method in METHODS if any((method, task) in PUBLISHED for task in tasks)]
    for name in names:
        require(name in METHODS, f"--published {name}: give all, or some of {', '.join(map(repr, METHODS))}")
    return names
