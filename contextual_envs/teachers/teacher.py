"""What every teacher is: behaviours from poor to expert that are told the task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation

# Observations (batch, observation) and standard normal noise (batch, action) to unclipped actions.
# Discrete actions are (batch,), and their noise is (batch, 1).
Policy = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Teacher(ABC):
    """Levels count from 0, the poorest, to `levels - 1`, the expert."""

    levels: int
    medium_level: int
    batch_size: int  # episodes run side by side
    reference_episodes = 5  # behind each of a dataset's reference returns
    description: dict[str, Any]  # for the recipe of the datasets that it makes

    @abstractmethod
    def policy(self, level: int, told: Sequence[Context], simulations: Sequence[Simulation]) -> Policy:
        """The behaviour for one batch of episodes, which have just been reset.

        Row i acts in `simulations[i]`, as if its task were `told[i]`.
        """

    def for_split(self, split: str) -> "Teacher":
        """The teacher that makes this split's data."""
        return self

    def mean_actions(self, level: int, observations: np.ndarray, told: Sequence[Context]) -> np.ndarray:
        """Unclipped, for observations (batch, observation) alone. A teacher that reads simulations overrides this."""
        return self.policy(level, told, ())(observations, np.zeros(1, np.float32))
