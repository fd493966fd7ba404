"""Redraw the tables and figures of the README and the manual: python benchmark/results.py"""

import re
from itertools import chain
from pathlib import Path

import tyro

from measuring import evidence
from measuring.experiments import TASKS, sweep_commands
from plain_offline_rl.errors import require
from plain_offline_rl.files import write_whole
from plain_offline_rl.scripts import ROOT
from plain_offline_rl.sweeping import sweep as sweeps

RESULTS = ROOT / "benchmark/data/regenerated.csv"


def with_tables(page: Path, tables: list[str]) -> bytes:
    """The page, with each table in place of the one that has the same header."""
    by_header = {table.splitlines()[0]: table for table in tables}
    text = page.read_text(encoding="utf-8")
    return re.sub(r"(?m)^(\|.*)\n(\|.*\n)*", lambda old: by_header.get(old[1], old[0]), text).encode()


def main(sweep: Path | None = None, remake_from: Path | None = None, cell: tuple[str, str] | None = None) -> None:
    """Redraw the tables and figures from the committed results.

    Args:
        sweep: first replace the committed results by the runs that this folder has
        remake_from: a folder with the sources of docs/remaking.md; before that, make the datasets and runs in --sweep
        cell: make only this script's runs on this task
    """
    require(sweep or not remake_from, "--remake-from needs --sweep FOLDER")
    require(remake_from or not cell, "--cell needs --remake-from FOLDER")
    if sweep and remake_from:
        for flags in sweep_commands(remake_from, sweep, cell):
            sweeps.main(flags)
    results = evidence.read_results(RESULTS)
    if sweep:
        new = evidence.read_sweep(sweep)
        require(new, f"{sweep} has no finished run of these tables on a file named *regenerated* or *stand-in*")
        results |= new

    tables = {
        ROOT / "README.md": [evidence.readme_table(results)],
        ROOT / "docs/results.md": [
            evidence.paper_table(results, TASKS),
            evidence.others_table(results),
            evidence.baseline_table(results),
        ],
        ROOT / "docs/speed.md": [evidence.precision_table(results)],
    }
    files = {page: with_tables(page, tables[page]) for page in tables}
    files[RESULTS] = evidence.as_csv(results)
    files[ROOT / "docs/results.png"] = evidence.headline_figure(results)
    files[ROOT / "docs/baselines.png"] = evidence.baseline_figure(results)
    for path, contents in files.items():
        write_whole(path, contents)
    print(*chain(*tables.values()), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
