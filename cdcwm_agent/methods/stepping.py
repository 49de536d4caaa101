"""A belief whose whole state is one row of numbers for each copy, so that it can be exported as a graph."""

from typing import Protocol

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Method, ZBelief


class Filter(Protocol):
    def fresh(self, copies: int) -> Tensor:
        """Zeros, (copy, state)."""

    def stepped(self, state: Tensor, steps: Transitions) -> Tensor:
        """The state after one transition of each copy."""

    def z_in(self, state: Tensor) -> Tensor:
        """(copy, z)"""


class SteppedBelief(ZBelief):
    """z comes from a filter that takes one transition at a time. Such a belief can be exported."""

    def __init__(self, method: Method, task_filter: Filter, copies: int) -> None:
        self.method, self.filter, self.state = method, task_filter, task_filter.fresh(copies)

    @property
    def z(self) -> Tensor:
        return self.filter.z_in(self.state)

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        if not self.frozen:
            stepped = self.filter.stepped(self.state, transitions)
            self.state = stepped if all(which.tolist()) else torch.where(which[:, None], stepped, self.state)
