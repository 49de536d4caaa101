"""Benchmarks: a Minari namespace each, with one dataset per task."""

from typing import TYPE_CHECKING, Any

from contextual_envs.datasets.arrays import Transitions, load

if TYPE_CHECKING:
    from contextual_envs.datasets.builder import build

__all__ = ["Transitions", "build", "load"]


def __getattr__(name: str) -> Any:
    if name != "build":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from contextual_envs.datasets.builder import build  # it brings MuJoCo, which reading can do without

    return build
