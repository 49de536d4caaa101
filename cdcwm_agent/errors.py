"""Errors that commands print as one line, with no traceback."""

from contextual_envs.plumbing.errors import UsageError, not_one_of

__all__ = ["TrainingDivergedError", "UsageError", "not_one_of"]


class TrainingDivergedError(RuntimeError):
    """A loss stopped being finite."""
