"""Many networks of one shape, computed together. They share no weight, and no number passes between them."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

NORM_EPSILON = 1e-5  # as in nn.LayerNorm

# A parameter of a stack, and how to view one network's part of it, or of any tensor of its shape.
Part = tuple[nn.Parameter, Callable[[Tensor], Tensor]]


class StackedNetworks(nn.Module):
    """Two hidden layers each, with weights from each network's generator. Tensors are (network, batch, feature).

    With dropout, which acts on the first hidden layer, both also have LayerNorm.
    """

    def __init__(
        self, generators: Sequence[torch.Generator], inputs: int, width: int, outputs: int, has_dropout: bool = False
    ) -> None:
        super().__init__()
        self.first = _Linear(generators, inputs, width)
        self.first_activation = _NormalisedReLU(len(generators), width) if has_dropout else nn.ReLU(inplace=True)
        self.second = _Linear(generators, width, width)
        self.second_activation = _NormalisedReLU(len(generators), width) if has_dropout else nn.ReLU(inplace=True)
        self.last = _Linear(generators, width, outputs)
        self._places = (0, 2, 4, 5, 7) if has_dropout else range(5)  # of those layers in a Sequential

    def forward(self, inputs: Tensor, dropout_mask: Tensor | None = None) -> Tensor:
        hidden = self.first(inputs)
        hidden = self.first_activation(hidden if dropout_mask is None else hidden.mul_(dropout_mask))
        return self.last(self.second_activation(self.second(hidden)))

    def frozen(self, networks: slice) -> "StackedNetworks":
        """Those networks, with weights that are views of these and take no gradient."""
        return copy.deepcopy(
            self, {id(each): nn.Parameter(each.detach()[networks], False) for each in self.parameters()}
        )

    def parts(self, network: int) -> Iterator[tuple[str, Part]]:
        """With the names, order and shapes that the network would have as an `nn.Sequential` of torch's layers."""
        for place, layer in zip(self._places, self.children(), strict=True):
            for name, parameter in layer.named_parameters():
                if isinstance(layer, _Linear) and name == "weight":
                    yield f"{place}.{name}", (parameter, lambda stack: stack[network].T)
                else:
                    yield f"{place}.{name}", (parameter, lambda stack: stack[network, 0])


class _Linear(nn.Module):
    def __init__(self, generators: Sequence[torch.Generator], inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(len(generators), inputs, outputs))
        self.bias = nn.Parameter(torch.empty(len(generators), 1, outputs))
        bound = 1 / math.sqrt(inputs)  # as in nn.Linear
        for parameter in (self.weight, self.bias):
            for own, generator in zip(parameter.detach(), generators, strict=True):
                own.uniform_(-bound, bound, generator=generator)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.weight.shape[-1] == 1:  # a product with one column is several times slower
            return (inputs * self.weight.mT).sum(-1, keepdim=True) + self.bias
        return torch.baddbmm(self.bias, inputs, self.weight)


class _NormalisedReLU(nn.Module):
    def __init__(self, networks: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(networks, 1, width))
        self.bias = nn.Parameter(torch.zeros(networks, 1, width))

    def forward(self, inputs: Tensor) -> Tensor:
        return _LayerNormThenReLU.apply(inputs, self.weight, self.bias)


class _LayerNormThenReLU(torch.autograd.Function):
    """Mostly in place. On narrow layers it takes about half the time of torch's own."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        centred = inputs - inputs.mean(-1, keepdim=True)
        variance = torch.linalg.vector_norm(centred, dim=-1, keepdim=True).square_().div_(inputs.shape[-1])
        scale = variance.add_(NORM_EPSILON).rsqrt_()
        normalised = centred.mul_(scale)
        outputs = torch.addcmul(bias, normalised, weight).relu_()
        context.save_for_backward(normalised, scale, weight, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        normalised, scale, weight, outputs = context.saved_tensors
        gradient, of_weight, of_bias = torch.ops.aten.threshold_backward(gradient, outputs, 0), None, None
        if context.needs_input_grad[1]:
            of_weight, of_bias = (gradient * normalised).sum(1, keepdim=True), gradient.sum(1, keepdim=True)
        moments = torch.zeros_like(scale), torch.ones_like(scale)  # of `normalised`
        of_normalised, _, _ = torch.ops.aten.native_layer_norm_backward(
            gradient.mul_(weight), normalised, weight.shape[-1:], *moments, None, None, [True, False, False]
        )
        return of_normalised.mul_(scale), of_weight, of_bias
