"""Finite scalar quantisation (Mentzer et al., 2024)."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class FSQ(nn.Module):
    """Rounds a vector onto a grid in [−1, 1], with straight-through gradients.

    A vector of channels × codebooks numbers is laid out channel by channel. Keeping the long codebook axis
    last lets reductions over channels and codes vectorise.
    """

    half_widths: Tensor
    strides: Tensor
    codebook: Tensor

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        self.channels, self.codes = len(levels), math.prod(levels)
        half_widths = torch.tensor([level // 2 for level in levels], dtype=torch.float32)
        strides = torch.tensor([math.prod(levels[channel + 1 :]) for channel in range(self.channels)])
        grid = torch.tensor(list(itertools.product(*map(range, levels)))) / half_widths - 1
        self.register_buffer("half_widths", half_widths[:, None], persistent=False)
        self.register_buffer("strides", strides[:, None], persistent=False)
        self.register_buffer("codebook", grid.T.contiguous(), persistent=False)  # (channel, code)

    def forward(self, x: Tensor) -> Tensor:
        bounded = x.unflatten(-1, (self.channels, -1)).tanh()
        rounded = (bounded.detach() * self.half_widths).round() / self.half_widths
        return (rounded + (bounded - bounded.detach()) if x.requires_grad else rounded).flatten(-2)

    def indices(self, quantised: Tensor) -> Tensor:
        """(…, channels × codebooks) to each codebook's code, (…, codebooks)."""
        digits = ((quantised.unflatten(-1, (self.channels, -1)) + 1) * self.half_widths).round().long()
        return (digits * self.strides).sum(-2)

    def decode(self, weights: Tensor) -> Tensor:
        """One-hot codes (…, code, codebooks) to (…, channels × codebooks)."""
        return (self.codebook @ weights).flatten(-2)
