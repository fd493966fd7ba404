"""Earlier rows as further observations, for a controller that has a memory."""

import numpy as np

from plain_offline_rl.contract import Arrays
from plain_offline_rl.errors import require


def history_names(observations: list[str], actions: list[str], steps: int) -> list[str]:
    return [*observations, *(f"{name}[t-{back}]" for back in range(1, steps + 1) for name in observations + actions)]


def with_history(data: Arrays, steps: int) -> Arrays:
    """Each observation is followed by the observations and actions of so many rows before, the latest first.

    An episode's first rows have no such past, and are dropped.
    """
    ends = data["terminals"] | data["timeouts"]
    episodes = ends.cumsum() - ends
    rows = np.arange(steps, len(ends))
    rows = rows[episodes[rows] == episodes[rows - steps]]
    require(len(rows), f"--history {steps} needs an episode of more than {steps} transitions")
    past = [data[key][rows - back] for back in range(steps + 1) for key in ("observations", "actions")]
    kept = {key: column[rows] for key, column in data.items()}
    kept["next_observations"] = np.hstack([kept["next_observations"], *past[:-2]])
    kept["observations"] = np.hstack([kept["observations"], *past[2:]])
    return kept
