"""Errors that commands print as one line, with no traceback."""

from contextual_envs.plumbing.errors import UsageError, not_one_of

__all__ = ["EditedCodeError", "TrainingDivergedError", "UsageError", "not_one_of"]


class EditedCodeError(UsageError):
    """A folder's run was trained by other code than its method's name stands for now."""


class TrainingDivergedError(RuntimeError):
    """A loss stopped being finite."""
