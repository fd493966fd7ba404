"""Without a simulator nothing would show that a policy is harmful, so a log that leads to one is refused."""

import numpy as np

from plain_offline_rl.contract import Arrays, Row, Traits
from plain_offline_rl.errors import require
from plain_offline_rl.logs.exploration import ENOUGH, from_memory, unexplained_shares
from plain_offline_rl.logs.extremes import far_cells

MOST_CHOICES = 32  # consecutive whole numbers, beyond which an action is rather an actuator's setting


def check_extremes(data: Arrays) -> None:
    """A termination's reward is the episode's outcome, and may be of any size."""
    for key in ("observations", "actions", "rewards"):
        judged = data["terminals"] == 0 if key == "rewards" else None
        for index, column in enumerate(data[key].reshape(len(data[key]), -1).T):
            far = far_cells(column, judged)
            cell = f"{key}, transition {far.argmax()}, column {index}: {column[far.argmax()]:g}"
            require(not far.any(), f"{cell} is far outside the rest of its column. If it is real, pass --anyway")


def check_continuous(actions: np.ndarray, names: list[str]) -> None:
    for name, column in zip(names, actions.T, strict=True):
        values = np.unique(column)
        if len(values) > 1 and (values == values.round()).all():
            are_choices = len(values) <= MOST_CHOICES and np.ptp(values) + 1 == len(values)
            complaint = f"{name} is a whole number from {values[0]:g} to {values[-1]:g}, as a discrete choice is"
            advice = "The policy would give fractions. If rounding those makes sense, pass --anyway"
            require(not are_choices, f"{complaint}, but this script learns continuous actions. {advice}")
            print(f"Actions  {name} holds only whole numbers, but the policy will give fractions")


def check_memory(data: Arrays, names: list[str], clones: bool) -> None:
    remembered = from_memory(data["observations"], data["actions"], data["episode_ends"], clones)
    require(
        not remembered.any(),
        f"{names[remembered.argmax()]} follows from earlier rows, as under a PI controller, and a policy that cannot "
        "see those may do harm. Convert the log with --history 2, which adds them to the observations. To train "
        "regardless, pass --anyway",
    )


def check_support(data: Arrays, names: list[str]) -> None:
    shares = np.nan_to_num(unexplained_shares(data["observations"], data["actions"]), nan=1)
    require(
        shares.min() >= ENOUGH,
        f"the observations explain {1 - shares.min():.1%} of the variance of {names[shares.argmin()]}, so this log "
        "cannot show what other actions would do, and a policy that departs from it may do harm. To clone its "
        "controller, run algorithms/bc.py or td3_bc.py --alpha 0. To train regardless, pass --anyway",
    )


def check_log(data: Arrays, attributes: Row, traits: Traits) -> None:
    names = attributes.get("action_names", [])
    if len(names) != data["actions"].shape[1]:
        names = [f"action {index}" for index in range(data["actions"].shape[1])]
    clones = traits.get("only_clones", False)
    if not attributes.get("checked"):
        check_extremes(data)
    check_continuous(data["actions"], names)
    check_memory(data, names, clones)
    if not clones:
        check_support(data, names)
