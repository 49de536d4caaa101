"""Parameterised Gymnasium task families for meta-reinforcement learning, and their Minari datasets."""

from importlib.metadata import version

from contextual_envs import _before_imports  # noqa: F401
from contextual_envs import families as _built_in_families  # noqa: F401  (importing registers them)
from contextual_envs.errors import ContextualError, DivergedError, MissingExtraError, RenderingError, UsageError
from contextual_envs.parameters import Context, Parameter
from contextual_envs.physics import MujocoSimulation
from contextual_envs.registry import Family, family, family_names, register
from contextual_envs.simulation import Simulation
from contextual_envs.splits import Split, boxes, grid, linspace, standard_splits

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
    "UsageError",
    "boxes",
    "family",
    "family_names",
    "grid",
    "linspace",
    "register",
    "standard_splits",
]
