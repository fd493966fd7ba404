"""Whether the data that a script has loaded fits its task."""

from pathlib import Path

from plain_offline_rl.contract import Checkpoint, Env, Tensors
from plain_offline_rl.tasks.datasets import check_rows
from plain_offline_rl.training.log_checks import check_log, read_attributes


def check_data(data: Tensors, env: Env, checkpoint: Checkpoint) -> None:
    """Refuse columns that do not fit the task, and without a simulator a log that is not safe to learn from."""
    path = checkpoint["dataset_path"]
    check_rows({key: column.numpy() for key, column in data.items()}, env, Path(path))
    if "blank_result" in env.metadata and not checkpoint["evals"] and not checkpoint["args"].get("anyway"):
        check_log(data, read_attributes(path), checkpoint)
