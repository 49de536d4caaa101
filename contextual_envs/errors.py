"""Errors whose message names the cause and the remedy; commands print them without a traceback."""

import importlib
from types import ModuleType

from contextual_envs.extras import missing_extra
from contextual_envs.plumbing.errors import ContextualError, UsageError
from contextual_envs.plumbing.errors import not_one_of as unknown

__all__ = [
    "ContextualError",
    "DivergedError",
    "MissingExtraError",
    "RenderingError",
    "UnknownKeywordError",
    "UsageError",
    "require",
    "unknown",
]


class UnknownKeywordError(UsageError, TypeError):
    """Also what Python raises for an unknown keyword, which libraries such as TorchRL probe for."""


class MissingExtraError(ContextualError, ImportError):
    """An optional dependency is not installed."""


class DivergedError(ContextualError, RuntimeError):
    """The physics became unstable, or a loss stopped being finite."""


class RenderingError(ContextualError, RuntimeError):
    """No OpenGL context could be made."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(missing_extra(purpose, error.name, extra)) from error
