"""Turn logs into a dataset. A row holds an observation, the action taken on it, and its reward.

plain-offline-rl convert log.csv --out log.hdf5 --observations 'sensor_*' --actions valve --reward profit \\
    --episode batch --time step --other-ends truncated
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tyro

from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import blame, needs_extra, require
from plain_offline_rl.files import as_hdf5, check_new_dataset, write_whole
from plain_offline_rl.memory import require_memory

with needs_extra("tools"):
    from plain_offline_rl.logs.columns import VECTORS, Columns, Roles
    from plain_offline_rl.logs.episodes import Episodes, with_next_observations
    from plain_offline_rl.logs.history import history_names, with_history
    from plain_offline_rl.logs.ranges import Ranges, action_limits, check_extremes, check_limits
    from plain_offline_rl.logs.reading import read_logs
    from plain_offline_rl.logs.table import Log, read_numbers
    from plain_offline_rl.logs.text import Dialect


@dataclass
class Args:
    logs: tyro.conf.Positional[list[Path]]  # CSV, .csv.gz, .xlsx or .parquet files
    out: Path  # the .hdf5 or .h5 file to write
    columns: Columns
    history: int = 0  # so many earlier rows' observations and actions join the observations; a PID controller needs 2
    hold_out: Path | None = None  # a second file, for the last fifth of the episodes, or of the rows of an endless one
    ranges: Ranges = field(default_factory=Ranges)
    file: Dialect = field(default_factory=Dialect)


def check_args(args: Args) -> None:
    check_new_dataset(args.out)
    distinct = {path.resolve() for path in args.logs}
    require(0 < len(distinct) == len(args.logs), "name at least one log, and each only once")
    columns = args.columns
    require(columns.observations and columns.actions, "name the observations and the actions")
    require(args.history >= 0, "--history must not be negative")
    if args.hold_out:
        with blame("--hold-out"):
            check_new_dataset(args.hold_out)
        require(args.hold_out.resolve() != args.out.resolve(), "--hold-out must be another file than --out")
    if columns.max_step is not None:
        require(columns.time and columns.max_step > 0, "--max-step must be above 0, and needs --time")


def read_rows(logs: list[Log], roles: Roles, episodes: Episodes) -> tuple[Roles, Arrays]:
    """The names and values of each role's components. A row that will be dropped needs only its observation."""
    dropped = episodes.timeouts & ("next_observations" not in roles)
    names, rows = {}, {}
    for role in [role for role in (*VECTORS, "reward") if role in roles]:
        names[role], values = read_numbers(logs, roles[role], may_be_empty=role in ("actions", "reward"))
        rows[role] = values[episodes.order]
        for name, column in zip(names[role], rows[role].T, strict=True):
            episodes.places.refuse(np.isnan(column) & ~dropped, name, "an empty cell is no finite number")
    require(len(names.get("reward", [])) <= 1, "--reward must be one number in each row")
    following = names.get("next_observations", names["observations"])
    require(len(following) == len(names["observations"]), "--next-observations must be as long as --observations")
    return names, rows


def split_off_last(data: Arrays) -> tuple[Arrays, Arrays]:
    """About four fifths of the rows, and the rest. The cut is at an episode's end, if one is near enough."""
    rows = len(data["actions"])
    require(rows >= 5, "--hold-out needs at least five transitions")
    ends = np.flatnonzero(data["terminals"] | data["timeouts"]) + 1
    cut = min(ends[(0.5 * rows <= ends) & (ends < rows)], key=lambda end: abs(end - 0.8 * rows), default=rows * 4 // 5)
    first = {key: column[:cut].copy() for key, column in data.items()}
    first["timeouts"][-1] = not first["terminals"][-1]
    return first, {key: column[cut:] for key, column in data.items()}


def summarise(names: Roles, episodes: Episodes, rewards: np.ndarray | None, data: Arrays) -> None:
    terminals, timeouts = episodes.terminals, episodes.timeouts
    ends = terminals | timeouts
    for group in names.values():
        print("Columns ", ", ".join(group))
    print(f"Rows     {len(ends):,}, which give {len(data['actions']):,} transitions")
    print(f"Episodes {ends.sum():,}: {terminals.sum():,} terminations, {timeouts.sum():,} time limits")
    if episodes.gaps.any():
        first = episodes.places.describe(episodes.gaps)
        steps = f"{episodes.gaps.sum():,} steps over {episodes.max_step:g}"
        print(f"Gaps     {steps} cut an episode as a time limit does, the first after {first}")
    if episodes.reused.any():
        first = episodes.places.describe(episodes.reused)
        print(f"Reused   {episodes.reused.sum():,} times an id starts a new episode, the first after {first}")
    if rewards is not None:
        returns = np.diff(np.nancumsum(rewards, dtype=np.float64)[ends], prepend=0)
        print(f"Returns  {returns.mean():.6g} +- {returns.std():.6g}, from {returns.min():.6g} to {returns.max():.6g}")
    ranges = [f"{column.min():.6g} to {column.max():.6g}" for column in data["actions"].T]
    print("Actions ", ", ".join(ranges))


def convert(args: Args) -> None:
    check_args(args)
    logs, roles = read_logs(args.logs, args.columns, args.file)
    episodes = Episodes(logs, roles, args.columns, args.file.time_format)
    names, rows = read_rows(logs, roles, episodes)
    limits = action_limits(args.ranges, names["actions"])
    if limits:
        check_limits(rows["actions"], names["actions"], limits, episodes.places)
    check_extremes(rows, names, args.ranges, episodes.places, episodes.terminals)

    if "reward" in rows:
        rows["rewards"] = rows.pop("reward")[:, 0]
    data = with_next_observations(rows | {"terminals": episodes.terminals, "timeouts": episodes.timeouts})
    if args.history:
        require_memory(
            3 * args.history * sum(column.nbytes for column in data.values()), "--history", "Make it shorter"
        )
        data = with_history(data, args.history)
        names["observations"] = history_names(names["observations"], names["actions"], args.history)
    attributes = {"observation_names": names["observations"], "action_names": names["actions"], "checked": True}
    files = (
        dict(zip([args.out, args.hold_out], split_off_last(data), strict=True)) if args.hold_out else {args.out: data}
    )
    for path, columns in files.items():
        write_whole(path, as_hdf5(columns, attributes | limits))
    summarise(names, episodes, rows.get("rewards"), data)
    for path, columns in files.items():
        print(f"Wrote    {path}, with {len(columns['actions']):,} transitions")


def main(argv: list[str] | None = None) -> None:
    config = [tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes]
    args = tyro.cli(Args, args=argv, description=__doc__, config=config)
    with blame(faults=OSError):
        convert(args)
