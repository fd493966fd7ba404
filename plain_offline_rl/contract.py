"""The kinds of value that pass between a script and the package."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Script = Any  # one of the algorithm scripts, or a fork, as a command imports it
Args = Any  # a script's flags
Agent = Any
Env = Any  # a Gymnasium environment
Arrays = dict[str, np.ndarray]
Tensors = dict[str, "Tensor"]
Row = dict[str, Any]  # such as the result of an evaluation
Policy = Callable[..., Any]
TaskKind = Literal["continuous actions", "discrete actions", "goals", "goals but no rewards", "several agents"]


class Traits(TypedDict, total=False):
    """What a script says of itself, for one set of flags. Whatever it leaves out does not apply."""

    bootstraps_with: float  # the discount of values that it learns from rewards, which --normalize may then rescale
    changes_rewards: bool  # a flag changes the rewards, and is meant for them as they are
    only_clones: bool  # its policy copies the data, so it is safe on a log that shows no other actions
    needs_rewards: bool  # so a dataset without any is refused. If it is left out, all need them that do not only clone
    follows_length: bool  # it has a schedule, so a run that was made longer differs from one long run
    score_window: tuple[int, int]  # the score is the mean of so many last evaluations, if there are at least so many
    fixed_flags: list[str]  # of its own, which the weights depend on, so --evaluate and --init-from cannot change them
    acts: bool  # it learns by acting
    offline_updates: int  # the step after which it starts to act, if it learns from a dataset first
    needs_dataset: bool  # if it is left out, every script does that has the flag --dataset
    takes_best_draw: bool  # its actor picks one of several draws, so rounding may tip a near tie
    resolved: Row  # the values that it chose for flags that were left at None
    buffer_is_dataset: bool  # its buffer holds the task's own transitions and no others
    tasks: TaskKind  # those that it takes, if not continuous actions


class Part(TypedDict, total=False):
    """The start of a run, or a resume."""

    step: int
    precision: str
    max_timesteps: int
    source: str | None  # the name of the script's copy in the run folder
    imports: str  # the version of the files that the script imports
    command: str


class Checkpoint(TypedDict, total=False):
    """Format 1. A fork may add keys of its own, for tensors, numbers, strings, and lists and dictionaries of those."""

    # Written by every script
    format: int
    script: str  # the file's name, without .py
    paper: str
    args: Row
    traits: Traits
    shapes: Row  # what `Agent` is built from
    agent: Row  # its `state_dict`
    optimizers: Row  # the state of all else that it holds, by its path
    rng: Row
    evals: list[Row]
    wandb_id: str

    # By a script with one actor for continuous actions
    scaling: Row  # obs_mean, obs_std, action_center, action_radius, action_limits, and any reward_scale, reward_shift

    # By a script that has a dataset
    dataset_path: str
    dataset_sha256: str

    # By a script that acts
    player: Row
    buffer: list[tuple[int, int]]  # where the rows of each of its files start and end
    reward_scale: float  # of fine-tuning
    action: int | None  # that SARSA has drawn already
    recent: list[Row]  # transitions that SARSA has not learnt from yet

    # By the package
    parts: list[Part]
    probe: Row | None  # a few inputs, and the policy's actions on them
    columns: Row  # the names and limits of a converted log's


MakePolicy = Callable[[Checkpoint], Policy]
