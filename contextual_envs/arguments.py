"""Checks of the plain arguments that environments and wrappers take."""

from typing import Any, TypeGuard

import numpy as np

from contextual_envs.errors import UsageError


def is_whole(value: Any) -> TypeGuard[int]:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def count(name: str, value: Any) -> int:
    if not is_whole(value) or value < 1:
        raise UsageError(f"{name} is {value!r}. Give a whole number, 1 or more.")
    return int(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise UsageError(f"{name} is {value!r}. Give True or False.")
    return bool(value)
