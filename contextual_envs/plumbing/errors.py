"""The errors that both packages raise. Their messages name the cause and the remedy."""

import difflib
from collections.abc import Iterable


class ContextualError(Exception):
    """Base of this project's own errors, which commands print as one line."""


class UsageError(ContextualError, ValueError):
    """An argument, a setting, a dataset or a run folder is wrong."""


def did_you_mean(given: object, valid: Iterable[object]) -> str:
    """A sentence to append to a message, or nothing if no valid name is near."""
    nearest = difflib.get_close_matches(str(given), [str(choice) for choice in valid], n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def not_one_of(kind: str, given: object, valid: Iterable[object]) -> UsageError:
    names = [str(choice) for choice in valid]
    return UsageError(f"Unknown {kind} {given!r}.{did_you_mean(given, names)} Choose from: {', '.join(names)}.")


def newer_format(subject: object, kind: str, found: object, known: int) -> UsageError:
    return UsageError(f"{subject} has {kind} format {found}, newer than {known}. Upgrade contextual-envs.")
