"""Keeping two processes from writing one thing. The lock of a process that dies is freed, or runs out."""

import contextlib
import errno
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import filelock

from contextual_envs.plumbing.errors import UsageError
from contextual_envs.plumbing.exits import NO_LOCKS

QUIET_SECONDS = 2  # of waiting, before it is announced
LEASE_SECONDS = 60  # without a sign of life, after which a holder counts as dead
NO_FLOCK = (errno.ENOSYS, errno.EOPNOTSUPP, *NO_LOCKS)


@contextlib.contextmanager
def held(file: Path, subject: object, wait: bool = False) -> Iterator[None]:
    """Hold the lock `file`, which guards `subject`. If another process has it, wait or refuse."""
    # filelock's own fallback is a plain marker, which would outlast a kill for every other host.
    lock: filelock.BaseFileLock = filelock.FileLock(file, fallback_to_soft=False)
    try:
        _acquire(lock, subject, wait)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        _acquire(lock := _lease(file, subject), subject, wait, patience=1.25 * LEASE_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: filelock.BaseFileLock, subject: object, wait: bool, patience: float = 0) -> None:
    with contextlib.suppress(filelock.Timeout):
        lock.acquire(timeout=QUIET_SECONDS if wait or patience else 0)
        return
    if wait:
        print(f"Waiting for another process that is making {subject}.", file=sys.stderr)
    elif patience:
        print(f"Waiting up to {patience:.0f} s to see if the process that used {subject} still runs.", file=sys.stderr)
    try:
        lock.acquire(timeout=-1 if wait else patience)
    except filelock.Timeout as error:
        raise UsageError(f"Another process is using {subject}. Wait for it, or give another --out.") from error


def _lease(file: Path, subject: object) -> filelock.SoftFileLease:
    """A file that its holder keeps touching. Whoever watches it stay still for long enough may take it."""

    def warn(_loss: object) -> None:
        warnings.warn(f"This process lost its lock on {subject}. If another uses it too, stop one.", stacklevel=1)

    return filelock.SoftFileLease(
        f"{file}.lease", lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 12, on_compromise=warn
    )
