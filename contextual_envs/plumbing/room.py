"""Whether work fits in this machine's memory and disk. Sizes are in bytes."""

import contextlib
import os
import shutil
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from rich.filesize import decimal

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
UNTOUCHED_PER_CORE = 64_000_000  # threads map stacks and buffers that they mostly leave unused


def shortfall(memory: int = 0, disk: int = 0, folder: Path = Path()) -> str | None:
    """What is lacking, in words that follow "It needs", or None if there is that much more room."""
    if disk:
        place = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        if disk > (free := shutil.disk_usage(place).free):
            return f"about {decimal(disk)} of disk, and {place} has {decimal(free)} free"
    if memory > (spare := spare_memory()):
        return f"about {decimal(memory)} of memory, and this process can have {decimal(max(int(spare), 0))} more"
    try:
        np.empty(memory, np.uint8)  # never touched, so it costs nothing; this is what meets `ulimit -v`
    except (MemoryError, ValueError):
        return f"about {decimal(memory)} of memory, which this process is not allowed"
    return None


def workers_that_fit(most: int, memory_each: int) -> int:
    return int(max(1, min(most, spare_memory() / memory_each)))


def spare_memory() -> float:
    """The machine's memory, or a container's or a Slurm job's limit, less what this process holds."""
    return min([psutil.virtual_memory().total, *_cgroup_limits()]) - psutil.Process().memory_info().rss


@contextlib.contextmanager
def capped() -> Iterator[None]:
    """For work of unknown size: within this, Linux refuses an allocation that it would grant and then kill for."""
    # The limit is the whole process's, so two threads would restore each other's cap.
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        yield
        return
    import resource  # POSIX only

    with warnings.catch_warnings(action="ignore"):  # psutil warns where a sandbox hides counters that we do not read
        free = min(spare_memory(), psutil.virtual_memory().available + psutil.swap_memory().free)
    cap = int(psutil.Process().memory_info().data + free + UNTOUCHED_PER_CORE * len(os.sched_getaffinity(0)))
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _cgroup_limits() -> Iterator[int]:
    """Linux's limits on this process's control groups, which psutil does not report."""
    for line in OWN_CGROUPS.read_text(errors="replace").splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)  # cgroup v2 and v1
        for level in (own := Path(group.lstrip("/")), *own.parents):
            if name and (file := CGROUPS / controller / level / name).is_file():
                yield from map(int, filter(str.isdigit, file.read_text().split()))
