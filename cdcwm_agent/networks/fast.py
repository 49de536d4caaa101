"""Quicker forms of the costliest operations. Each computes what its plain form does, up to rounding."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# Below these sizes, converting to bfloat16 costs more than it saves.
LEAST_MULTIPLICATIONS, LEAST_WIDTH = 2**21, 32
CACHED_NUMBERS = 2**17  # a CPU works on blocks of this size, so that several passes cost one trip to memory


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


class MixedLinear(nn.Linear):
    """Large products run in bfloat16. Weights stay float32, as do narrow layers: raw inputs, values and actions."""

    def forward(self, x: Tensor) -> Tensor:
        large = x.numel() * self.out_features >= LEAST_MULTIPLICATIONS and min(self.weight.shape) >= LEAST_WIDTH
        if large and has_bfloat16(x.device):
            return functional.linear(x.bfloat16(), self.weight.bfloat16(), self.bias.bfloat16()).float()
        return functional.linear(x, self.weight, self.bias)


class CheapMish(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _Mish.apply(x) if x.is_cpu and x.numel() > 4096 else functional.mish(x)


class _Mish(torch.autograd.Function):
    """With p = sigmoid(−x), tanh(softplus(x)) is 2 / (1 + p²) − 1: one exponential, for torch's three."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        p = x.neg().sigmoid_()
        return torch.addcdiv(x, x, p.mul_(p).add_(1), value=-2, out=p).neg_()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # BRAC's gradient penalty differentiates this again
            return torch.autograd.grad(functional.mish(x), x, gradient, create_graph=True)[0]
        p = x.neg().sigmoid_()
        gate = (p * p).add_(1).reciprocal_().mul_(2).sub_(1)
        slope = torch.ops.aten.tanh_backward(torch.addcmul(x, x, p, value=-1, out=p), gate)
        return slope.add_(gate).mul_(gradient)


def exponentials_like(x: Tensor) -> Tensor:
    """Draws from Exp(1). On a CPU, NumPy is several times quicker; torch seeds it, so resuming stays exact."""
    if not x.is_cpu:
        return torch.empty_like(x).exponential_()
    generator = np.random.Generator(np.random.SFC64(int(torch.randint(2**62, ()))))
    return torch.from_numpy(generator.random(x.shape, np.float32)).clamp_(min=1e-20).log_().neg_()


class ScoreAndSample(torch.autograd.Function):
    """Cross-entropy and a straight-through Gumbel-softmax sample, from one softmax.

    Gumbel noise is −log E with E ~ Exp(1), so the noisy softmax is chances / E, normalised.
    Logits (row, code, codebook), true codes (row, codebook) and the codebook (channel, code) give
    errors (row,) and, with `sample`, the drawn codes (row, channel, codebook).
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, codes: Tensor, codebook: Tensor, sample: bool
    ) -> tuple[Tensor, Tensor | None]:
        ranks = torch.arange(logits.shape[1], device=logits.device, dtype=logits.dtype)[:, None]
        errors, drawn, ctx.blocks = [], [], []
        for block, true in zip(*(_blocks(part, logits) for part in (logits, codes[:, None])), strict=True):
            chances = block - block.amax(1, keepdim=True)
            true_logits = chances.gather(1, true)
            totals = chances.exp_().sum(1, keepdim=True)
            errors.append((totals.log() - true_logits).mean((1, 2)))
            soft = None
            if sample:
                noise = exponentials_like(chances)
                soft = chances / noise
                # Quicker than argmax, which is not vectorised.
                drawn.append(torch.ge(soft, soft.amax(1, keepdim=True), out=noise).mul_(ranks).amax(1).long())
                soft /= soft.sum(1, keepdim=True)
            ctx.blocks.append((chances.div_(totals), true, soft))
        ctx.codebook, ctx.shape = codebook, logits.shape
        if not sample:
            return torch.cat(errors), None
        choices = torch.cat(drawn)[:, None].expand(-1, len(codebook), -1)
        return torch.cat(errors), codebook.expand(len(logits), -1, -1).gather(2, choices)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_error: Tensor, by_drawn: Tensor) -> tuple[Tensor, None, None, None]:
        gradient, first = by_error.new_empty(ctx.shape), 0
        for chances, true, soft in ctx.blocks:
            rows = slice(first, first := first + len(chances))
            weights = by_error[rows, None, None] / ctx.shape[2]
            block = torch.mul(chances, weights, out=gradient[rows]).scatter_add_(1, true, -weights.expand_as(true))
            if soft is not None:
                pull = (ctx.codebook.T @ by_drawn[rows]).mul_(soft)
                block.add_(pull).addcmul_(soft, pull.sum(1, keepdim=True), value=-1)
        return gradient, None, None, None


def _blocks(rows: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
    return rows.split(max(CACHED_NUMBERS // logits[0].numel(), 1)) if logits.is_cpu else (rows,)
