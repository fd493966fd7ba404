"""From a log's rows, in any order, to episodes in D4RL's layout."""

import numpy as np

from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import require
from plain_offline_rl.logs.columns import FLAGS, Columns, Roles
from plain_offline_rl.logs.gaps import longest_step
from plain_offline_rl.logs.ids import number_episodes
from plain_offline_rl.logs.table import Log, Places, file_indices
from plain_offline_rl.logs.times import read_times


class Episodes:
    """The order that puts the rows of one episode after those of another, and where and how each ends."""

    def __init__(self, logs: list[Log], roles: Roles, columns: Columns, time_format: str | None) -> None:
        self.columns = columns
        ids = number_episodes(logs, roles["episode"][0], columns) if columns.episode else file_indices(logs)
        times, unit = read_times(logs, roles["time"][0], time_format) if columns.time else (np.arange(len(ids)), 1)
        self.order = np.lexsort([times, ids])
        self.places = Places(logs, self.order)
        self.flags = {role: np.zeros(len(ids), bool) for role in FLAGS}
        for role in set(FLAGS) & set(roles):
            self.flags[role] = np.concatenate([log.flags(roles[role][0]) for log in logs])[self.order]
        self.flagged = self.flags["terminated"] | self.flags["truncated"] | self.flags["done"]
        self.last_of_id = np.append(np.diff(ids[self.order]) != 0, True)

        self.max_step = np.inf
        self.gaps = np.zeros(len(ids), bool)  # the rows after which some are missing
        if columns.time:
            self.find_gaps(np.append(np.diff(times[self.order]) / unit, 0), columns.time)
        self.reused = self.flagged & ~self.last_of_id & bool(columns.episode)  # the ends after which an id goes on
        self.check_reuse()
        self.terminals = self.find_terminals()
        self.timeouts = (self.last_of_id | self.flagged | self.gaps) & ~self.terminals

    def find_gaps(self, steps: np.ndarray, name: str) -> None:
        question = "Is the row repeated, the id used again, or --episode missing?"
        repeated = ~self.last_of_id & (steps == 0)
        self.places.refuse(repeated, name, f"another row of the episode has the same time. {question}")
        joined = ~self.last_of_id & ~self.flagged
        self.max_step = self.columns.max_step or longest_step(steps, joined, self.places, name)
        self.gaps = joined & (steps > self.max_step) & ~np.isclose(steps, self.max_step, atol=0)

    def check_reuse(self) -> None:
        for role, flags in self.flags.items():
            name = getattr(self.columns, role)
            if not self.columns.time:
                complaint = "the episode ends, but has later rows. If its id is used again, give --time"
                self.places.refuse(flags & self.reused, name, complaint)
            complaint = "the episode ends here and again on its next row. The flag must be true on only its last row"
            self.places.refuse(flags & self.reused & np.roll(flags, -1), name, complaint)

    def find_terminals(self) -> np.ndarray:
        columns = self.columns
        terminated, truncated, done = (self.flags[role] for role in FLAGS)
        if columns.done and columns.truncated:
            terminated = terminated | done & ~truncated
        unexplained = (self.last_of_id | self.flagged) & ~terminated & ~truncated
        if columns.done:  # where it is false the log just stops, and beside --terminated it can only be a truncation
            unexplained &= done & (not columns.terminated)
        if not columns.other_ends:
            advice = "Name the flags with --terminated and --truncated, or pass --other-ends terminated or truncated"
            name = columns.episode or columns.done
            self.places.refuse(unexplained, name, f"an episode ends, and no flag says how. {advice}")
        return terminated | unexplained & (columns.other_ends == "terminated")


def with_next_observations(rows: Arrays) -> Arrays:
    """If they were not logged, the last row of a truncated episode supplies one and is dropped itself."""
    if "next_observations" in rows:
        return rows
    following = np.roll(rows["observations"], -1, 0)
    following[rows["terminals"]] = rows["observations"][rows["terminals"]]  # nothing follows, and none is used
    kept = ~rows["timeouts"]
    require(kept.any(), "no row has a next observation, as every episode is one row long")
    timeouts = np.roll(rows["timeouts"], -1) & ~rows["terminals"]
    transitions = rows | {"next_observations": following, "timeouts": timeouts}
    return {key: column[kept] for key, column in transitions.items()}
