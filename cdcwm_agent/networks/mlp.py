"""Multi-layer perceptrons in the papers' styles."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

LayerType = Literal["norm-mish", "norm-silu", "relu"]
Initialisation = Literal["small", "fan-in", "orthogonal"]
FEW_ROWS = 32  # too few for a backend to compute a layer in its own way


class Dense(nn.Linear):
    """A layer that a backend may compute in its own way."""


class MLP(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        is_acting = not torch.is_grad_enabled() and x.is_cpu and x.numel() <= FEW_ROWS * x.shape[-1]
        return through(self, x) if is_acting else super().forward(x)


def through(network: nn.Sequential, x: Tensor) -> Tensor:
    """By torch's own operations. On a few rows, calling a layer as a module takes as long as its arithmetic."""
    layer: Any
    for layer in network._modules.values():
        held = layer._parameters
        if layer._forward_pre_hooks or layer._forward_hooks:
            x = layer(x)
        elif type(layer) is nn.LayerNorm:
            x = torch.layer_norm(x, layer.normalized_shape, held["weight"], held["bias"], layer.eps)
        elif len(held) == 2 and (type(layer) is nn.Linear or isinstance(layer, Dense)):
            x = functional.linear(x, held["weight"], held["bias"])
        else:
            x = layer.forward(x)
    return x


class NormalisedMLP(MLP):
    """Hidden layers of Linear, LayerNorm and SiLU or Mish, and then a Linear. A backend may fuse them."""


@dataclass(frozen=True)
class Architecture:
    """How all of a run's networks are built, the policy learner's included. `fast` allows quicker kernels."""

    layers: LayerType
    initialisation: Initialisation
    width_scale: float
    fast: bool = False

    def scaled(self, width: int) -> int:
        return max(round(width * self.width_scale), 1)

    def mlp(self, inputs: int, hidden: Sequence[int], outputs: int) -> nn.Sequential:
        """A network with these hidden widths, times `width_scale`, and a linear output."""
        trunk = self.trunk(inputs, hidden)
        last = self._linear(self.scaled(hidden[-1]) if hidden else inputs, outputs)
        return (NormalisedMLP if self.fast and hidden and self.layers != "relu" else MLP)(*trunk, last)

    def trunk(self, inputs: int, hidden: Sequence[int]) -> nn.Sequential:
        """The hidden layers alone."""
        sizes = [inputs, *map(self.scaled, hidden)]
        modules: list[nn.Module] = []
        for before, after in itertools.pairwise(sizes):
            modules.append(self._linear(before, after))
            if self.layers == "relu":
                modules.append(nn.ReLU())
            else:
                modules += [nn.LayerNorm(after), nn.Mish() if self.layers == "norm-mish" else nn.SiLU()]
        return nn.Sequential(*modules)

    def _linear(self, inputs: int, outputs: int) -> nn.Linear:
        layer = (Dense if self.fast else nn.Linear)(inputs, outputs)
        if self.initialisation == "small":
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        elif self.initialisation == "orthogonal":
            nn.init.orthogonal_(layer.weight)
            nn.init.zeros_(layer.bias)
        return layer
