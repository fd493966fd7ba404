"""Which columns of a log play which role."""

import fnmatch
import os
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from plain_offline_rl.errors import InputError, require

VECTORS = "observations", "actions", "next_observations"
FLAGS = "terminated", "truncated", "done"

Roles = dict[str, list[str]]  # the names of each role's columns


@dataclass(kw_only=True)
class Columns:
    observations: list[str]  # names, or patterns such as 'sensor_*', in the order that the policy will take them
    actions: list[str]  # likewise
    reward: str | None = None  # the reward for the row's action; only cloning needs none
    next_observations: list[str] | None = None  # if not given, those of the episode's following row
    episode: str | None = None  # tells the episodes apart; if not given, each ends at a flag or with its file
    time: str | None = None  # orders an episode's rows and shows its gaps; if not given, they must be in order
    terminated: str | None = None  # true where the task itself ended, so that nothing could follow
    truncated: str | None = None  # true where an episode was cut short, as by a time limit
    done: str | None = None  # true at an end of either kind
    other_ends: Literal["terminated", "truncated"] | None = None  # the kind of an end that neither flag explains
    episode_ids: Literal["shared", "per-file"] | None = None  # whether an id in two files is one episode or two
    exact_ids: bool = False  # ids such as 1.1 and 1.10, or a and A, are different episodes, and NA is an id
    max_step: float | None = None  # for irregular times: the longest step that is no gap, in seconds for dates, or inf

    def patterns(self) -> Roles:
        given = {role: getattr(self, role) for role in (*VECTORS, "reward", "episode", "time", *FLAGS)}
        return {role: [names] if isinstance(names, str) else names for role, names in given.items() if names}


def flag_of(role: str) -> str:
    return "--" + role.replace("_", "-")


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def positions(header: list[str], name: str) -> list[int]:
    """Letter case counts only where the header has this very name."""
    exact = [index for index, cell in enumerate(header) if cell == name]
    return exact or [index for index, cell in enumerate(header) if folded(cell) == folded(name)]


def match(header: list[str], pattern: str) -> list[str]:
    """The names that a pattern stands for, in the header's order."""
    if positions(header, pattern):
        return [pattern]
    exact = [name for name in header if fnmatch.fnmatchcase(name, pattern)]
    return exact or [name for name in header if fnmatch.fnmatchcase(folded(name), folded(pattern))]


def assign(header: list[str], columns: Columns) -> Roles:
    """Each column has at most one role."""
    roles: Roles = {}
    taken: dict[int, str] = {}
    for role, patterns in columns.patterns().items():
        roles[role] = [name for pattern in patterns for name in match(header, pattern)]
        require(role in VECTORS or len(roles[role]) == 1, f"{flag_of(role)} must name one column, not {roles[role]}")
        for name in roles[role]:
            found = positions(header, name)
            require(len(found) == 1, f"it has {len(found)} columns named {name!r}, and needs one")
            if found[0] in taken:
                flags = f"{flag_of(taken[found[0]])} and again by {flag_of(role)}"
                raise InputError(f"column {name!r} is named by {flags}, but a column has only one role")
            taken[found[0]] = role
    if "next_observations" in roles:
        roles["next_observations"] = pair(roles["observations"], roles["next_observations"])
    return roles


def stems(names: list[str]) -> list[str]:
    """What tells the names apart, without the word `next` and the start and end that they all share."""
    words = [re.findall(r"[^\W_]+", folded(name).replace("next", "")) for name in names]
    joined = ["_".join(parts) for parts in words]
    start = os.path.commonprefix(joined)
    rests = [name.removeprefix(start) for name in joined]
    end = os.path.commonprefix([rest[::-1] for rest in rests])[::-1]
    return [rest.removesuffix(end) for rest in rests]


def pair(observations: list[str], following: list[str]) -> list[str]:
    """The next observations' columns, in the order of the observations'."""
    require(len(following) == len(observations), "--next-observations must name as many columns as --observations")
    by_stem = dict(zip(stems(following), following, strict=True))
    wanted = stems(observations)
    advice = "Name each after its observation, as in level and next_level"
    require(sorted(by_stem) == sorted(wanted), f"{following} do not pair by name with {observations}. {advice}")
    return [by_stem[stem] for stem in wanted]
