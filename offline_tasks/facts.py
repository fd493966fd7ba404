"""What an environment's `metadata` may say about its task."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict


class TaskFacts(TypedDict, total=False):
    reference_scores: tuple[float, float]  # the returns that score 0 and 100
    scored_by_success: bool  # the reference scores are rates of success, and not returns
    goals: bool  # `reset` puts a whole observation in info["goal"]
    shows: Literal["goal", "memory"]  # what a script's own wrapper adds to each observation
    other_rewards: str  # how its rewards differ from those that the official dataset recorded
    at_once: int  # the most environments that an evaluation may make
    blank_result: dict[str, Any]  # there is no simulator, and this is what an evaluation gives
    dataset_path: str  # the official file, if it is on this machine
    dataset_url: str  # or else where to download it
    dataset_cache: str  # the folder for that download, if it is not D4RL's
    dataset_mirror: str  # another host of it, if it is not D4RL's
    convert: Callable[[Any], Any]  # from a file in the benchmark's own layout to D4RL's columns
    render_modes: list[str]
    render_fps: int
