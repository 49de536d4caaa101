"""Many copies of one MuJoCo robot, with their rewards and observations computed at once.

Each subclass repeats its robot's formulas, operation for operation, and a test holds the two to the same bits. That is
why powers and logarithms go through Python: NumPy's round differently on some processors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from contextual_envs.batch import Batch, Rows
from contextual_envs.parameters import Context
from contextual_envs.physics import instability_counters


class MujocoBatch(Batch, ABC):
    def __init__(self, simulations: Sequence[Any], threads: int) -> None:
        super().__init__(simulations, threads)
        self.robot = simulations[0]
        self.physics = [(simulation.model, simulation.data) for simulation in simulations]
        self.qpos, self.qvel = self.rows(lambda data: data.qpos), self.rows(lambda data: data.qvel)
        self.ctrl = self.rows(lambda data: data.ctrl)
        self._warnings = [_warning_records(data).data for _, data in self.physics]
        self._no_warnings = bytes(sum(view.nbytes for view in self._warnings))
        self._contexts: list[Context] = []
        self.take_views()

    def rows(self, *parts: Callable[[mujoco.MjData], np.ndarray]) -> Rows:
        return Rows([part(data) for part in parts] for _, data in self.physics)

    def take_views(self) -> None:
        """Keep the `rows` that the formulas need."""

    def task_numbers(self, context: Context) -> Sequence[float]:
        """What the reward needs of a task. `self.task` has them as (number, copy)."""
        return ()

    @abstractmethod
    def advance(self, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `step`, once the controls are set."""

    def step(self, actions: np.ndarray, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (contexts := [simulation.context for simulation in self.simulations]) != self._contexts:
            self._contexts, self.task = contexts, np.array([self.task_numbers(context) for context in contexts]).T
        self.ctrl.write(actions)
        outcome = self.advance(copies, out)
        if b"".join(self._warnings) != self._no_warnings:
            for index in copies:
                self.simulations[index].check_stability()
        return outcome


def _warning_records(data: mujoco.MjData) -> np.ndarray:
    """The instability counters are strided. This is the contiguous memory from the first to the last."""
    counters = instability_counters(data)
    span = (len(counters) - 1) * counters.strides[0] // counters.itemsize + 1
    return np.lib.stride_tricks.as_strided(counters, (span,), (counters.itemsize,))
