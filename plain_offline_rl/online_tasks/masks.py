"""No script obeys an action mask, so a task whose mask forbids an action is refused."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from plain_offline_rl.errors import require

ADVICE = "wrap the task so that it has no mask, and gives every action a meaning, such as doing nothing"


def forbids(mask: Any) -> bool:
    if isinstance(mask, Mapping):
        mask = [*mask.values()]
    if isinstance(mask, list | tuple):
        return any(map(forbids, mask))
    return mask is not None and not np.all(mask)


def check_masks(observation: Any, info: Any) -> None:
    """Of an agent that is about to act. Either may hold its mask."""
    for holder in (observation, info):
        mask = holder.get("action_mask") if isinstance(holder, Mapping) else None
        require(not forbids(mask), f"the task's action_mask forbids actions that this script would take: {ADVICE}")
