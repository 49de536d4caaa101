"""Methods whose z is the mean embedding of a context of transitions."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.methods.base import CPU_BUDGET, SMOKE_BUDGET, Belief, Inference, Method, MethodSettings, Phase
from cdcwm_agent.networks.context import Bound, ContextEncoder
from cdcwm_agent.policies.base import Learner, Metrics
from cdcwm_agent.settings import Count, CountOrZero, Positive, Rate, Share, Weight, Widths

POOR_FAVOUR = -16.0  # of which the worst eighth of a task's episodes gets 86%


@dataclass(frozen=True)
class ContextSettings(MethodSettings):
    z_size: Count = 5
    context_hidden: Widths = (256, 256)
    context_size: Count = 64
    """Transitions in a training context."""
    context_episodes: CountOrZero = 0
    """Draw each training context from this many episodes; 0 draws from all of the task's data."""
    poor_contexts: Share = 0.0
    """Share of contexts that come from one of a task's worst episodes, where behaviour says little about the task."""
    reward_gain: Weight = 0.0
    """Above 0, the context encoder sees standardised rewards times this."""
    learning_rate: Positive = 1e-4
    """Of the context encoder and whatever trains with it."""
    encoder_until: Rate = 1.0
    """Share of training after which those are frozen, C-DCWM's world model included."""


CPU_CONTEXT: dict[str, Any] = CPU_BUDGET | {
    "context_hidden": (128, 128),
    "context_size": 32,
    "context_episodes": 1,
    "poor_contexts": 0.25,
    "reward_gain": 4.0,
    "encoder_until": 0.6,
    "learning_rate": 2e-3,
}
SMOKE_CONTEXT: dict[str, Any] = SMOKE_BUDGET | {"context_hidden": (32,), "context_size": 8, "learning_rate": 1e-3}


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

    def update_learner_alone(self, data: Store, tasks: Tensor, step: int) -> Metrics:
        """An update once the context encoder is frozen."""
        with torch.no_grad():
            z = self.context_encoder(self.draw_context(data, tasks, trains_encoder=False))
        return self.learner.update(self.learner.draw(data, tasks, z, self.features), step)

    def make_context_encoder(self, bound: Bound = "tanh") -> ContextEncoder:
        settings = self.settings
        return ContextEncoder(
            self.problem, self.architecture, settings.context_hidden, settings.z_size, bound, settings.reward_gain
        )

    def draw_context(self, data: Store, tasks: Tensor, trains_encoder: bool = True) -> Transitions:
        settings = self.settings
        poor = round(settings.poor_contexts * len(tasks)) * trains_encoder
        usual = data.transitions(tasks[poor:], settings.context_size, settings.context_episodes)
        return data.transitions(tasks[:poor], settings.context_size, 1, POOR_FAVOUR).joined(usual) if poor else usual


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
