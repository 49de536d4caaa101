"""Presets have versions.

Each method and learner states only the newest. To change a preset, raise its number in NEWEST, and say in OLDER what
the changed values were.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

from cdcwm_agent.errors import UsageError, not_one_of

NEWEST = {"cpu": 3, "paper": 3, "smoke": 2}
_KEEPS_BUDGET_OF = {"cpu-3": "cpu-2", "paper-3": "paper-2", "smoke-2": "smoke-1"}

_UNFILLED = {"fills_contexts": False}
_UNTUNED = {"learning_rate": 2e-3, "poor_contexts": 0.25, "reward_gain": 4.0}
# How a version differs from the next, by method or learner: in its settings, or in another field of its `Preset`.
OLDER: dict[str, dict[str, dict[str, Any]]] = {
    "cpu-1": {
        "cdcwm": {"steps": 30_000, "context_episodes": 1, "temperature": 1.0} | _UNFILLED | _UNTUNED,
        "cdcwm-plus": {"steps": 16_000, "caution": 0.0},
        "dora": {"steps": 44_000, "context_episodes": 1, "temperature": 1.0} | _UNFILLED | _UNTUNED,
        "unicorn-sup": {"steps": 44_000, "z_size": 5} | _UNFILLED | _UNTUNED,
        **dict.fromkeys(["focal", "csro"], {"steps": 44_000} | _UNFILLED),
        **dict.fromkeys(["corro", "pearl"], {"steps": 38_000} | _UNFILLED),
        "gentle": {"steps": 31_000} | _UNFILLED,
        "borel": {"steps": 12_000, "timed_horizon": 0},
        "dreamer": {"steps": 6_800},
        "prompt-dt": {"steps": 22_000},
        "ad": {"steps": 24_000, "favour_returns": 8.0, "clip": 1.0} | _UNTUNED,
        "dpt": {"steps": 26_000},
        "ic-iql": {
            "steps": 16_000,
            "poor_contexts": 0.25,
            "reward_gain": 4.0,
            "history_episodes": 4,
            "learner_changes": {"discount": 0.9, "td_steps": 3, "learning_rate": 1e-3},
        },
        "macaw": {"steps": 30_000},
        **{name: {"steps": 44_000, "default_learner_changes": None} for name in ("blind", "bc", "oracle")},
        "iql": {"favour_returns": 8.0},
    },
    "cpu-2": {
        "cdcwm-plus": {"steps": 15_000, "form": "free"},
        "dpt": {"steps": 16_000, "window": 48, "context_episodes": 1, "poor_contexts": 0.25, "tokens_per_episode": 16},
        "ic-iql": {
            "critic_batch": 16,
            "history_episodes": 2,
            "learner_changes": {"discount": 0.881, "td_steps": 3, "learning_rate": 6.33e-4, "favour_returns": 22.0},
            "default_learner_changes": None,
        },
    },
    "paper-1": {
        "cdcwm": {"softmax_over": "keys", "regressed_share": 1.0, "bounds_predictions": True},
        **{name: {"initialisation": "fan-in", "learner_changes": None} for name in ("blind", "oracle")},
        "bc": {"initialisation": "fan-in", "learner_changes": {"inverse_temperature": 0.0, "favour_returns": 0.0}},
    },
    "paper-2": {"cdcwm-plus": {"form": "free"}},
    "smoke-1": {"cdcwm-plus": {"form": "free"}},
}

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


def budget(preset: str, version: int) -> str:
    """The first version that gave every method the same time to train. Runs with one budget are ranked together."""
    return _KEEPS_BUDGET_OF.get(name := f"{preset}-{version}", name)


def lasting(name: str) -> str:
    """A `shown` name, as one that will keep its meaning when there is a newer version."""
    return f"{name}-{NEWEST[name]}" if name in NEWEST else name


def pick(table: Mapping[str, Entry], preset: str, version: int, owner: str) -> Entry:
    """A table may have entries such as "cpu-1". A version without one is the same as the next."""
    for key in (*(f"{preset}-{number}" for number in range(version, NEWEST[preset] + 1)), preset):
        if key in table:
            return table[key]
    raise UsageError(f"{owner} has no preset {preset}. Add it to its `presets`, or choose from: {', '.join(table)}.")


def older_values(name: str, preset: str, version: int) -> dict[str, Any]:
    """Where that version of a method's or a learner's preset differs from the newest."""
    rows = (OLDER.get(f"{preset}-{number}", {}).get(name, {}) for number in reversed(range(version, NEWEST[preset])))
    return {key: value for row in rows for key, value in row.items()}


def put_back(entry: Any, today: Any, then: Any) -> Any:
    """`entry` derives from our `today`. What it has left alone becomes as it was `then`, and the rest stays."""
    if not dataclasses.is_dataclass(today):
        return then if entry == today else entry
    names = (field.name for field in dataclasses.fields(today) if field.compare and hasattr(entry, field.name))
    changes = {name: put_back(getattr(entry, name), getattr(today, name), getattr(then, name)) for name in names}
    return dataclasses.replace(entry, **changes)
