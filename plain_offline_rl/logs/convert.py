"""Turn CSV or Parquet logs into a dataset. A row holds an observation, the action taken on it, and its reward.

python tools/convert.py log.csv --out log.hdf5 --observations 'sensor_*' --actions valve --reward profit \\
    --episode batch --time step --other-ends truncated
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import tyro

from plain_offline_rl.aliases import Arrays
from plain_offline_rl.errors import blame, needs_extra, require
from plain_offline_rl.files import as_hdf5, check_new_dataset, write_whole

with needs_extra("tools"):
    from plain_offline_rl.logs.episodes import Columns, arrange, with_next_observations
    from plain_offline_rl.logs.ranges import Ranges, check_ranges
    from plain_offline_rl.logs.table import Dialect, Log


@dataclass
class Args:
    logs: tyro.conf.Positional[list[Path]]  # .parquet files, or CSV files with a header
    out: Path  # the .hdf5 or .h5 file to write
    columns: Columns
    ranges: Ranges = field(default_factory=Ranges)
    csv: Dialect = field(default_factory=Dialect)


def summarise(rows: Arrays, data: Arrays) -> None:
    ends = rows["terminals"] | rows["timeouts"]
    returns = np.diff(rows["rewards"].cumsum(dtype=np.float64)[ends], prepend=0)
    print(f"Rows     {len(ends):,}, which give {len(data['rewards']):,} transitions")
    print(f"Episodes {ends.sum():,}: {rows['terminals'].sum():,} terminations, {rows['timeouts'].sum():,} time limits")
    print(f"Returns  {returns.mean():.6g} +- {returns.std():.6g}, from {returns.min():.6g} to {returns.max():.6g}")
    ranges = [f"{column.min():.6g} to {column.max():.6g}" for column in data["actions"].T]
    print("Actions ", ", ".join(ranges))


def convert(args: Args) -> None:
    check_new_dataset(args.out)
    distinct = {path.resolve() for path in args.logs}
    require(0 < len(distinct) == len(args.logs), "name at least one log, and each only once")
    logs = [Log(path, args.csv) for path in args.logs]
    rows = arrange(logs, args.columns)
    attributes = check_ranges(logs, args.columns, args.ranges)
    data = with_next_observations(rows)
    write_whole(args.out, as_hdf5(data, attributes))
    summarise(rows, data)
    print(f"Wrote    {args.out}")


def main(argv: list[str] | None = None) -> None:
    config = [tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes]
    args = tyro.cli(Args, args=argv, description=__doc__, config=config)
    with blame(faults=OSError):
        convert(args)
