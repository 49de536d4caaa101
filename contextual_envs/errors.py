"""Errors whose message names the cause and the remedy; commands print them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class ContextualError(Exception):
    """Base of this package's own errors."""


class UsageError(ContextualError, ValueError):
    """An argument or a file is wrong."""


class MissingExtraError(ContextualError, ImportError):
    """An optional dependency is not installed."""


class DivergedError(ContextualError, RuntimeError):
    """The physics became unstable, or a loss stopped being finite."""


class RenderingError(ContextualError, RuntimeError):
    """No OpenGL context could be made."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> UsageError:
    choices = list(choices)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UsageError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, which is not installed. Run: pip install 'contextual-envs[{extra}]'"
        ) from error
