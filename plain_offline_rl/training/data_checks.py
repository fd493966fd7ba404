"""Whether the data that a script has loaded fits its task."""

from pathlib import Path

from plain_offline_rl.contract import Arrays, Checkpoint, Env, Tensors
from plain_offline_rl.errors import require
from plain_offline_rl.tasks.datasets import check_rows, read_attributes
from plain_offline_rl.training.log_checks import check_log


def check_rewards(data: Arrays, path: str) -> None:
    """One reward on every row still says something if episodes terminate: to last, or to end soon."""
    reward = data["rewards"][0]
    says_nothing = (data["rewards"] == reward).all() and not (reward and data["terminals"].any())
    fault = f"every reward is {reward:g}" if reward else "its rewards are missing, or all 0"
    advice = "Clone it with algorithms/bc.py, or if your fork makes its own rewards, pass --anyway"
    require(not says_nothing, f"{path}: {fault}, so no action is better than another. {advice}")


def check_data(data: Tensors, env: Env, checkpoint: Checkpoint) -> None:
    """Refuse columns that do not fit the task or the algorithm, and without a simulator a log that is not safe."""
    path = checkpoint["dataset_path"]
    traits = checkpoint["traits"]
    arrays = {key: column.numpy() for key, column in data.items()}
    check_rows(arrays, env, Path(path))
    if checkpoint["evals"] or checkpoint["args"].get("anyway"):
        return
    if traits.get("needs_rewards", not traits.get("only_clones")):
        check_rewards(arrays, path)
    if "blank_result" in env.metadata:
        check_log(arrays, read_attributes(path), traits)
