"""Turn CSV or Parquet logs into a dataset. A row holds an observation, the action taken on it, and its reward.

python tools/convert.py log.csv --out log.hdf5 --observations 'sensor_*' --actions valve --reward profit \\
    --episode batch --time step --other-ends truncated
"""

import io
import sys
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import tyro

from output import needs_tools_extra, write_whole

with needs_tools_extra():
    from logs.episodes import Arrays, Columns, arrange, with_next_observations
    from logs.table import Dialect, Log, LogError


@dataclass
class Args:
    logs: tyro.conf.Positional[list[Path]]  # .parquet files, or CSV files with a header
    out: Path  # the .hdf5 or .h5 file to write
    columns: Columns
    csv: Dialect = field(default_factory=Dialect)


def as_hdf5(data: Arrays) -> bytes:
    contents = io.BytesIO()
    with h5py.File(contents, "w") as file:
        file.update(data)
    return contents.getvalue()


def summarise(rows: Arrays, data: Arrays) -> None:
    ends = rows["terminals"] | rows["timeouts"]
    returns = np.diff(rows["rewards"].cumsum(dtype=np.float64)[ends], prepend=0)
    print(f"Rows     {len(ends):,}, which give {len(data['rewards']):,} transitions")
    print(f"Episodes {ends.sum():,}: {rows['terminals'].sum():,} terminations, {rows['timeouts'].sum():,} time limits")
    print(f"Returns  {returns.mean():.6g} +- {returns.std():.6g}, from {returns.min():.6g} to {returns.max():.6g}")
    ranges = [f"{column.min():.6g} to {column.max():.6g}" for column in data["actions"].T]
    print("Actions ", ", ".join(ranges))


def convert(args: Args) -> None:
    if args.out.suffix.lower() not in (".hdf5", ".h5"):
        raise LogError("--out must end in .hdf5 or .h5")
    if args.out.exists():
        raise LogError(f"{args.out} already exists")
    if not args.logs or len({path.resolve() for path in args.logs}) < len(args.logs):
        raise LogError("name at least one log, and each only once")
    rows = arrange([Log(path, args.csv) for path in args.logs], args.columns)
    data = with_next_observations(rows)
    write_whole(args.out, as_hdf5(data))
    summarise(rows, data)
    print(f"Wrote    {args.out}")


def main(argv: list[str] | None = None) -> None:
    config = [tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes]
    args = tyro.cli(Args, args=argv, description=__doc__, config=config)
    try:
        convert(args)
    except (LogError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
