"""Quicker forms of the costliest operations. Each computes what its plain form does, up to rounding."""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from cdcwm_agent.networks import kernels
from cdcwm_agent.networks.fsq import FSQ

LEAST_NUMBERS = 2**13  # in a tensor, for a kernel to repay the seconds that compiling it takes
NUMBERS_PER_THREAD = 2**17
LEAST_MULTIPLICATIONS, LEAST_WIDTH = 2**26, 32  # for a product to repay converting it to bfloat16
LEAST_ONEDNN_SIDE = 64  # oneDNN takes longer to start


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@functools.cache
def prefers_onednn() -> bool:
    """torch multiplies through MKL, which leaves AVX-512 unused on AMD's processors. oneDNN uses it.

    That pays from Zen 5, the first of them with VP2INTERSECT. Zen 4 takes two turns over a 512-bit vector.
    """
    processor = torch.cpu.get_capabilities()
    is_zen_5 = "AMD" in processor["cpu_name"] and processor.get("avx512_vp2intersect", False)
    return is_zen_5 and torch.backends.mkldnn.is_available()


def suits_kernels(x: Tensor, numbers: int) -> bool:
    return numbers >= LEAST_NUMBERS and x.is_cpu and x.dtype == torch.float32


def _suits_bfloat16(x: Tensor, weight: Tensor) -> bool:
    """Narrow layers stay float32: those of raw inputs, values and actions."""
    large = x.numel() * weight.shape[0] >= LEAST_MULTIPLICATIONS
    return large and min(weight.shape) >= LEAST_WIDTH and has_bfloat16(x.device)


class MixedLinear(nn.Linear):
    """Large products run in bfloat16. Weights stay float32."""

    def forward(self, x: Tensor) -> Tensor:
        if _suits_bfloat16(x, self.weight):
            return nn.functional.linear(x.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()).float()
        return super().forward(x)


class _Layer(NamedTuple):
    """Views of a layer's parameters. The last layer has no gain and no shift."""

    weight: Tensor
    transposed: Tensor
    vectors: list[np.ndarray]  # bias, gain, shift


class FusedNetwork(nn.Sequential):
    """Hidden layers of Linear, LayerNorm and SiLU or Mish, and then a Linear. It can be differentiated only once."""

    def __init__(self, *modules: Any) -> None:
        super().__init__(*modules)
        self._mish, self._width = isinstance(modules[2], nn.Mish), modules[0].out_features
        self._addresses: list[int] = []

    def forward(self, x: Tensor) -> Tensor:
        if not suits_kernels(x, x.numel() // x.shape[-1] * self._width):
            return super().forward(x)
        parameters: list[Any] = [each for module in self for each in module._parameters.values()]
        # Making the views costs as much as a small layer, so they are kept until the parameters move.
        if (addresses := [each.data_ptr() for each in parameters]) != self._addresses:
            groups = (
                [each.detach() for each in parameters[start : start + 4]] for start in range(0, len(addresses), 4)
            )
            self._layers = [_Layer(weight, weight.T, _arrays(*vectors)) for weight, *vectors in groups]
            self._addresses = addresses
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
        ctx.layers, ctx.shape, ctx.tape = layers, x.shape, []
        return _forward(x, layers, mish, ctx.tape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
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
    @once_differentiable
    def backward(ctx: Any, by_error: Tensor, by_drawn: Tensor) -> tuple[Tensor, None, None, None]:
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
