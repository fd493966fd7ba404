"""Which rows share an episode's id."""

import numpy as np
import polars as pl

from plain_offline_rl.errors import InputError
from plain_offline_rl.logs.columns import Columns
from plain_offline_rl.logs.table import Log, Places, file_indices

MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-"]


def read_ids(log: Log, name: str, exact: bool) -> pl.Series:
    """As text. A whole number is the same id whether it was saved as 1 or as 1.0."""
    cells = log.column(name)
    if cells.dtype.is_nested() or isinstance(cells.dtype, pl.Duration):
        raise InputError(f"{log.path}, column {name!r}: holds {cells.dtype}, not ids")
    log.check(cells.is_not_null().to_numpy(), cells, "names no episode")
    ids = cells.bin.encode("hex") if cells.dtype == pl.Binary else cells.cast(pl.String)
    if exact:
        return ids
    ids = ids.str.strip_chars().str.normalize("NFC")
    missing = ids.str.to_lowercase().is_in(MISSING).to_numpy()
    log.check(~missing, cells, "names no episode. If it does, pass --exact-ids")
    return ids.str.replace(r"^(-?\d+)[.,]0$", "${1}")


def check_spellings(table: pl.DataFrame, places: Places, name: str) -> None:
    """Ids that differ only in letter case or in padding zeros may be one episode or two."""
    plain = pl.col("id").str.normalize("NFKC").str.to_lowercase().str.replace(r"^0+(\d)", "${1}")
    plain = plain.str.replace(r"^(\d+[.,]\d*?)0+$", "${1}").str.replace(r"^(\d+)[.,]$", "${1}")
    distinct = table.select("scope", "id").unique(maintain_order=True)
    distinct = distinct.with_columns(usual=pl.col("id").first().over("scope", plain))
    clashes = distinct.filter(pl.col("id") != pl.col("usual"))
    if len(clashes):
        scope, spelling, usual = clashes.row(0)
        bad = (table["scope"] == scope) & (table["id"] == spelling)
        advice = "Spell them alike, or pass --exact-ids if they are two"
        places.refuse(bad.to_numpy(), name, f"{spelling!r} may be the same episode as {usual!r}. {advice}")


def number_episodes(logs: list[Log], name: str, columns: Columns) -> np.ndarray:
    """By the order of their ids, so that the order of the rows does not matter."""
    files = file_indices(logs)
    ids = pl.concat(read_ids(log, name, columns.exact_ids) for log in logs)
    table = pl.DataFrame({"file": files, "scope": files * (columns.episode_ids == "per-file"), "id": ids})
    if not columns.exact_ids:
        check_spellings(table, Places(logs, np.arange(len(table))), name)
    repeated = table.filter(pl.col("file").n_unique().over("id") > 1)
    if len(repeated) and not columns.episode_ids:
        raise InputError(f"episode {repeated['id'][0]!r} is in several files: pass --episode-ids shared or per-file")
    number = pl.col("id").cast(pl.Float64, strict=False).alias("number")
    return table.select(pl.struct("scope", number, "id").rank("dense")).to_series().to_numpy()
