"""Benchmarks: a Minari namespace each, with one dataset per task."""

from contextual_envs.datasets.building import build

__all__ = ["build"]
