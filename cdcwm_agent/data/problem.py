"""What a method may know about a benchmark: sizes and statistics, but no task's parameters."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    observation_size: int
    action_size: int
    tasks: int  # in the training split
    horizon: int  # the longest training episode
    dynamics_vary: bool
    observation_mean: list[float]
    observation_std: list[float]
    reward_mean: float
    reward_std: float
    # [entry, low, high], in standard deviations, for the entries that hardly moved in the training data.
    observation_limits: list[list[float]] = field(default_factory=list)
