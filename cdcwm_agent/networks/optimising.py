"""Optimisers that are saved with their owner, and slowly following copies of networks."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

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
        self._trained, self._full_rate, self._clip, self._span = list(parameters), rate, clip, span
        self.rate: float | Tensor = rate
        self._weight_decay, self._epsilon = weight_decay, epsilon
        self.memory: dict[str, list[Tensor]] = {}  # made at the first step, on the parameters' device
        self._penalties: list[Tensor] = []

    def include(self, parameters: Iterable[Tensor]) -> None:
        """Train these too. Only before the first step."""
        self._trained += parameters

    def trains(self, parameters: Sequence[Tensor]) -> bool:
        """Whether these are all of its parameters, in order."""
        return list(map(id, parameters)) == list(map(id, self._trained))

    def penalise(self, penalty: Tensor) -> None:
        """Add this to the next loss, in the same step of training. So a method can add a term to its learner's."""
        self._penalties.append(penalty)

    def minimise(self, loss: Tensor) -> None:
        """One step. Gradients reach this optimiser's parameters and no others."""
        minimise_together([self], loss)

    def descend(self, gradients: list[Tensor]) -> None:
        """One step, where the loss's gradients are known. Those of any penalties are added to them, in place."""
        if self._penalties:
            penalties, self._penalties = self._penalties, []
            added = torch.autograd.grad(sum(penalties[1:], penalties[0]), self._trained, allow_unused=True)
            for gradient, more in zip(gradients, added, strict=True):
                if more is not None:
                    gradient += more
        self._step(gradients)

    @torch.no_grad()
    def _step(self, gradients: list[Tensor]) -> None:
        trained = self._trained
        if self._clip is not None:
            torch._foreach_mul_(gradients, (self._clip / (nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1))
        if not self.memory:
            self.memory = {name: [torch.zeros_like(each) for each in trained] for name in ("means", "squares")}
            self.memory["steps"] = [torch.zeros((), device=trained[0].device)]
        self.memory["steps"][0] += 1
        # The kernel of torch.optim.AdamW, whose own bookkeeping would take a tenth of a small update.
        torch._fused_adamw_(
            trained,
            gradients,
            self.memory["means"],
            self.memory["squares"],
            [],
            self.memory["steps"] * len(trained),
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._weight_decay,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )

    def restore(self, memory: dict[str, list[Tensor]]) -> None:
        self.memory = {name: [each.to(self._trained[0].device) for each in saved] for name, saved in memory.items()}

    def tensors(self) -> list[Tensor]:
        """Its state, which `to` does not move."""
        held = [each for group in self.memory.values() for each in group]
        return [*held, self.rate] if isinstance(self.rate, Tensor) else held

    def hold_rate_in_a_tensor(self) -> None:
        """A graph would keep a Python number as it was at the capture."""
        self.rate = torch.tensor(float(self.rate), device=self._trained[0].device)

    def decay_rate(self, phase_progress: float) -> None:
        rate = self._full_rate * (1 + math.cos(math.pi * min(phase_progress / self._span, 1))) / 2
        self.rate = self.rate.fill_(rate) if isinstance(self.rate, Tensor) else rate


def minimise_together(optimisers: Sequence[Optimiser], loss: Tensor) -> None:
    """One step of each, from one backward pass. They may have their own rates, but share no parameter."""
    for optimiser in optimisers:
        while optimiser._penalties:
            loss = loss + optimiser._penalties.pop()
    trained = [each for optimiser in optimisers for each in optimiser._trained]
    gradients = iter(torch.autograd.grad(loss, trained, materialize_grads=True))
    for optimiser in optimisers:
        optimiser._step([next(gradients).contiguous() for _ in optimiser._trained])


def frozen_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def follow(target: nn.Module, source: nn.Module, rate: float) -> None:
    torch._foreach_lerp_(_parameters_of(target), _parameters_of(source), rate)


def _parameters_of(network: nn.Module) -> list[Tensor]:
    """As `parameters()`, which spends most of its time on their names."""
    modules: list[Any] = [network]
    for module in modules:
        modules += [each for each in module._modules.values() if each is not None]
    found = {id(each): each for module in modules for each in module._parameters.values() if each is not None}
    return list(found.values())
