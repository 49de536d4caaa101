"""A fixed number of transitions that stand for all those seen, for beliefs that read a context at once."""

import random

import torch
from torch import Tensor

from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Transitions


class Reservoir:
    """Reservoir sampling for each copy: `kept` is (copy, slot), and fills from the first slot.

    Each draw is seeded by the count so far, so the same experience always leaves the same sample.
    """

    def __init__(self, problem: Problem, copies: int, size: int, device: torch.device) -> None:
        self.kept = Transitions.zeros(problem, copies, size, device=device)
        self.seen = torch.zeros(copies, dtype=torch.long, device=device)
        self._slots = torch.arange(size, device=device)

    @property
    def filled(self) -> Tensor:
        """(copy, slot)"""
        return self._slots < self.seen[:, None]

    def add(self, transitions: Transitions, which: Tensor) -> Tensor:
        """Offers one transition to each copy in `which`. Returns the (copy, slot) mask of where they went."""
        drawn = self.seen.new_tensor([int(random.Random(seen).random() * (seen + 1)) for seen in self.seen.tolist()])
        taken = which[:, None] & (self._slots == self.seen.where(self.seen < len(self._slots), drawn)[:, None])
        rows, slots = taken.nonzero(as_tuple=True)
        for kept, newest in zip(self.kept, transitions, strict=True):
            kept[rows, slots] = newest[rows]
        self.seen = self.seen + which
        return taken
