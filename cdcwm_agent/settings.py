"""Frozen groups of settings that check their own types and ranges."""

import dataclasses
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from cdcwm_agent.errors import UsageError, not_one_of


@dataclass(frozen=True)
class Range:
    words: str
    low: float
    high: float = 2**32 - 1  # also the largest seed
    open_low: bool = False

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.open_low and value == self.low)


Count = Annotated[int, Range("a whole number from 1", 1)]
CountOrZero = Annotated[int, Range("a whole number from 0", 0)]
Positive = Annotated[float, Range("a number above 0", 0, open_low=True)]
Weight = Annotated[float, Range("a number from 0", 0)]
Share = Annotated[float, Range("a number from 0 to 1", 0, 1)]
Rate = Annotated[float, Range("a number above 0 and at most 1", 0, 1, open_low=True)]
Widths = tuple[Count, ...]


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        hints = typing.get_type_hints(type(self), include_extras=True)
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _checked(field.name, getattr(self, field.name), hints[field.name]))

    def unused(self) -> dict[str, str]:
        """Settings that the others leave without effect, each with the reason. Changing one is refused."""
        return {}

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def changes_from(self, other: "Settings") -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(other, name)}

    def overridden(self, changes: Mapping[str, Any], group: str) -> Self:
        """`but` for a user's changes, which may be misspelt or pointless."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in names:
                raise not_one_of(f"{group} setting", name, names)
        changed = self.but(**changes)
        for name, reason in changed.unused().items():
            if getattr(changed, name) != getattr(self, name):
                raise UsageError(f"{flag(group, name)} has no effect {reason}. Leave it out.")
        return changed


def flag(*path: str) -> str:
    return "--" + ".".join(path).replace("_", "-")


def _checked(name: str, value: Any, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    label = name.replace("_", "-")
    if origin is Literal:
        if value not in arguments:
            raise not_one_of(label, value, arguments)
    elif origin is tuple:
        if not isinstance(value, tuple | list):
            raise UsageError(f"{label} cannot be {value!r}. Give a list.")
        return tuple(_checked(name, entry, arguments[0]) for entry in value)
    elif origin is Annotated:
        kind, allowed = arguments
        if type(value) not in (int, kind) or not allowed.holds(value):
            limit = f", up to {allowed.high:,}" * (type(value) is kind and value > allowed.high > 1)
            raise UsageError(f"{label} cannot be {value!r}. Give {allowed.words}{limit}.")
        return kind(value)
    elif not isinstance(value, hint):
        raise UsageError(f"{label} cannot be {value!r}. Give a {hint.__name__}.")
    return value
