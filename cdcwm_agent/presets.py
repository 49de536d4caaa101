"""Presets have versions.

To change a preset, raise its number in NEWEST, and keep what it was under a key such as "cpu-1" in every table of
presets that changes. A table gets those keys from `settings.versions`.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from cdcwm_agent.errors import UsageError, not_one_of
from cdcwm_agent.settings import can_precede

NEWEST = {"cpu": 2, "paper": 2, "smoke": 1}

Entry = TypeVar("Entry")


def parsed(name: str) -> tuple[str, int]:
    """`cpu` is the newest version of that preset, and `cpu-1` the first."""
    known = {preset: (preset, newest) for preset, newest in NEWEST.items()}
    known |= {f"{preset}-{number}": (preset, number) for preset in NEWEST for number in range(1, NEWEST[preset] + 1)}
    if not isinstance(name, str) or name not in known:
        raise not_one_of("preset", name, known)
    return known[name]


def recorded(saved: Mapping[str, Any]) -> tuple[str, int]:
    """The preset and version that a run's file names."""
    preset, _, number = saved["preset_version"].rpartition("-")
    return preset, int(number)


def shown(preset: str, version: int) -> str:
    """The shortest name that means this version today."""
    return preset if NEWEST.get(preset) == version else f"{preset}-{version}"


def lasting(name: str) -> str:
    """A `shown` name, as one that will keep its meaning when there is a newer version."""
    return f"{name}-{NEWEST[name]}" if name in NEWEST else name


def pick(table: Mapping[str, Entry], preset: str, version: int, owner: str) -> Entry:
    """A version without an entry of its own is the same as the next.

    So is one that was made beside another newest version: someone copied that table, and put in a preset of their own.
    """
    for key in (*(f"{preset}-{number}" for number in range(version, NEWEST[preset] + 1)), preset):
        if key in table and can_precede(table[key], table.get(preset)):
            return table[key]
    raise UsageError(f"{owner} has no preset {preset}. Add it to its `presets`, or choose from: {', '.join(table)}.")
