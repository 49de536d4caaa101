"""Between a benchmark's own spaces and the flat float32 vectors that networks take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from minari.serialization import deserialize_space, serialize_space

from cdcwm_agent.data.scaling import Scaling
from cdcwm_agent.errors import UsageError
from contextual_envs.plumbing.ranges import BOUNDS_SLACK

LARGEST_ACTION = 1 + 2 * BOUNDS_SLACK  # in a log, where the bounds are ±1


@dataclass(frozen=True)
class Spaces:
    """Observations are flattened, Dict entries in sorted key order; actions are mapped onto [−1, 1]."""

    observation: Space
    action: spaces.Box
    scaling: Scaling | None = field(default=None, compare=False)

    @classmethod
    def checked(cls, observation: Space, action: Space, dataset_id: str) -> "Spaces":
        if not isinstance(action, spaces.Box) or not np.issubdtype(action.dtype, np.floating):
            raise UsageError(f"{dataset_id} has the action space {action}. Only continuous Box actions are supported.")
        if not (action.is_bounded() and (action.high > action.low).all()):
            raise UsageError(f"{dataset_id} has the action space {action}. Declare finite bounds with low < high.")
        for part in leaves(observation).values():
            if not isinstance(part, spaces.Box):
                raise UsageError(
                    f"{dataset_id} observes {part}. Only Box observations, or Dicts of them, are supported."
                )
            if len(part.shape) > 2 or (len(part.shape) == 2 and part.dtype == np.uint8):
                raise UsageError(f"{dataset_id} observes images, of shape {part.shape}. Give state vectors instead.")
        return cls(observation, action)

    @classmethod
    def from_json(cls, saved: Mapping[str, str]) -> "Spaces":
        return cls(deserialize_space(saved["observation"]), deserialize_space(saved["action"]))

    def to_json(self) -> dict[str, Any]:
        return {"observation": serialize_space(self.observation), "action": serialize_space(self.action)}

    @cached_property
    def observation_size(self) -> int:
        return spaces.flatdim(self.observation)

    @cached_property
    def action_size(self) -> int:
        return spaces.flatdim(self.action)

    @cached_property
    def action_centre_and_radius(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self.action.low.ravel().astype(np.float64), self.action.high.ravel().astype(np.float64)
        return (high + low) / 2, (high - low) / 2

    def scaled(self, scaling: Scaling) -> "Spaces":
        """These spaces, giving observations in the units of a method that has that scaling."""
        return replace(self, scaling=scaling)

    def flat_observations(self, observations: Any, count: int) -> np.ndarray:
        """`count` stacked observations, or one on its own, to (count, observation), as methods see them."""
        return self.as_seen(self.exact_observations(observations, count))

    def as_seen(self, exact: np.ndarray) -> np.ndarray:
        """`exact_observations` in a method's units."""
        return exact.astype(np.float32) if self.scaling is None else self.scaling.standardised(exact)

    def exact_observations(self, observations: Any, count: int) -> np.ndarray:
        """Flat too, but in float64 and in the user's units."""
        return flat(self.observation, observations, count)

    def unit_actions(self, actions: Any, count: int) -> np.ndarray:
        """`count` stacked actions, or one on its own, to (count, action)."""
        centre, radius = self.action_centre_and_radius
        with np.errstate(over="ignore"):  # the caller refuses what is not finite
            return ((np.reshape(actions, (count, self.action_size)) - centre) / radius).astype(np.float32)

    def native_action(self, unit_action: np.ndarray) -> np.ndarray:
        """(…, action) to members of the action space."""
        centre, radius = self.action_centre_and_radius
        action = (centre + radius * unit_action).astype(self.action.dtype)
        action = action.reshape(action.shape[:-1] + self.action.shape)
        return np.minimum(np.maximum(action, self.action.low), self.action.high)


def leaves(space: Space) -> dict[tuple[str, ...], Space]:
    """By the keys that lead to each, in the order of flattening."""
    if not isinstance(space, spaces.Dict):
        return {(): space}
    return {(key, *keys): leaf for key in sorted(space.keys()) for keys, leaf in leaves(space[key]).items()}


def flat(space: Space, values: Any, count: int, strict: bool = False) -> np.ndarray:
    """(count, entry) in float64. With `strict` it refuses a transposed table, which a reshape would not."""
    if space.shape is None and isinstance(space, spaces.Dict):  # the first is quicker to ask
        if isinstance(values, list | tuple):  # of single observations
            values = {key: [each[key] for each in values] for key in space}
        return np.concatenate([flat(space[key], values[key], count, strict) for key in sorted(space.keys())], 1)
    array, size = np.asarray(values, np.float64), math.prod(space.shape or ())
    if strict and count and array.shape not in ((count, *(space.shape or ())), (count, size), (count,)):
        raise ValueError(f"The shape is {array.shape}.")
    return array.reshape(count, size)
