"""Checking of actions, shared by the single and the vector environment."""

from typing import Any

import numpy as np

from contextual_envs.errors import UsageError

_FLOAT32 = np.dtype(np.float32)


def checked_actions(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The actions as float32, clipped to [−1, 1]."""
    if type(actions) is np.ndarray and actions.dtype is _FLOAT32 and actions.shape == shape:
        if actions.ndim == 1:
            # For a handful of numbers a Python loop beats NumPy severalfold. NaN fails the comparison.
            for value in actions.tolist():
                if not -1.0 <= value <= 1.0:
                    break
            else:
                return actions
        elif np.abs(actions).max() <= 1.0:
            return actions
    try:
        numbers = np.asarray(actions, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The action {actions!r} is not numeric. Give an array of shape {shape}.") from error
    if numbers.shape != shape:
        raise UsageError(f"The action has shape {numbers.shape}. Give an array of shape {shape}.")
    if not np.isfinite(numbers).all():
        raise UsageError("The action holds NaN or infinity. Give numbers in [-1, 1]; check the policy.")
    return numbers.clip(-1.0, 1.0).astype(np.float32)
