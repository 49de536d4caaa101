"""Methods whose z is the mean embedding of a context of transitions."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.methods.base import (
    CPU_BUDGET,
    SMOKE_BUDGET,
    Belief,
    Inference,
    Method,
    MethodSettings,
    Phase,
)
from cdcwm_agent.networks.context import ContextEncoder
from cdcwm_agent.policies.base import Learner, Metrics
from cdcwm_agent.settings import Count, CountOrZero, Positive, Widths


@dataclass(frozen=True)
class ContextSettings(MethodSettings):
    z_size: Count = 5
    context_hidden: Widths = (256, 256)
    context_size: Count = 64
    """Transitions in a training context."""
    context_episodes: CountOrZero = 0
    """Draw each training context from this many episodes; 0 draws from all of the task's data."""
    learning_rate: Positive = 1e-4
    """Of the context encoder and whatever trains with it."""


CPU_CONTEXT: dict[str, Any] = CPU_BUDGET | {
    "context_hidden": (128, 128),
    "context_size": 32,
    "context_episodes": 2,
    "learning_rate": 2e-3,
}
SMOKE_CONTEXT: dict[str, Any] = SMOKE_BUDGET | {
    "context_hidden": (32,),
    "context_size": 8,
    "learning_rate": 1e-3,
}


class ContextMethod(Method):
    settings: ContextSettings
    context_encoder: ContextEncoder
    learner: Learner

    @abstractmethod
    def update(self, data: Store, step: int, steps: int) -> Metrics: ...

    def phases(self, steps: int) -> list[Phase]:
        return [Phase("train", steps, self.update)]

    def belief(self, copies: int, inference: Inference) -> Belief:
        return RunningMean(self, copies)

    def features(self, observations: Tensor) -> Tensor:
        """What the learner sees of an observation."""
        return observations

    def draw_context(self, data: Store, tasks: Tensor) -> Transitions:
        return data.transitions(tasks, self.settings.context_size, self.settings.context_episodes)


class RunningMean(Belief):
    """The mean embedding so far. `log_weights` maps embeddings (copy, z) to (copy, 1), for a weighted one."""

    def __init__(
        self, method: ContextMethod, copies: int, log_weights: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self.method, self._log_weights = method, log_weights
        self._mean = torch.zeros(copies, method.context_encoder.z_size, device=method.device)
        self._total_weight = torch.zeros(copies, 1, device=method.device)

    @property
    def z(self) -> Tensor:
        return self._mean

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        if self.frozen:
            return
        embeddings = self.method.context_encoder.embed(transitions)
        weights = which[:, None] * (1.0 if self._log_weights is None else self._log_weights(embeddings).exp())
        self._total_weight += weights
        self._mean = self._mean + weights * (embeddings - self._mean) / self._total_weight.clamp(min=1e-30)

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        return self.method.learner.act(torch.cat([self.method.features(observations), self.z], -1), sample)
