"""A family's parameters, and the checking of contexts against them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from contextual_envs.errors import UsageError
from contextual_envs.plumbing.errors import not_one_of

# Plain numbers, lists of numbers and strings, so that a context survives JSON in a dataset's spec.
Context = dict[str, Any]


@dataclass(frozen=True)
class Parameter:
    """One key of a context: a number, `size` numbers, or one of `choices`.

    `above`, `below`, `nonzero` and `whole` say which values make physical sense, not which the splits use.
    """

    name: str
    unit: str
    meaning: str
    above: float = -math.inf
    below: float = math.inf
    nonzero: bool = False
    size: int | None = None
    choices: tuple[str, ...] = ()
    whole: bool = False

    def checked(self, value: Any) -> float | list[float] | str:
        if self.choices:
            if not isinstance(value, str) or value not in self.choices:
                raise not_one_of(self.name, value, self.choices)
            return value
        numbers = np.asarray(value, dtype=object)
        shape = () if self.size is None else (self.size,)
        if numbers.shape != shape or not all(map(self._allows, numbers.flat)):
            raise UsageError(f"Context key {self.name!r} cannot be {value!r}. Give {self._requirement()}.")
        return numbers.astype(int if self.whole else float).tolist()

    def numbers(self, value: Any) -> list[float]:
        """A checked value as numbers. A choice is one-hot."""
        if self.choices:
            return [float(value == choice) for choice in self.choices]
        return [value] if self.size is None else value

    def _allows(self, number: Any) -> bool:
        is_real = isinstance(number, int | float | np.integer | np.floating) and not isinstance(number, bool)
        is_within = is_real and self.above < number < self.below
        return is_within and not (self.nonzero and number == 0) and not (self.whole and number % 1)

    def _requirement(self) -> str:
        kind = "whole" if self.whole else "finite"
        words = [f"a {kind} number" if self.size is None else f"a list of {self.size} {kind} numbers"]
        if self.above > -math.inf:
            words.append(f"above {self.above:g}")
        if self.below < math.inf:
            words.append(f"below {self.below:g}")
        if self.nonzero:
            words.append("other than zero")
        if self.unit:
            words.append(f"({self.unit})")
        return " ".join(words)


def checked_context(parameters: Sequence[Parameter], context: Any) -> Context:
    """A copy of `context` in plain Python types, with every key present and every value sensible."""
    names = [parameter.name for parameter in parameters]
    if not isinstance(context, Mapping):
        raise UsageError(f"A context is a dict with the keys {', '.join(names)}; got {context!r}.")
    for key in context:
        if key not in names:
            raise not_one_of("context key", key, names)
    if missing := [name for name in names if name not in context]:
        raise UsageError(f"The context lacks {', '.join(missing)}. Give all of: {', '.join(names)}.")
    return {parameter.name: parameter.checked(context[parameter.name]) for parameter in parameters}


def copied(context: Context) -> Context:
    # Every step calls this, and a loop is quicker than a comprehension.
    copy = context.copy()
    for key, value in context.items():
        if type(value) is list:
            copy[key] = value.copy()
    return copy


def flattened(context: Context) -> list[float]:
    """All of a context's numbers, in key order."""
    return np.hstack(list(context.values())).tolist()
