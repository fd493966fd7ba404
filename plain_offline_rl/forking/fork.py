"""Write out one of the algorithm scripts, to run or to edit.

plain-offline-rl fork rebrac mine.py
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from plain_offline_rl.errors import require
from plain_offline_rl.files import write_whole
from plain_offline_rl.forking.bases import kept_base
from plain_offline_rl.scripts import SCRIPTS


@dataclass
class Args:
    script: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="|".join(SCRIPTS))]  # the algorithm
    out: tyro.conf.Positional[Path]  # the .py file to write


def main(argv: list[str] | None = None) -> None:
    args = tyro.cli(Args, args=argv, description=__doc__)
    name = Path(args.script).stem
    require(name in SCRIPTS, f"{args.script} is not one of {', '.join(SCRIPTS)}")
    require(args.out.suffix == ".py", f"{args.out} must end in .py")
    require(not args.out.exists(), f"{args.out} already exists")
    for path in (kept_base(args.out), args.out):
        write_whole(path, SCRIPTS[name].read_bytes())
    print(f"Wrote {args.out}. Keep {kept_base(args.out).name} beside it, as `plain-offline-rl sync` merges from that")
