"""Whether work fits in this machine's memory and disk. Sizes are in bytes."""

import contextlib
import math
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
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
    """The machine's memory, or a container's or a Slurm job's limit, less what this process holds. Linux only."""
    if sys.platform != "linux":
        return math.inf
    total, held = _proc_entry("/proc/meminfo", "MemTotal:"), _proc_entry("/proc/self/status", "VmRSS:")
    return min([total, *_cgroup_limits()]) - held


@contextlib.contextmanager
def capped() -> Iterator[None]:
    """For work of unknown size: within this, Linux refuses an allocation that it would grant and then kill for."""
    if sys.platform != "linux":
        yield
        return
    import resource  # POSIX only

    free = min(
        spare_memory(), _proc_entry("/proc/meminfo", "MemAvailable:") + _proc_entry("/proc/meminfo", "SwapFree:")
    )
    cap = int(_proc_entry("/proc/self/status", "VmData:") + free + UNTOUCHED_PER_CORE * len(os.sched_getaffinity(0)))
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (cap if soft == resource.RLIM_INFINITY else min(cap, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _proc_entry(file: str, name: str) -> int:
    return 1024 * int(Path(file).read_bytes().partition(name.encode())[2].split()[0])


def _cgroup_limits() -> Iterator[int]:
    for line in OWN_CGROUPS.read_text(errors="replace").splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)  # cgroup v2 and v1
        for level in (own := Path(group.lstrip("/")), *own.parents):
            if name and (file := CGROUPS / controller / level / name).is_file():
                yield from map(int, filter(str.isdigit, file.read_text().split()))
