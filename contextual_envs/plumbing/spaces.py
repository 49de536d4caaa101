"""Gymnasium's spaces, taken apart."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


def keys_of(space: Any) -> list[Any] | None:
    """Those of a Dict, sorted, or of a Tuple."""
    if space.shape is None and isinstance(space, Dict | Tuple):  # the first is quicker to ask
        return sorted(space.keys()) if isinstance(space, Dict) else list(range(len(space)))
    return None


def leaves(space: Any) -> dict[tuple[Any, ...], Space]:
    """By the keys that lead to each, in their order."""
    if (keys := keys_of(space)) is None:
        return {(): space}
    return {(key, *rest): leaf for key in keys for rest, leaf in leaves(space[key]).items()}


def box_bounds(space: Space) -> np.ndarray:
    """Of the continuous entries, in float64: (low or high, entry)."""
    boxes = [leaf for leaf in leaves(space).values() if isinstance(leaf, Box)]
    return np.hstack([np.zeros((2, 0)), *([box.low.ravel(), box.high.ravel()] for box in boxes)])


def level_bounds(leaf: Space) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and the greatest value of each entry, if the space is discrete."""
    if isinstance(leaf, MultiBinary):
        return np.zeros(leaf.shape, int), np.ones(leaf.shape, int)
    if not isinstance(leaf, Discrete | MultiDiscrete):
        return None
    low = np.array(leaf.start, int)
    return low, np.array(low + np.array(leaf.n if isinstance(leaf, Discrete) else leaf.nvec, int) - 1)


def member(stack: Any, index: int) -> Any:
    """One of a space's members that are stacked as in a Minari episode."""
    if isinstance(stack, dict):
        return {key: member(part, index) for key, part in stack.items()}
    return tuple(member(part, index) for part in stack) if isinstance(stack, tuple) else stack[index]
