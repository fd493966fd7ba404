"""How many runs of a sweep go at a time, and on which cards."""

import os
import sys

import torch

from plain_offline_rl.errors import require

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
BYTES_PER_RUN = 1.5e9  # an estimate for a CUDA context, a dataset and the networks

Slot = dict[str, str]  # the variables of one run at a time


def find_slots(devices: set[str], workers: int | None) -> list[Slot]:
    """For runs with these values of --device. By default there is one for each core, or as many as the cards hold."""
    named = {torch.device(name).index for name in devices if name.startswith("cuda")}
    count = torch.cuda.device_count()
    if not named or not count:
        return [{} for _ in range(workers or CORES)]
    for index in named - {None}:
        require(index < count, f"--device cuda:{index}: the last card that this sweep sees is cuda:{count - 1}")
    cards = range(count) if named == {None} else sorted({index or 0 for index in named})
    memory = min(torch.cuda.get_device_properties(card).total_memory for card in cards)
    room = max(int(memory / BYTES_PER_RUN), 1)
    if named != {None}:  # the runs choose their cards themselves, so they see them all
        return [{} for _ in range(workers or min(CORES, room))]
    visible = os.getenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, cards))).split(",")
    workers = workers or min(CORES, count * room)
    return [{"CUDA_VISIBLE_DEVICES": visible[slot % count]} for slot in range(workers)]
