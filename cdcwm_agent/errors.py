"""Errors that commands print as one line, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """A setting, a dataset or a run folder is wrong. The message names the cause and the remedy."""


class TrainingDivergedError(RuntimeError):
    """A loss stopped being finite."""


def not_one_of(kind: str, given: object, valid: Iterable[object]) -> UsageError:
    names = [str(choice) for choice in valid]
    guess = "".join(f" (did you mean {near!r}?)" for near in get_close_matches(str(given), names, n=1))
    return UsageError(f"Unknown {kind} {given!r}{guess}. Choose from: {', '.join(names)}.")
