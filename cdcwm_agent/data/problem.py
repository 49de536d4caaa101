"""What a method may know about a benchmark: sizes and statistics."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Problem:
    observation_size: int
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

    @property
    def time_scale(self) -> int:
        """The horizon, for whatever gives weights their meaning."""
        return self.first_horizon or self.horizon
