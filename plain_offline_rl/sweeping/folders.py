"""Which folder of a sweep a run belongs in. The runs that are there are known by their records, not by their names."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from plain_offline_rl.errors import require
from plain_offline_rl.sources import code_version, read_source
from plain_offline_rl.sweeping.variants import (
    Settings,
    code_versions,
    folder_words,
    read_config,
    read_sweep_note,
)

OnEdit = Literal["stop", "keep", "new"]


@dataclass
class Stored:
    folder: Path
    config: Settings
    edition: int  # counts the variants that were begun because the script was edited
    versions: set[str]

    def has(self, deciding: Settings, paper: Settings) -> bool:
        """Whether it ran with these settings. A flag that is newer than the run had its default."""
        settings = paper | self.config
        return all(settings[key] == deciding[key] for key in deciding.keys() - {"seed"})


def slug(*parts: str) -> str:
    return "-".join(re.sub(r"[^\w-]+", "_", part) for part in parts if part)


def stored_runs(out: Path, script: Path) -> list[Stored]:
    runs = []
    for variant in sorted(out.glob(f"{slug(script.stem)}*")):
        for path in sorted(variant.glob("*/seed-*/config.json")):
            with suppress(ValueError, LookupError, TypeError):  # a run that is sent there will name the fault
                config = read_config(path.parent)
                edition = read_sweep_note(path.parent)["edition"]
                if config["script"] == script.resolve().stem:
                    runs.append(Stored(path.parent, config, edition, code_versions(path.parent, config)))
    return runs


def choose_edition(script: Path, runs: list[Stored], on_edit: OnEdit) -> int:
    """The latest whose runs were made with this code, or do not record theirs."""
    versions = defaultdict[int, set[str]](set)
    for run in runs:
        versions[run.edition] |= run.versions
    source = read_source(script)
    own = code_version(source.contents)
    current = {own + source.imports, own}  # a run of version 0.1 did not record what it imported
    latest = max(versions, default=1)
    fitting = [edition for edition in versions if current & versions[edition]]
    if on_edit == "new":
        fitting = [edition for edition in fitting if len(versions[edition]) == 1]
    if fitting:
        return max(fitting)
    if on_edit == "new" and versions:
        return latest + 1
    require(
        on_edit == "keep" or not versions[latest],
        f"the code of {script}, or of a file that it imports, has changed since its runs were made. "
        f"Pass --on-edit keep to go on with them, "
        f"or --on-edit new to start afresh beside them, as {script.stem} v{latest + 1}",
    )
    return latest


class Folders:
    """Those of one script."""

    def __init__(self, out: Path, script: Path, on_edit: OnEdit) -> None:
        self.out = out
        self.name = slug(script.stem)
        runs = stored_runs(out, script)
        self.edition = choose_edition(script, runs, on_edit)
        self.stored = [run for run in runs if run.edition == self.edition]

    def on_dataset(self, place: Path) -> list[Stored]:
        """The runs at `place` in any variant, and then those of its other seeds."""
        runs = [run for run in self.stored if run.folder.parent.name == place.parent.name]
        return sorted(runs, key=lambda run: run.folder.name != place.name)

    def find(self, place: Path, deciding: Settings, paper: Settings, named: Settings) -> Path:
        """At `place` in the variant with the `deciding` settings, or else in a new one that spells out the `named`."""
        for run in self.on_dataset(place):
            if run.has(deciding, paper):
                return run.folder.with_name(place.name)
        for run in self.stored:  # where an edit has changed a default, the plain name is taken
            if run.folder == self.named(named) / place and run.versions:
                named = named | {key: value for key, value in deciding.items() if (paper | run.config)[key] != value}
        return self.named(named) / place

    def named(self, settings: Settings) -> Path:
        parts = self.name, f"v{self.edition}" if self.edition > 1 else "", folder_words(settings)
        return self.out / "-".join(filter(None, parts))
