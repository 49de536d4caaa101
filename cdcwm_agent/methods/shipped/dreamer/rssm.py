"""DreamerV3's parts (Hafner et al., 2025): the recurrent state-space model, symlog and two-hot regression."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.networks.mlp import Architecture

UNIFORM_MIX = 0.01
SYMLOG_LIMIT = 20.0


def symlog(x: Tensor) -> Tensor:
    return x.sign() * x.abs().log1p()


def symexp(x: Tensor) -> Tensor:
    return x.sign() * x.abs().expm1()


class TwoHot(nn.Module):
    """Predicts a number as a distribution over bins in symlog space. It starts out predicting zero."""

    bins: Tensor

    def __init__(self, architecture: Architecture, inputs: int, hidden: tuple[int, ...], bins: int) -> None:
        super().__init__()
        self.network = architecture.mlp(inputs, hidden, bins)
        for parameter in self.network[-1].parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("bins", torch.linspace(-SYMLOG_LIMIT, SYMLOG_LIMIT, bins), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return symexp(self.network(features).softmax(-1) @ self.bins)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy against the two bins around each target, (…). Targets may have extra leading axes."""
        place = (symlog(targets).clamp(-SYMLOG_LIMIT, SYMLOG_LIMIT) + SYMLOG_LIMIT) / (self.bins[1] - self.bins[0])
        below = place.floor().clamp(max=len(self.bins) - 2)
        log_chances = self.network(features).log_softmax(-1).expand(*targets.shape, -1)
        lower, upper = log_chances.gather(-1, torch.stack([below, below + 1], -1).long()).unbind(-1)
        return -torch.lerp(lower, upper, place - below)


class State(NamedTuple):
    memory: Tensor  # h
    code: Tensor  # z: one-hot variables, flattened

    def features(self) -> Tensor:
        return torch.cat(self, -1)


class RSSM(nn.Module):
    def __init__(
        self,
        architecture: Architecture,
        action_size: int,
        embedding_size: int,
        width: int,
        variables: int,
        classes: int,
    ) -> None:
        super().__init__()
        self.classes, self.memory_size = classes, architecture.scaled(width)
        self.feature_size = self.memory_size + variables * classes
        self.input = architecture.trunk(variables * classes + action_size, [width])
        self.gates = nn.Sequential(
            nn.Linear(2 * self.memory_size, 3 * self.memory_size, bias=False),
            nn.LayerNorm(3 * self.memory_size),
        )
        self.prior_head = architecture.mlp(self.memory_size, [width], variables * classes)
        self.posterior_head = architecture.mlp(self.memory_size + embedding_size, [width], variables * classes)
        self.initial_memory = nn.Parameter(torch.zeros(self.memory_size))

    def initial(self, batch: int) -> State:
        memory = self.initial_memory.tanh().expand(batch, -1)
        return State(memory, self.draw(self.prior(memory), sample=False))

    def advance(self, state: State, actions: Tensor) -> Tensor:
        """The next memory."""
        inputs = self.input(torch.cat([state.code, actions], -1))
        reset, candidate, update = self.gates(torch.cat([inputs, state.memory], -1)).chunk(3, -1)
        return torch.lerp(state.memory, (reset.sigmoid() * candidate).tanh(), (update - 1).sigmoid())

    def prior(self, memory: Tensor) -> Tensor:
        """Chances, (…, variable, class)."""
        return self._chances(self.prior_head(memory))

    def posterior(self, memory: Tensor, embeddings: Tensor) -> Tensor:
        return self._chances(self.posterior_head(torch.cat([memory, embeddings], -1)))

    def draw(self, chances: Tensor, sample: bool = True) -> Tensor:
        """A straight-through one-hot sample, or the mode."""
        scores = chances.detach() / -torch.rand_like(chances).clamp(min=1e-20).log() if sample else chances
        return (functional.one_hot(scores.argmax(-1), self.classes) + (chances - chances.detach())).flatten(-2)

    def _chances(self, logits: Tensor) -> Tensor:
        return (1 - UNIFORM_MIX) * logits.unflatten(-1, (-1, self.classes)).softmax(-1) + UNIFORM_MIX / self.classes


def categorical_divergence(p: Tensor, q: Tensor) -> Tensor:
    """KL(p ‖ q) summed over variables: (…, variable, class) to (…)."""
    return (p * (p.log() - q.log())).sum((-2, -1))
