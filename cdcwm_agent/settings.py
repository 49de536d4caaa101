"""Frozen groups of settings that check their own types and ranges."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from cdcwm_agent.errors import UsageError, not_one_of
from contextual_envs.plumbing import ranges
from contextual_envs.plumbing.parsing import flag
from contextual_envs.plumbing.ranges import Count, CountOrZero, Positive, Range, Rate, Share, Weight

__all__ = ["Count", "CountOrZero", "Positive", "Range", "Rate", "Settings", "Share", "Weight", "Widths"]

Widths = tuple[Count, ...]


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        hints = ranges.hints(type(self))
        for name in (field.name for field in dataclasses.fields(self)):
            object.__setattr__(self, name, ranges.checked(name.replace("_", "-"), getattr(self, name), hints[name]))

    def unused(self) -> dict[str, str]:
        """Settings that the others leave without effect, each with the reason. Changing one is refused."""
        return {}

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def changes_from(self, other: "Settings") -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value != getattr(other, name)}

    def overridden(self, changes: Mapping[str, Any], group: str, unused: Mapping[str, str] | None = None) -> Self:
        """`but` for a user's changes, which may be misspelt or pointless. Another group may leave more `unused`."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes:
            if name not in names:
                raise not_one_of(f"{group} setting", name, names)
        changed = self.but(**changes)
        for name, reason in (changed.unused() | dict(unused or {})).items():
            if getattr(changed, name) != getattr(self, name):
                raise UsageError(f"{flag(group, name)} has no effect {reason}. Leave it out.")
        return changed
