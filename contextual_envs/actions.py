"""The two kinds of action that a family may have: continuous and discrete."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from contextual_envs.errors import UsageError
from contextual_envs.simulation import Simulation

_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class ContinuousActions:
    """Vectors within [−1, 1]."""

    shape: tuple[int, ...]
    dtype, still = _FLOAT32, 0.0

    def space(self) -> Box:
        return Box(-1.0, 1.0, self.shape, np.float32)

    def uniform(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        return rng.uniform(-1, 1, (steps, *self.shape))

    def clipped(self, outputs: np.ndarray) -> np.ndarray:
        """A teacher's outputs as actions."""
        return outputs.clip(-1, 1)

    def checked(self, actions: Any, shape: tuple[int, ...]) -> np.ndarray:
        """A user's actions as float32, clipped to [−1, 1]. `shape` has any axes of a batch too."""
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


@dataclass(frozen=True)
class DiscreteActions:
    """Whole numbers below `count`."""

    count: int
    shape: tuple[int, ...] = ()
    dtype = np.dtype(np.int64)

    @property
    def still(self) -> int:
        return self.count - 1

    def space(self) -> Discrete:
        return Discrete(self.count)

    def uniform(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        return rng.integers(self.count, size=steps)

    def clipped(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def checked(self, actions: Any, shape: tuple[int, ...]) -> Any:
        """No action is near another, so one that does not exist is refused."""
        if not shape and type(actions) in (int, np.int64) and 0 <= actions < self.count:
            return actions
        with contextlib.suppress(TypeError, ValueError):  # from what is no array at all
            numbers = np.asarray(actions)
            if numbers.dtype.kind in "iuf" and numbers.shape == shape and set(numbers.flat) <= set(range(self.count)):
                return numbers.astype(self.dtype)
        wanted = f"an array of shape {shape}, of whole numbers" if shape else "one whole number"
        raise UsageError(f"The action cannot be {actions!r}. Give {wanted} from 0 to {self.count - 1}.")


def actions_of(simulation: Simulation) -> ContinuousActions | DiscreteActions:
    if simulation.discrete_actions:
        return DiscreteActions(simulation.discrete_actions)
    return ContinuousActions((simulation.action_size,))
