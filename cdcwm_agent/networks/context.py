"""The context encoder, and the contrastive losses that train it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.networks.fsq import FSQ
from cdcwm_agent.networks.mlp import Architecture

Bound = Literal["tanh", "identity", "l2", "fsq"]
SoftmaxOver = Literal["keys", "queries"]


class UnitLength(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.normalize(x, dim=-1)


ROW_BY_ROW = (nn.Sequential, nn.Linear, nn.LayerNorm, nn.ReLU, nn.SiLU, nn.Mish, nn.Tanh, nn.Identity, UnitLength, FSQ)


@dataclass(frozen=True)
class Tokens:
    """Each transition as `size` numbers: s, a, r and perhaps s′. A `reward_gain` multiplies standardised rewards."""

    problem: Problem
    reward_gain: float
    sees_next: bool

    @property
    def size(self) -> int:
        return self.problem.observation_size * (1 + self.sees_next) + self.problem.action_size + 1

    def __call__(self, transitions: Transitions) -> Tensor:
        observations, actions, rewards, following = transitions
        if self.reward_gain:
            rewards = (rewards - self.problem.reward_mean) * (self.reward_gain / self.problem.reward_std)
        return torch.cat([observations, actions, rewards[..., None], *[following] * self.sees_next], -1)


class ContextEncoder(nn.Module):
    """A task's z is the mean of its transitions' embeddings."""

    def __init__(
        self, tokens: Tokens, architecture: Architecture, hidden: Sequence[int], z_size: int, bound: Bound
    ) -> None:
        super().__init__()
        self.tokens, self.z_size = tokens, z_size
        self.network = architecture.mlp(tokens.size, hidden, z_size)
        self.bound = {"tanh": nn.Tanh(), "identity": nn.Identity(), "l2": UnitLength(), "fsq": FSQ((5, 3))}[bound]

    def embed(self, transitions: Transitions) -> Tensor:
        """(…) transitions to (…, z)."""
        return self.bound(self.network(self.tokens(transitions)))

    def forward(self, context: Transitions) -> Tensor:
        """(task, transition) to (task, z)."""
        return self.embed(context).mean(-2)


def is_plain_encoder(encoder: nn.Module) -> bool:
    """Whether it is a `ContextEncoder` in which nothing has been replaced that could let transitions meet."""
    is_ours = type(encoder) is ContextEncoder and "embed" not in vars(encoder)
    return is_ours and all(isinstance(part, ROW_BY_ROW) for part in encoder.modules() if part is not encoder)


class MovingKeys(nn.Module):
    """InfoNCE against one slowly moving key per training task (the C-DCWM paper's Eq. 13)."""

    task_weights = ("keys",)
    keys: Tensor

    def __init__(self, tasks: int, z_size: int, temperature: float, rate: float, over: SoftmaxOver = "keys") -> None:
        super().__init__()
        self.temperature, self.rate, self.over = temperature, rate, over
        self.register_buffer("keys", torch.zeros(tasks, z_size))

    def loss(self, z: Tensor, tasks: Tensor) -> Tensor:
        """z is (batch, z) and tasks (batch,). The distance is not squared, as in the authors' code."""
        if self.over == "keys":
            return self._matching(z, self.keys, tasks)
        queries = self.keys + self._towards(z, tasks)  # a task that was not drawn stands in as its key
        return self._matching(self.keys, queries, torch.arange(len(queries), device=z.device))

    def _matching(self, anchors: Tensor, candidates: Tensor, matches: Tensor) -> Tensor:
        distances = torch.linalg.vector_norm(anchors[:, None] - candidates, dim=-1)
        return functional.cross_entropy(-distances / self.temperature, matches)

    @contextlib.contextmanager
    def moving(self, z: Tensor, tasks: Tensor) -> Iterator[None]:
        """Around the loss. With a softmax over queries the keys move before it, and otherwise after."""
        if self.over == "queries":
            self.move(z, tasks)
        yield
        if self.over == "keys":
            self.move(z, tasks)

    @torch.no_grad()
    def move(self, z: Tensor, tasks: Tensor) -> None:
        """A task drawn twice moves once, towards the mean of its z."""
        self.keys += self._towards(z, tasks, self.rate)

    def _towards(self, z: Tensor, tasks: Tensor, share: float = 1.0) -> Tensor:
        """(task, z): that share of the way from each key to its task's mean z, and 0 if it was not drawn."""
        membership = functional.one_hot(tasks, len(self.keys)).T.to(z.dtype)  # (task, batch)
        draws = membership.sum(1, keepdim=True)
        return share * (membership @ z - draws * self.keys) / draws.clamp(min=1)


def focal_loss(z: Tensor, tasks: Tensor) -> Tensor:
    """FOCAL's metric loss: pairs from one task attract, and other pairs repel. z is (batch, z)."""
    distances = (z[:, None] - z).square().mean(-1)
    same_task = tasks[:, None] == tasks
    attracting, repelling = same_task.triu(1), (~same_task).triu(1)
    attraction = ((distances + 1e-3).sqrt() * attracting).sum() / attracting.sum().clamp(min=1)
    repulsion = (repelling / (distances + 0.1)).sum() / repelling.sum().clamp(min=1)
    return attraction + repulsion
