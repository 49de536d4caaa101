"""Benchmarks: a Minari namespace each, with one dataset per task."""

from contextual_envs.datasets.building import build
from contextual_envs.datasets.loading import Transitions, load

__all__ = ["Transitions", "build", "load"]
