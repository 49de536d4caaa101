"""A whole network as one node of the graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.networks.mlp import Dense, NormalisedMLP
from cdcwm_agent.runtime.cpu.calling import suits_kernels
from cdcwm_agent.runtime.cpu.elementary import Floats
from cdcwm_agent.runtime.cpu.layers import Layers
from cdcwm_agent.runtime.cpu.products import suits_bfloat16


def is_as_built(network: nn.Sequential) -> bool:
    """A method may have added layers or taken a slice, which the kernels would not notice."""
    kinds = [Dense if isinstance(module, Dense) else type(module) for module in network]
    depth = len(kinds) // 3
    return depth > 0 and any(kinds == [Dense, nn.LayerNorm, last] * depth + [Dense] for last in (nn.SiLU, nn.Mish))


class MixedLinear(Dense):
    """Large products run in bfloat16. Weights stay float32."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and suits_bfloat16(x.shape[:-1].numel(), self.in_features, self.out_features):
            return functional.linear(x.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()).float()
        return super().forward(x)


class FusedNetwork(NormalisedMLP):
    _addresses: list[int] | None = None

    def __getitem__(self, index: Any) -> Any:
        """A slice is no longer the whole network that the kernels expect."""
        return nn.Sequential(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    def forward(self, x: Tensor) -> Tensor:
        first: Any = next(iter(self))
        is_large = suits_kernels(x, x.shape[:-1].numel() * first.out_features)
        if not is_large or x.shape[-1] != first.in_features:  # for torch to say what is wrong
            return super().forward(x)
        parameters, layers = self.parameters_and_layers()
        if torch.is_grad_enabled():
            if x.requires_grad:  # `_is_wanted` takes long over a leaf that is wanted, so a view comes first
                parameters[0] = parameters[0].view_as(parameters[0])
            return _Network.apply(x, layers, *parameters)
        return _shaped_as(x, layers.forward(_rows(x), False)[0])

    def parameters_and_layers(self) -> tuple[list[Any], Layers]:
        """Making the views costs as much as a small layer, so they are kept until the parameters move."""
        parameters: list[Any] = [each for module in self for each in module._parameters.values()]
        if [each.data_ptr() for each in parameters] != self._addresses:
            views = [each.detach().contiguous().numpy() for each in parameters]
            self._layers = Layers(views, isinstance(self[2], nn.Mish))
            self._addresses = [each.ctypes.data for each in views]  # so a view that had to be a copy is made again
        return parameters, self._layers


def _rows(x: Tensor) -> Floats:
    return x.contiguous().numpy().reshape(-1, x.shape[-1])


def _shaped_as(x: Tensor, rows: Floats) -> Tensor:
    return torch.from_numpy(rows.reshape(*x.shape[:-1], -1))


class _Network(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layers: Layers, *parameters: Tensor) -> Tensor:
        ctx.save_for_backward(x, *parameters)
        ctx.layers, ctx.rows = layers, _rows(x)
        out, ctx.tape = layers.forward(ctx.rows, True)
        return _shaped_as(x, out)

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            by_input, *rest = _differentiable_gradients(by_output, ctx.layers.mish, *ctx.saved_tensors)
            return by_input, None, *rest
        to_input, _, *trained = ctx.needs_input_grad
        to_parameters = not to_input or any(_is_wanted(node) for node, _ in ctx.next_functions[1:])
        by_rows, gradients = ctx.layers.backward(ctx.rows, ctx.tape, _rows(by_output), to_input, to_parameters)
        by_parameters = map(torch.from_numpy, gradients) if to_parameters else [None] * len(trained)
        return _shaped_as(by_output, by_rows) if to_input else None, None, *by_parameters


def _is_wanted(node: Any) -> bool:
    """Whether this backward pass asks for a parameter's gradient. One that only passes through the network does not."""
    try:
        return node is not None and torch._C._will_engine_execute_node(node)
    except RuntimeError:  # torch's answer for a leaf whose gradient `autograd.grad` returns
        return True


def _differentiable_gradients(gradient: Tensor, mish: bool, *inputs: Tensor) -> list[Tensor | None]:
    """For a second-order gradient, the network is computed again with torch's own operations."""
    # Views, so that these are partial derivatives even where the input was itself computed from the parameters.
    x, *parameters = views = [each.view_as(each) for each in inputs]
    for start in range(0, len(parameters) - 2, 4):
        weight, bias, gain, shift = parameters[start : start + 4]
        x = functional.layer_norm(functional.linear(x, weight, bias), bias.shape, gain, shift)
        x = functional.mish(x) if mish else functional.silu(x)
    wanted = [each for each in views if each.requires_grad]
    found = iter(torch.autograd.grad(functional.linear(x, *parameters[-2:]), wanted, gradient, create_graph=True))
    return [next(found) if each.requires_grad else None for each in views]
