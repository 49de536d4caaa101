"""Keeping only the latest transitions: their sum, or all of them for an encoder that sees a context at once."""

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Method, ZBelief


class SlidingSum:
    """The sum of each copy's latest `size` values.

    It is summed afresh each time, since subtracting a large value that leaves would wipe out the small ones.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._slots = self._next = torch.empty(0)

    def add(self, values: Tensor, which: Tensor) -> Tensor:
        """`values` and the sums are (copy, …). Only the copies in `which` take theirs."""
        if not len(self._slots):
            self._slots = values.new_zeros(len(values), self._size, *values.shape[1:])
            self._next = torch.zeros_like(which, dtype=torch.long)
        self._slots[which, self._next[which]] = values[which]
        self._next = (self._next + which) % self._size
        return self._slots.sum(1)


class WindowBelief(ZBelief):
    """Keeps each copy's latest `size` transitions, oldest first. z is their `z_of`, and zero before the first.

    The encoder never sees padding: copies that have seen different numbers of transitions are encoded apart.
    """

    def __init__(self, method: Method, copies: int, size: int, z_size: int) -> None:
        self.method, self._size = method, size
        self._window = Transitions.zeros(method.problem, copies, size, device=method.device)
        self._counts = torch.zeros(copies, dtype=torch.long, device=method.device)
        self._z = torch.zeros(copies, z_size, device=method.device)
        self._stale = torch.zeros(copies, dtype=torch.bool, device=method.device)

    @property
    @torch.no_grad()
    def z(self) -> Tensor:
        """Computed when it is needed, so that reading a long log costs one encoding."""
        for count in self._counts[self._stale].unique().tolist():
            alike = self._stale & (self._counts == count)
            context = Transitions(*(part[alike, -count:] for part in self._window))
            self._z = self._z.index_put((alike,), self.method.z_of(context))
        self._stale = torch.zeros_like(self._stale)
        return self._z

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        if self.frozen:
            return
        for kept, newest in zip(self._window, transitions, strict=True):
            kept[which] = torch.cat([kept[which, 1:], newest[which, None]], 1)
        self._counts = (self._counts + which).clamp(max=self._size)
        self._stale = self._stale | which


class SequenceBelief(WindowBelief):
    sequential = True
