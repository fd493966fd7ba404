"""Which episodes of a dataset are whole, so that their returns can be compared, or asked for.

An episode is whole if it lasts as long as the longest, or else both ends in a termination and follows a proper end.
"""

import re

import torch
from torch import Tensor

from offline_tasks import TASKS
from plain_offline_rl.contract import Row, Tensors
from plain_offline_rl.errors import require
from plain_offline_rl.tasks.kinds import task_name

NEARLY = 0.95  # of the longest episode's rows
ADVICE = "Mark the task's real ends as terminations, and keep the rows in order, with none missing"


def recording_ends(data: Tensors) -> Tensor:
    """In antmaze and OGBench a recording goes on through its terminations, of which most then follow another."""
    ends = data["episode_ends"].cpu().bool()
    terminals = data["terminals"].cpu().bool()
    if 2 * (terminals[1:] & terminals[:-1]).sum() <= terminals.sum():
        return ends
    rows = terminals[:-1].nonzero().squeeze(1)
    after = data["next_observations"][rows].flatten(1)
    stays, goes_on = ((after == data["observations"][rows + ahead].flatten(1)).all(1).cpu() for ahead in (0, 1))
    return ends.index_fill(0, rows[stays | goes_on], False)


def lengths_of(ends: Tensor) -> tuple[Tensor, Tensor]:
    """Each episode's last row, and its length."""
    last = ends.nonzero().squeeze(1)
    return last, last.diff(prepend=last.new_tensor([-1]))


def check_mostly_whole(data: Tensors) -> None:
    """D4RL's replay buffers have some cut episodes, which the papers count. With rows missing, most are cut."""
    last, lengths = lengths_of(data["episode_ends"].cpu())
    cut = (data["terminals"].cpu()[last] == 0) & (lengths < NEARLY * lengths.max() - 1)
    complaint = f"{cut.sum():,} of the dataset's {len(cut):,} episodes are pieces, whose returns mean nothing"
    require(cut[:-1].sum() <= len(cut) / 2, f"{complaint}. {ADVICE}, or pass --anyway")


def whole_episodes(data: Tensors, flags: Row) -> Tensors:
    """The rows of the whole episodes, each up to its first termination. A dataset with too few of them is refused.

    D4RL's ids keep the file's own episodes, as their papers do, apart from antmaze.
    """
    task = task_name(flags["env"])
    if flags.get("anyway"):
        return data
    if task in TASKS and not task.startswith("antmaze"):
        if re.match("hopper|halfcheetah|walker2d|ant-", task):
            check_mostly_whole(data)
        return data

    terminals = data["terminals"].cpu().long()
    last, lengths = lengths_of(recording_ends(data))
    recording = torch.arange(len(last)).repeat_interleave(lengths)
    so_far = terminals.cumsum(0) - terminals
    before_end = so_far == so_far[last + 1 - lengths][recording]  # no earlier row of its recording is a termination
    terminates = recording.bincount(terminals) > 0
    full = lengths >= NEARLY * lengths.max() - 1
    follows_end = torch.cat([torch.tensor([True]), (terminates | full)[:-1]])
    whole = full | (terminates & follows_end)

    pieces = f"{1 - lengths[whole].sum() / len(terminals):.0%} of the rows are in pieces of episodes"
    require(
        2 * lengths[whole].sum() >= len(terminals), f"{pieces}, whose returns mean nothing. {ADVICE}, or pass --anyway"
    )
    endless = "the dataset is one long episode, which has no return to compare or to aim for"
    require(whole.sum() > 1 or terminates.any(), f"{endless}. Use an algorithm that needs none, such as td3_bc.py")
    kept = whole[recording] & before_end
    if kept.all():
        return data
    print(f"Whole    {whole.sum():,} of {len(whole):,} episodes, with {kept.sum():,} of {len(kept):,} rows")
    return {key: column[kept.to(column.device)] for key, column in data.items()}
