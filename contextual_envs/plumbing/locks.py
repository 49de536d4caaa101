"""Keeping two processes from writing one thing."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import filelock

from contextual_envs.plumbing.errors import UsageError

QUIET_SECONDS = 2  # of waiting, before it is announced


@contextlib.contextmanager
def held(file: Path, subject: object, wait: bool = False) -> Iterator[None]:
    """Hold the lock `file`, which guards `subject`. If another process has it, wait or refuse."""
    lock, stale = filelock.FileLock(file), f"If it was killed, on a filesystem without locks, delete {file}."
    try:
        lock.acquire(timeout=QUIET_SECONDS if wait else 0)
    except filelock.Timeout as error:
        if not wait:
            raise UsageError(f"Another process is using {subject}. Wait, or give another --out. {stale}") from error
        print(f"Waiting for another process that is making {subject}. {stale}", file=sys.stderr)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
