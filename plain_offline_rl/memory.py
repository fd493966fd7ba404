"""How much memory this process can still take."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from plain_offline_rl.errors import require

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
FILES = {  # for each version's controller: the limit, the use, and the line of memory.stat with the file cache
    "": ("memory.max", "memory.current", "{}active_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}active_file"),
}


def own_cgroups() -> Iterator[tuple[Path, str]]:
    """The folder and controller of each group that holds this process, as any of them may have a limit."""
    if not MEMBERSHIP.exists():
        return
    for line in MEMBERSHIP.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller in FILES:
            group = PurePosixPath(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield CGROUPS / controller / folder, controller


def room_in(folder: Path, controller: str) -> int | None:
    """None if the group has no limit. Cached files count as room, as the kernel drops them when it must."""
    limit_file, use_file, cache_line = FILES[controller]
    try:
        limit = int((folder / limit_file).read_text())
        used = int((folder / use_file).read_text())
    except (OSError, ValueError):  # a container sees only its own group, and `max` stands for no limit
        return None
    stat = folder / "memory.stat"
    lines = stat.read_text().splitlines() if stat.exists() else []
    sizes = dict(line.split() for line in lines)
    cached = sum(int(sizes.get(cache_line.format(prefix), 0)) for prefix in ("", "in"))
    return max(0, limit - used + cached)


def room_in_address_space() -> int | None:
    """None without `ulimit -v`. What the process has merely reserved counts against that too."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return None
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    return None if limit == psutil.RLIM_INFINITY else max(0, limit - process.memory_info().vms)


def free_bytes() -> int:
    """The machine's available memory, or less where a container, a cluster's job or the shell sets a limit."""
    rooms = [room_in_address_space(), *(room_in(*group) for group in own_cgroups())]
    return min([psutil.virtual_memory().available, *(room for room in rooms if room is not None)])


def require_memory(needed: float, job: str, advice: str) -> None:
    free = free_bytes()
    require(needed <= free, f"{job} needs {needed / 1e9:.3g} GB of memory, but {free / 1e9:.3g} GB is free. {advice}")
