"""DreamerV3, with its recurrent state-space model."""

from cdcwm_agent.methods.dreamer.method import (
    DYNAMICS_WEIGHT,
    FREE_NATS,
    PERCENTILE_RATE,
    REPRESENTATION_WEIGHT,
    SLOW_CRITIC_RATE,
    Dreamer,
    DreamerSettings,
    FilteredState,
    lambda_returns,
)

__all__ = [
    "DYNAMICS_WEIGHT",
    "FREE_NATS",
    "PERCENTILE_RATE",
    "REPRESENTATION_WEIGHT",
    "SLOW_CRITIC_RATE",
    "Dreamer",
    "DreamerSettings",
    "FilteredState",
    "lambda_returns",
]
