"""Quicker forms of the costliest operations, on a CPU. Each computes what its plain form does, up to rounding."""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.shipped.cdcwm.latents import Categorical, LatentSpace
from cdcwm_agent.networks.fsq import FSQ
from cdcwm_agent.networks.mlp import Dense, NormalisedMLP
from cdcwm_agent.runtime import kernels

LEAST_NUMBERS = 2**13  # in a tensor, for a kernel to repay the seconds that compiling it takes
NUMBERS_PER_THREAD = 2**17
LEAST_MULTIPLICATIONS, LEAST_WIDTH = 2**26, 32  # for a product to repay converting it to bfloat16
LEAST_ONEDNN_SIDE = 64  # oneDNN takes longer to start


Network = TypeVar("Network", bound=nn.Module)


def accelerated(network: Network) -> Network:
    """Gives the parts that were built as `fast` their quicker forms, in place. Weights keep their names."""
    for module in network.modules():
        if type(module) is Dense:
            module.__class__ = MixedLinear
        elif type(module) is NormalisedMLP and _is_as_built(module):
            module.__class__ = FusedNetwork
        elif isinstance(module, LatentSpace) and module.fast:
            if type(module.bound) is FSQ:
                module.bound.__class__ = FusedFSQ
            if type(module) is Categorical:
                module.__class__ = FusedCategorical
    return network


def _is_as_built(network: nn.Sequential) -> bool:
    """A method may have added layers or taken a slice, which the kernels would not notice."""
    kinds = [Dense if isinstance(module, Dense) else type(module) for module in network]
    depth = len(kinds) // 3
    return depth > 0 and any(kinds == [Dense, nn.LayerNorm, last] * depth + [Dense] for last in (nn.SiLU, nn.Mish))


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether it is a CPU that multiplies bfloat16 itself; emulating that is slower than float32."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@functools.cache
def prefers_onednn() -> bool:
    """torch multiplies through MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it.

    That pays from Zen 5, the first of them with VP2INTERSECT. Zen 4 takes two turns over a 512-bit vector.
    """
    processor = torch.cpu.get_capabilities()
    is_zen_5 = "AMD" in processor.get("cpu_name", "") and processor.get("avx512_vp2intersect", False)
    return is_zen_5 and torch.backends.mkldnn.is_available()


def suits_kernels(x: Tensor, numbers: int) -> bool:
    return numbers >= LEAST_NUMBERS and x.is_cpu and x.dtype == torch.float32


def _suits_bfloat16(x: Tensor, weight: Tensor) -> bool:
    """Narrow layers stay float32: those of raw inputs, values and actions."""
    large = x.numel() * weight.shape[0] >= LEAST_MULTIPLICATIONS
    return large and min(weight.shape) >= LEAST_WIDTH and has_bfloat16(x.device)


class MixedLinear(Dense):
    """Large products run in bfloat16. Weights stay float32."""

    def forward(self, x: Tensor) -> Tensor:
        if _suits_bfloat16(x, self.weight):
            return functional.linear(x.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()).float()
        return super().forward(x)


class _Layer(NamedTuple):
    """Views of a layer's parameters. The last layer has no gain and no shift."""

    weight: Tensor
    transposed: Tensor
    vectors: list[np.ndarray]  # bias, gain, shift


class FusedNetwork(NormalisedMLP):
    _addresses: list[int] | None = None

    def __getitem__(self, index: Any) -> Any:
        """A slice is no longer the whole network that the kernels expect."""
        return nn.Sequential(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    def forward(self, x: Tensor) -> Tensor:
        modules: list[Any] = list(self)
        if not suits_kernels(x, x.numel() // x.shape[-1] * modules[0].out_features):
            return super().forward(x)
        parameters: list[Any] = [each for module in modules for each in module._parameters.values()]
        # Making the views costs as much as a small layer, so they are kept until the parameters move.
        if (addresses := [each.data_ptr() for each in parameters]) != self._addresses:
            groups = (
                [each.detach() for each in parameters[start : start + 4]] for start in range(0, len(addresses), 4)
            )
            self._layers = [_Layer(weight, weight.T, _arrays(*vectors)) for weight, *vectors in groups]
            self._addresses, self._mish = addresses, isinstance(modules[2], nn.Mish)
        if torch.is_grad_enabled():
            return _Network.apply(x, self._layers, self._mish, *parameters)
        return _forward(x, self._layers, self._mish)


def _forward(x: Tensor, layers: list[_Layer], mish: bool, tape: list[Any] | None = None) -> Tensor:
    rows = x.reshape(-1, x.shape[-1])
    for weight, transposed, vectors in layers[:-1]:
        out = _product(rows, transposed, _suits_bfloat16(rows, weight))
        scales, normalised = np.empty(len(rows), np.float32), _empty(*(0, 0) if tape is None else out.shape)
        _over_rows(kernels.finish_layer, out.numpy(), *vectors, mish, scales, normalised)
        if tape is not None:
            tape.append((rows, (normalised, *vectors[1:], mish, scales)))
        rows = out
    if tape is not None:
        tape.append((rows, None))
    weight, transposed, (bias,) = layers[-1]
    out = _product(rows, transposed, _suits_bfloat16(rows, weight))
    return out.add_(torch.from_numpy(bias)).view(*x.shape[:-1], -1)


class _Network(torch.autograd.Function):
    """A whole network as one node of the graph."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layers: list[_Layer], mish: bool, *parameters: Tensor) -> Tensor:
        ctx.layers, ctx.shape, ctx.mish, ctx.tape = layers, x.shape, mish, []
        ctx.save_for_backward(x, *parameters)
        return _forward(x, layers, mish, ctx.tape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            by_input, *rest = _differentiable_gradients(gradient, ctx.mish, *ctx.saved_tensors)
            return by_input, None, None, *rest
        gradient = gradient.reshape(-1, gradient.shape[-1])
        by_parameters = [gradient.sum(0)]
        for depth in reversed(range(len(ctx.layers))):
            (rows, norm), weight = ctx.tape[depth], ctx.layers[depth].weight
            if norm is not None:
                sums = _over_rows(kernels.finish_layer_backward, gradient.numpy(), *norm)
                by_parameters[:0] = map(torch.from_numpy, functools.reduce(np.add, sums))
            if rounded := _suits_bfloat16(rows, weight):
                gradient = gradient.bfloat16()
            by_parameters.insert(0, _product(gradient.T, rows, rounded))
            if depth or ctx.needs_input_grad[0]:
                gradient = _product(gradient, weight, rounded)
        return gradient.view(ctx.shape) if ctx.needs_input_grad[0] else None, None, None, *by_parameters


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


class FusedCategorical(Categorical):
    def step(self, latent: Tensor, output: Tensor, target: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        if not suits_kernels(output, output.numel()):
            return super().step(latent, output, target, last)
        codes = self.bound.indices(target).flatten(0, -2)
        logits = output.reshape(len(codes), self.bound.codes, -1)
        errors, drawn = ScoreAndSample.apply(logits, codes, self.bound.codebook, not last)
        return errors.view(latent.shape[:-1]), latent if last else drawn.view(latent.shape)


class FusedFSQ(FSQ):
    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad or not suits_kernels(x, x.numel()):
            return super().forward(x)
        grouped, out = x.reshape(-1, self.channels, x.shape[-1] // self.channels), torch.empty(x.shape)
        _over_rows(kernels.quantise, *_arrays(grouped, self.half_widths, out.view(grouped.shape)))
        return out


class ScoreAndSample(torch.autograd.Function):
    """Cross-entropy and a straight-through Gumbel-softmax sample, from one softmax.

    Logits (row, code, codebook), true codes (row, codebook) and the codebook (channel, code) give
    errors (row,) and the drawn codes (row, channel, codebook), which have no rows without `sample`.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, codes: Tensor, codebook: Tensor, sample: bool) -> tuple[Tensor, Tensor]:
        rows, _, books = logits.shape
        ctx.seed = noise_seed() if sample else 0
        ctx.save_for_backward(logits, codes, codebook)
        errors, drawn = torch.empty(rows), torch.empty(rows * sample, len(codebook), books)
        _over_rows(kernels.score_and_sample, *_arrays(logits, codes, codebook), ctx.seed, *_arrays(errors, drawn))
        return errors, drawn

    @staticmethod
    def backward(ctx: Any, by_error: Tensor, by_drawn: Tensor) -> tuple[Tensor, None, None, None]:
        if torch.is_grad_enabled():
            raise UsageError(
                "The fast form of sampling codes has no second-order gradient. Give --model.arithmetic plain."
            )
        saved = ctx.saved_tensors
        gradient = torch.empty(saved[0].shape)
        _over_rows(
            kernels.score_and_sample_backward, *_arrays(*saved), ctx.seed, *_arrays(by_error, by_drawn, gradient)
        )
        return gradient, None, None, None


def noise_seed() -> int:
    """From torch's stream, so that resuming stays exact."""
    return int(torch.randint(2**32, ()))


def _product(left: Tensor, right: Tensor, rounded: bool) -> Tensor:
    if rounded:
        return (left.bfloat16() @ right.bfloat16()).float()
    if prefers_onednn() and min(len(left), *right.shape) >= LEAST_ONEDNN_SIDE:
        return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")
    return torch.mm(left, right)


def _empty(*shape: int) -> np.ndarray:
    """Unlike NumPy's own, torch's memory starts on a cache line."""
    return torch.empty(shape).numpy()


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy() for tensor in tensors]


def _over_rows(kernel: Callable[..., Any], rows: np.ndarray, *others: Any) -> list[Any]:
    """The kernel's results, one for each of torch's threads that the rows give enough work."""
    threads = min(torch.get_num_threads(), rows.size // NUMBERS_PER_THREAD)
    if threads <= 1:
        return [kernel(0, len(rows), rows, *others)]
    shares = itertools.pairwise(len(rows) * part // threads for part in range(threads + 1))
    return list(_pool().map(lambda share: kernel(*share, rows, *others), shares))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()
