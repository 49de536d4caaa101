"""Parameterised Gymnasium task families for meta-reinforcement learning, and their Minari datasets."""

import importlib
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from contextual_envs.errors import (
    ContextualError,
    DivergedError,
    MissingExtraError,
    RenderingError,
    UnknownKeywordError,
    UsageError,
)
from contextual_envs.parameters import Context, Parameter
from contextual_envs.registry import family, family_names, register
from contextual_envs.simulation import Simulation
from contextual_envs.splits import Split, boxes, grid, linspace, standard_splits
from contextual_envs.suites import suite
from contextual_envs.task_family import Family

if TYPE_CHECKING:
    from contextual_envs import datasets, wrappers
    from contextual_envs.datasets.single_task import load_dataset
    from contextual_envs.physics import MujocoSimulation
    from contextual_envs.teachers.expert import teacher

__version__ = version("contextual-envs")

__all__ = [
    "Context",
    "ContextualError",
    "DivergedError",
    "Family",
    "MissingExtraError",
    "MujocoSimulation",
    "Parameter",
    "RenderingError",
    "Simulation",
    "Split",
    "UnknownKeywordError",
    "UsageError",
    "boxes",
    "datasets",
    "family",
    "family_names",
    "grid",
    "linspace",
    "load_dataset",
    "register",
    "standard_splits",
    "suite",
    "teacher",
    "wrappers",
]

# Imported on first use, so that a trained agent loads where MuJoCo cannot.
_LATE_MODULES = ("datasets", "wrappers")
_LATE_NAMES = {"MujocoSimulation": "physics", "load_dataset": "datasets.single_task", "teacher": "teachers.expert"}


def __getattr__(name: str) -> Any:
    if name in _LATE_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LATE_NAMES:
        return getattr(importlib.import_module(f"{__name__}.{_LATE_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATE_MODULES, *_LATE_NAMES})
