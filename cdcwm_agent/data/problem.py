"""What a method may know about a benchmark: sizes and statistics."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.scaling import Scaling


@dataclass(frozen=True)
class Problem:
    observation_size: int  # with the recent steps, if any join it
    action_size: int
    tasks: int  # that are trained on
    horizon: int  # the longest episode of the whole training split
    dynamics_vary: bool
    observation_mean: list[float]
    observation_std: list[float]
    reward_mean: float
    reward_std: float
    # [entry, low, high], in standard deviations, for the entries that hardly moved in the training data.
    observation_limits: list[list[float]] = field(default_factory=list)
    # Each parameter's value in each training task. Empty unless the method `is_told_the_task`.
    task_parameters: dict[str, list[Any]] = field(default_factory=dict)
    first_horizon: int = 0  # in a run that starts from another's weights, the horizon that those were made for
    # How many levels each discrete entry of an action has. Their one-hot vectors are the last numbers of an action.
    action_levels: list[int] = field(default_factory=list)
    recent: Recent = field(default_factory=Recent)
    # Of imported logs that name no family: the size of what is unforeseeable in each number of an action.
    dithers: list[float] = field(default_factory=list)
    first_dithers: list[float] | None = None  # as `first_horizon`

    def with_recent(self, recent: Recent) -> "Problem":
        """In place of the recent steps that it has."""
        size, copies = self.observation_size - self.recent.size, 1 + recent.length
        others = recent.size - size * recent.length  # actions and shares, which are never standardised
        return replace(
            self,
            observation_size=size + recent.size,
            observation_mean=self.observation_mean[:size] * copies + [0.0] * others,
            observation_std=self.observation_std[:size] * copies + [1.0] * others,
            recent=recent,
        )

    @property
    def of_newest(self) -> "Problem":
        """Without the recent steps."""
        return self.with_recent(Recent()) if self.recent.size else self

    def scaling(self, standardise: bool) -> Scaling:
        """Of the newest observation."""
        mean, std = np.array(self.of_newest.observation_mean), np.array(self.of_newest.observation_std)
        if not standardise:
            return Scaling(np.zeros_like(mean), np.ones_like(std))
        return Scaling(mean, std, self.observation_limits)

    @property
    def time_scale(self) -> int:
        """The horizon, for whatever gives weights their meaning."""
        return self.first_horizon or self.horizon
