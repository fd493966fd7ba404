"""Without a simulator nothing would show that a policy is harmful, so a log that leads to one is refused."""

from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
from torch import Tensor

from plain_offline_rl.contract import Checkpoint, Row
from plain_offline_rl.errors import require
from plain_offline_rl.logs.exploration import ENOUGH, unexplained_shares
from plain_offline_rl.logs.extremes import far_cells


def read_attributes(dataset: str | None) -> Row:
    """What the converter stored beside the columns."""
    with suppress(OSError, TypeError), h5py.File(Path(dataset or "").expanduser()) as file:
        return {key: np.asarray(value).tolist() for key, value in file.attrs.items()}
    return {}


def check_extremes(data: dict[str, Tensor]) -> None:
    for key in ("observations", "actions", "rewards"):
        columns = data[key].reshape(len(data[key]), -1).numpy().T
        for index, column in enumerate(columns):
            far = far_cells(column)
            cell = f"{key}, transition {far.argmax()}, column {index}: {column[far.argmax()]:g}"
            require(not far.any(), f"{cell} is far outside the rest of its column. If it is real, pass --anyway")


def check_support(data: dict[str, Tensor], names: list[str] | None) -> None:
    shares = np.nan_to_num(unexplained_shares(data["observations"].numpy(), data["actions"].numpy()), nan=1)
    name = names[shares.argmin()] if names else f"action {shares.argmin()}"
    require(
        shares.min() >= ENOUGH,
        f"the observations explain {1 - shares.min():.1%} of the variance of {name}, so this log cannot show what "
        "other actions would do, and a policy that departs from it may do harm. To clone its controller, run "
        "algorithms/bc.py or td3_bc.py --alpha 0. To train regardless, pass --anyway",
    )


def check_log(data: dict[str, Tensor], attributes: Row, checkpoint: Checkpoint) -> None:
    if not attributes.get("checked"):
        check_extremes(data)
    if not checkpoint["traits"].get("only_clones"):
        check_support(data, attributes.get("action_names"))
