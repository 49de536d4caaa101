"""Whether work fits in this machine's memory and disk. Sizes are in bytes."""

import shutil
from pathlib import Path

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
