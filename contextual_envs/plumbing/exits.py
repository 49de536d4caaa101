"""How processes end: errors as one line, Ctrl-C and SIGTERM alike, and workers with their parent."""

import _thread
import contextlib
import errno
import gc
import io
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
NO_LOCKS = (errno.ENOLCK, 524)  # the second is Linux's own ENOTSUPP, which Python has no name for


def become_a_command() -> None:
    """Settings for the whole process, which a library call must not make."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    sys.unraisablehook = _interrupt_again
    gc.freeze()  # or each full collection, and the exit, would go through all that the imports made
    warnings.formatwarning = one_line_warning
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot take Greek letters


def one_line_warning(message: Warning | str, *_place: Any, **_line: Any) -> str:
    return f"warning: {message}\n"


def _interrupt(number: int, _frame: Any) -> None:
    raise KeyboardInterrupt(number)


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what a finaliser raises, so an interrupt that falls in one must come again once that has ended."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main, lost.exc_value.args).start()
    else:
        sys.__unraisablehook__(lost)


@contextlib.contextmanager
def short_errors(*expected: type[Exception]) -> Iterator[None]:
    """Exit without a traceback on those errors, on the machine's own, and on an interrupt."""
    try:
        with _unwrapped_interrupts():
            yield
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = io.StringIO()
        sys.exit(141)
    except expected as error:
        sys.exit(f"error: {error}")
    except Exception as error:
        if _is_out_of_memory(error):
            sys.exit("error: Out of memory. Lower the sizes of the networks, batches or data, or allow more memory.")
        if not isinstance(error, OSError):
            raise
        sys.exit(f"error: {error}. {_remedy(error)}, and repeat the command.")
    except KeyboardInterrupt as stop:
        print("Interrupted. Repeat the command to carry on.", file=sys.stderr)
        sys.exit(128 + (*stop.args, signal.SIGINT)[0])


@contextlib.contextmanager
def _unwrapped_interrupts() -> Iterator[None]:
    """Libraries may wrap an interrupt in an error of their own, as an extension module does while it is imported."""
    try:
        yield
    except Exception as error:
        cause = error.__cause__
        while isinstance(cause, Exception):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


def _remedy(error: OSError) -> str:
    if error.errno in NO_ROOM:
        return "Free some space"
    if error.errno in NO_LOCKS:
        return "This filesystem has no locks. Use another, or for HDF5 set HDF5_USE_FILE_LOCKING=FALSE"
    if "cannot open shared object file" in str(error):
        return "Install that library, or install this package again in a new environment"
    return "Check the path and its permissions"


def _is_out_of_memory(error: Exception) -> bool:
    torch = sys.modules.get("torch")  # the base install has none
    if isinstance(error, MemoryError) or (torch is not None and isinstance(error, torch.OutOfMemoryError)):
        return True
    # On a CPU, torch raises a plain RuntimeError that quotes the system's own error.
    return isinstance(error, OSError | RuntimeError) and os.strerror(errno.ENOMEM) in str(error)


@contextlib.contextmanager
def starting_workers() -> Iterator[None]:
    """Processes started here are deaf to Ctrl-C from their first import on, and leave it to their parent."""
    # A handler that was installed outside Python reads as None, and could not be put back.
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def end_with(parent: int) -> None:
    """A worker that outlived a killed command would hold its files against the next. Windows tells no worker."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
