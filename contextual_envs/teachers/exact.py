"""A family's exact solution as a teacher, with random actions mixed in for the poorer levels."""

import math
from collections.abc import Sequence

import numpy as np

from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation
from contextual_envs.task_family import Solution
from contextual_envs.teachers.teacher import Policy, Teacher


class ExactTeacher(Teacher):
    """For discrete actions. At each step, a level takes a uniformly random one with the chance `noise[level]`."""

    levels, medium_level, batch_size = 8, 3, 10

    def __init__(self, solution: Solution, actions: int) -> None:
        self._best_action, self._actions = solution.best_action, actions
        ends = [-1, self.medium_level, self.levels - 1]
        self.noise = np.interp(range(self.levels), ends, [1, solution.medium_noise, 0]).round(6).tolist()
        self.description = {"kind": "exact", "noise": self.noise}

    def policy(self, level: int, told: Sequence[Context], simulations: Sequence[Simulation]) -> Policy:
        chance = self.noise[level]

        def choose(observation: np.ndarray, context: Context, noise: float) -> int:
            luck = math.erfc(abs(noise) / math.sqrt(2))  # uniform if the noise is normal, and 1 without any
            return int(self._actions * luck / chance) if luck < chance else self._best_action(observation, context)

        def act(observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
            return np.array(list(map(choose, observations, told, np.resize(noise, len(told)).tolist())))

        return act
