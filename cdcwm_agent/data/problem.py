"""What a method may know about a benchmark: sizes and statistics, but no task's parameters."""

from dataclasses import dataclass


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
