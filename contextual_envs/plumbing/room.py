"""This machine's memory and disk: whether work fits, and keeping memory at hand. Sizes are in bytes."""

import shutil
from pathlib import Path

import numpy as np
import psutil
from rich.filesize import decimal


def shortfall(memory: int = 0, disk: int = 0, folder: Path = Path()) -> str | None:
    """What is lacking, in words that follow "It needs", or None if there is room."""
    place = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if disk > (free := shutil.disk_usage(place).free):
        return f"about {decimal(disk)} of disk, and {place} has {decimal(free)} free"
    if memory > (total := psutil.virtual_memory().total):
        return f"about {decimal(memory)} of memory, and this machine has {decimal(total)}"
    return None


def workers_that_fit(most: int, memory_each: int) -> int:
    return max(1, min(most, psutil.virtual_memory().total // memory_each))


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it keeps an update's memory for the next, which saves page faults."""
    np.empty(30 * 2**20, np.uint8)  # never touched
