"""All that a running script may call in the package. Values go in, and values come back.

This module is frozen, because a fork is a frozen copy that calls it. A release may add a function or an optional
parameter, and no more. docs/addons.md describes each function.
"""

import torch._dynamo  # noqa: F401, before mujoco, as Triton crashes if MUJOCO_GL=osmesa has been loaded first

from offline_tasks.facts import TaskFacts
from plain_offline_rl.checkpoints import read_for_script as read_checkpoint
from plain_offline_rl.contract import Checkpoint, Traits
from plain_offline_rl.downloads import find_dataset
from plain_offline_rl.online_tasks.discrete import make_discrete_env
from plain_offline_rl.online_tasks.goals import make_goal_env
from plain_offline_rl.online_tasks.teams import make_team_task
from plain_offline_rl.scoring.evaluating import score
from plain_offline_rl.sources import read_source
from plain_offline_rl.tasks.datasets import read_columns
from plain_offline_rl.tasks.envs import make_env
from plain_offline_rl.tasks.whole_episodes import whole_episodes
from plain_offline_rl.training.data_checks import check_data
from plain_offline_rl.training.flags import parse_flags
from plain_offline_rl.training.losses import keep_losses
from plain_offline_rl.training.own_tasks import find_units, in_agent_units, is_own_task
from plain_offline_rl.training.run_checks import should_train
from plain_offline_rl.training.run_folder import open_run
from plain_offline_rl.training.saving import before_save
from plain_offline_rl.training.speed import speed_up
from plain_offline_rl.training.warm_start import starting_point

__all__ = [
    # Types
    "Checkpoint",
    "TaskFacts",
    "Traits",
    # Inputs
    "parse_flags",
    "is_own_task",
    "make_env",
    "make_discrete_env",
    "make_goal_env",
    "make_team_task",
    "find_dataset",
    "read_columns",
    "whole_episodes",
    "find_units",
    "in_agent_units",
    "read_checkpoint",
    "read_source",
    # Flags that few runs use
    "starting_point",
    "speed_up",
    "score",
    # Guards and records
    "should_train",
    "check_data",
    "open_run",
    "keep_losses",
    "before_save",
]
