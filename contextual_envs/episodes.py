"""An episode in memory, whether a teacher played it or a log held it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

MOST_EPISODES = 1_000_000  # per task
# The key, in an episode's infos, of the expert's mean action at each observation. The expert is told the true task.
PRIVILEGED_LABELS = "privileged_expert_action"


@dataclass(frozen=True)
class Episode:
    observations: np.ndarray  # (T + 1, observation)
    actions: np.ndarray  # (T, action)
    rewards: np.ndarray  # (T,)
    terminated: bool  # otherwise it was cut short
    metadata: dict[str, Any] = field(default_factory=dict)
    reports: dict[str, np.ndarray] = field(default_factory=dict)  # T + 1 rows each

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum(dtype=np.float64))
