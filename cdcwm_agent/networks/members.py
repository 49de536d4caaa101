"""An ensemble's perceptrons, computed side by side."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

DAMPING = 1e-4


class Members(nn.Module):
    """One perceptron for each member, on (member, batch, feature). A linear path makes linear physics easy."""

    def __init__(self, count: int, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        sizes = list(itertools.pairwise([inputs, *hidden, outputs]))
        self.weights = nn.ParameterList(torch.randn(count, *size) / math.sqrt(size[0]) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(count, 1, size[1]) for size in sizes)
        self.direct = nn.Parameter(torch.zeros(count, inputs, outputs))

    def last_hidden(self, inputs: Tensor) -> Tensor:
        features = inputs
        for weight, bias in list(zip(self.weights, self.biases, strict=True))[:-1]:
            features = functional.silu(torch.baddbmm(bias, features, weight))
        return features

    def forward(self, inputs: Tensor, linear_inputs: Tensor | None = None) -> Tensor:
        """The linear path may get the inputs in another basis."""
        curved = torch.baddbmm(self.biases[-1], self.last_hidden(inputs), self.weights[-1])
        return curved.baddbmm(inputs if linear_inputs is None else linear_inputs, self.direct)

    def solve(self, inputs: Tensor, targets: Tensor, weights: Tensor) -> None:
        """Fit the first outputs to `targets` by least squares, changing only the last layer and the linear path.

        Gradient steps hardly learn from a small dither, which is all that tells an action's effect from its cause.
        """
        errors = targets - self(inputs)[..., : targets.shape[-1]]
        terms = torch.cat([self.last_hidden(inputs), inputs, torch.ones_like(inputs[..., :1])], -1).double()
        weighted = (terms * (weights / weights.sum(1, keepdim=True))[..., None]).mT
        changes = torch.linalg.solve(
            weighted @ terms + DAMPING * torch.eye(terms.shape[-1]), weighted @ errors.double()
        )
        parts = self.weights[-1], self.direct, self.biases[-1]
        for part, change in zip(parts, changes.split([part.shape[1] for part in parts], 1), strict=True):
            part[..., : targets.shape[-1]] += change
