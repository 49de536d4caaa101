"""MACAW's networks, which take one gradient step in each of many tasks at once."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.networks.mlp import LayerType

Weights = list[Tensor]  # for each layer, (task, input + 1, output); the last row is the bias
ACTIVATIONS: dict[LayerType, Any] = {"relu": torch.relu, "norm-mish": functional.mish, "norm-silu": functional.silu}


def inverse_softplus(value: float) -> float:
    return value + math.log(-math.expm1(-value))


class WeightTransform(nn.Module):
    """A layer whose weights are w = A·e + b. A step on A, e and b can change w by more than a step on w would."""

    def __init__(self, inputs: int, outputs: int, embedding: int, rate: float) -> None:
        super().__init__()
        self.shape, bound = (inputs + 1, outputs), inputs**-0.5
        self.embedding = nn.Parameter(torch.randn(embedding) / embedding**0.5)
        self.matrix = nn.Parameter(torch.empty(embedding, math.prod(self.shape)).uniform_(-bound, bound))
        self.offset = nn.Parameter(torch.zeros(math.prod(self.shape)))
        self.rates = nn.Parameter(torch.full((3,), inverse_softplus(rate)))  # of e, A and b, before a softplus

    def weights(self, tasks: int) -> Tensor:
        return (self.embedding @ self.matrix + self.offset).view(self.shape).expand(tasks, -1, -1)

    def stepped(self, gradients: Tensor) -> Tensor:
        """The weights after a step on all three, given a loss's gradients for each task's `weights`.

        The gradient for A is the outer product of those with e, so no task needs its own copy of A.
        """
        gradients, (embedding_rate, matrix_rate, offset_rate) = gradients.flatten(1), functional.softplus(self.rates)
        embeddings = self.embedding - embedding_rate * (gradients @ self.matrix.T)
        step_sizes = matrix_rate * (embeddings @ self.embedding)[:, None] + offset_rate
        return (torch.addmm(self.offset, embeddings, self.matrix) - step_sizes * gradients).view(-1, *self.shape)


class Adaptable(nn.Module):
    """Layers between those sizes. Hidden ones have no learned normalisation, so all of it adapts."""

    def __init__(self, sizes: Sequence[int], embedding: int, rate: float, kind: LayerType) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(WeightTransform(*each, embedding, rate) for each in itertools.pairwise(sizes))
        self.kind = kind

    def weights(self, tasks: int) -> Weights:
        return [layer.weights(tasks) for layer in self.layers]

    def stepped(self, loss: Tensor, weights: Weights) -> Weights:
        """`loss` is the sum of the tasks' own. In training, the step itself is differentiated."""
        gradients = torch.autograd.grad(loss, weights, create_graph=self.training)
        return [layer.stepped(each) for layer, each in zip(self.layers, gradients, strict=True)]

    def hidden(self, x: Tensor, weights: Weights) -> Tensor:
        """(task, sample, input) through those layers, each with its activation."""
        for each in weights:
            x = linear(x, each)
            x = ACTIVATIONS[self.kind](x if self.kind == "relu" else functional.layer_norm(x, x.shape[-1:]))
        return x


def linear(x: Tensor, weights: Tensor) -> Tensor:
    matrix, bias = weights.split([x.shape[-1], 1], 1)
    return torch.baddbmm(bias, x, matrix)
