"""Optimisers that are saved with their owner, and slowly following copies of networks."""

import copy
import math
from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

Network = TypeVar("Network", bound=nn.Module)


class Optimiser(nn.Module):
    """Adam, or AdamW with `weight_decay`. Being a module lets the training loop find, schedule and save it.

    `span` is the share of its phase for which it is used, over which a decaying rate reaches zero.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        rate: float,
        weight_decay: float = 0.0,
        clip: float | None = None,
        epsilon: float = 1e-8,
        span: float = 1.0,
    ) -> None:
        super().__init__()
        self._trained, self._rate, self._clip, self._span = list(parameters), rate, clip, span
        self.adam = torch.optim.AdamW(self._trained, rate, eps=epsilon, weight_decay=weight_decay, fused=True)

    def minimise(self, loss: Tensor, keep_graph: bool = False) -> None:
        """One step. Gradients reach this optimiser's parameters and no others."""
        for parameter in self._trained:
            parameter.grad = None
        loss.backward(inputs=self._trained, retain_graph=keep_graph)
        if self._clip is not None:
            nn.utils.clip_grad_norm_(self._trained, self._clip)
        self.adam.step()

    def decay_rate(self, phase_progress: float) -> None:
        self.adam.param_groups[0]["lr"] = self._rate * (1 + math.cos(math.pi * min(phase_progress / self._span, 1))) / 2


def frozen_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, source: nn.Module, rate: float) -> None:
    torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), rate)
