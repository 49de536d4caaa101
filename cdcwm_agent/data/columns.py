"""The entries of a flat observation and action as a user knows them: their names, and the range that training saw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cdcwm_agent.data.benchmark import Benchmark
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.store import Store


class FarObservationWarning(UserWarning):
    """An observation lies far outside the training data."""


@dataclass(frozen=True)
class Columns:
    """Names are None where the data has none. The range is that of observations' codes, in the user's units."""

    observation_names: list[str] | None
    action_names: list[str] | None
    low: list[float]
    high: list[float]
    margin: list[float]  # beyond which an entry is far from that range

    @classmethod
    def measured(cls, benchmark: Benchmark, raw: Store, problem: Problem) -> Self:
        """`raw` is the training split in the user's units, and `problem` has its statistics."""
        metadata = benchmark.tasks("train")[0].storage.metadata
        codings = benchmark.spaces.observation_coding, benchmark.spaces.action_coding
        sizes = {f"{coding.name}_names": coding.row_size for coding in codings}
        names = (
            list(map(str, given)) if isinstance(given := metadata.get(key), list) and len(given) == size else None
            for key, size in sizes.items()
        )
        low, high = (each.numpy() for each in raw.observations.aminmax(dim=0))
        # A constant entry counts as having a deviation of 1. `raw` is rounded to float32, and observations need not be.
        margin = np.maximum(high - low, problem.observation_std) + np.spacing(np.maximum(abs(low), abs(high)))
        return cls(next(names), next(names), low.tolist(), high.tolist(), margin.tolist())

    @cached_property
    def near(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each entry that is not far."""
        return np.subtract(self.low, self.margin), np.add(self.high, self.margin)

    def observation_labels(self, layout: Spaces) -> list[str]:
        return self.observation_names or layout.observation_coding.places

    def action_labels(self, layout: Spaces) -> list[str]:
        return self.action_names or layout.action_coding.places

    def far_entries(self, observations: np.ndarray, layout: Spaces) -> dict[int, str]:
        """For (count, code) in the user's units: each entry that is ever far, with its worst value in words."""
        low, high = self.near
        if not np.count_nonzero(is_far := (observations < low) | (observations > high)):
            return {}
        excess = np.maximum(low - observations, observations - high)
        names, worst = self.observation_labels(layout), excess.argmax(0)
        labels = [names[entry] for entry in layout.observation_coding.continuous]  # no one-hot vector is ever far
        return {
            entry: f"{labels[entry]} is {observations[worst[entry], entry]:.6g}, "
            f"against about {self.low[entry]:.6g} to {self.high[entry]:.6g}"
            for entry in np.flatnonzero(is_far.any(0)).tolist()
        }


def listed(findings: list[str], most: int = 3) -> str:
    return "; ".join(findings[:most]) + (f"; and {len(findings) - most} more" if len(findings) > most else "")
