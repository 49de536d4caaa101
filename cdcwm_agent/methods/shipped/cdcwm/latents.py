"""The latent spaces of the C-DCWM paper's Figure 5: how a state is bounded, predicted and scored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.networks.fsq import FSQ

LatentKind = Literal[
    "fsq-ce", "fsq-mse", "fsq-cosine", "simnorm-mse", "simnorm-cosine", "continuous-mse", "continuous-cosine"
]
SIMNORM_GROUP = 8


class LatentSpace(nn.Module, ABC):
    """`output` below is what the dynamics network emits for a state: (…, output_size)."""

    bound: nn.Module
    output_size: int
    fast = False  # whether a backend may compute it in its own way

    @abstractmethod
    def advance(self, latent: Tensor, output: Tensor) -> Tensor:
        """The next latent state."""

    @abstractmethod
    def error(self, latent: Tensor, output: Tensor, target: Tensor) -> Tensor:
        """The consistency loss against the true next latent state, (…)."""

    def step(self, latent: Tensor, output: Tensor, target: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        """The error and the next latent state. After the `last` step none is needed, and it stays as it is."""
        return self.error(latent, output, target), latent if last else self.advance(latent, output)


class Categorical(LatentSpace):
    """The paper's choice: logits over each codebook's codes, scored by cross-entropy."""

    bound: FSQ

    def __init__(self, size: int, bound: FSQ) -> None:
        super().__init__()
        self.bound = bound
        self.output_size = size // self.bound.channels * self.bound.codes

    def advance(self, latent: Tensor, output: Tensor) -> Tensor:
        """A straight-through Gumbel-softmax sample, at temperature 1."""
        logits = output.unflatten(-1, (self.bound.codes, -1))
        noisy = logits - torch.rand_like(logits).clamp_(min=1e-20).log_().neg_().log_()
        drawn = self.bound.codebook[:, noisy.detach().max(-2).indices].movedim(0, -2).flatten(-2)
        if not output.requires_grad:
            return drawn
        soft = self.bound.decode(noisy.softmax(-2))
        return drawn + (soft - soft.detach())

    def error(self, latent: Tensor, output: Tensor, target: Tensor) -> Tensor:
        log_chances = output.unflatten(-1, (self.bound.codes, -1)).log_softmax(-2)
        codes = self.bound.indices(target).unsqueeze(-2).expand(*log_chances.shape[:-2], 1, -1)
        return -log_chances.gather(-2, codes).mean((-2, -1))


class Regressed(LatentSpace):
    """The dynamics predict a residual on the current state, scored by squared error or by cosine."""

    def __init__(self, size: int, bound: nn.Module, cosine: bool, bounds_predictions: bool = True) -> None:
        super().__init__()
        self.bound, self.output_size, self.cosine, self.bounds_predictions = bound, size, cosine, bounds_predictions

    def advance(self, latent: Tensor, output: Tensor) -> Tensor:
        return self.bound(latent + output) if self.bounds_predictions else latent + output

    def error(self, latent: Tensor, output: Tensor, target: Tensor) -> Tensor:
        return self._distance(self.advance(latent, output), target)

    def step(self, latent: Tensor, output: Tensor, target: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        predicted = self.advance(latent, output)
        return self._distance(predicted, target), latent if last else predicted

    def _distance(self, predicted: Tensor, target: Tensor) -> Tensor:
        if self.cosine:
            # An all-zero code has no direction; the floor on its norm keeps the gradient in bounds.
            return 1 - functional.cosine_similarity(predicted, target, dim=-1, eps=1e-2)
        return (predicted - target).square().mean(-1)


class SimNorm(nn.Module):
    """A softmax over each group of eight numbers (Hansen et al., 2024)."""

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (-1, SIMNORM_GROUP)).softmax(-1).flatten(-2)


def latent_space(
    kind: LatentKind, size: int, levels: Sequence[int], fast: bool = False, bounds_predictions: bool = True
) -> LatentSpace:
    bound, loss = kind.split("-")
    bounds = {"fsq": FSQ(levels), "simnorm": SimNorm(), "continuous": nn.Identity()}
    regressed = Regressed(size, bounds[bound], loss == "cosine", bounds_predictions)
    space = Categorical(size, FSQ(levels)) if loss == "ce" else regressed
    space.fast = fast
    return space
