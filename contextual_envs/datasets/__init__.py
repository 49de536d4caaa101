"""Benchmarks: a Minari namespace each, with one dataset per task."""

from contextual_envs.datasets.arrays import Transitions, load
from contextual_envs.datasets.builder import build

__all__ = ["Transitions", "build", "load"]
