"""UNICORN (Li et al., 2024), as the C-DCWM paper ran it: z must let a decoder predict the task's transitions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import torch
from torch import Tensor

from cdcwm_agent.data.batches import Batch, Request
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.baseline import Baseline, baseline_presets
from cdcwm_agent.methods.context import CPU_CONTEXT, ContextSettings
from cdcwm_agent.networks.context import focal_loss
from cdcwm_agent.settings import Weight


@dataclass(frozen=True)
class UnicornSettings(ContextSettings):
    decodes: Literal["context", "learner-batch"] = field(default="context", kw_only=True)
    """The decoder predicts the transitions that made z, or those that the learner trains on."""


SEARCHED = {"learning_rate": 1.82e-3, "poor_contexts": 0.172, "reward_gain": 1.12, "z_size": 10}


class UnicornSup(Baseline):
    presets: ClassVar = baseline_presets(UnicornSettings, {"decodes": "learner-batch"})
    presets["cpu"] = Preset(27_000, UnicornSettings(**CPU_CONTEXT).but(**SEARCHED))

    @property
    def decodes_context(self) -> bool:
        """A subclass may have plain ContextSettings."""
        return not isinstance(self.settings, UnicornSettings) or self.settings.decodes == "context"

    def build_extras(self) -> Iterable[Tensor]:
        inputs = self.problem.observation_size + self.problem.action_size + self.settings.z_size
        self.decoder = self.architecture.mlp(inputs, self.settings.context_hidden, self.problem.observation_size + 1)
        return self.decoder.parameters()

    def encoder_wants(self) -> dict[str, Request]:
        wants = super().encoder_wants()
        return wants if self.decodes_context else wants | {"learner_windows": self.learner.wanted_windows()}

    def judged_on(self, batch: Batch) -> Transitions:
        return batch.context if self.decodes_context else batch.learner_windows.steps.map(lambda part: part[0])

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        z = embeddings.mean(1, keepdim=True).expand(-1, context.rewards.shape[1], -1)
        predicted = self.decoder(torch.cat([context.observations, context.actions, z], -1))
        return (predicted - context.outcomes(with_motion=True)).square().mean()


@dataclass(frozen=True)
class UnicornSSSettings(UnicornSettings):
    focal_weight: Weight = 1.0
    """The weight of FOCAL's loss beside the decoder's."""


class UnicornSS(UnicornSup):
    presets: ClassVar = baseline_presets(UnicornSSSettings, {"decodes": "learner-batch"})
    settings: UnicornSSSettings

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        metric_loss = focal_loss(embeddings.mean(1), tasks)
        return super().encoder_loss(context, embeddings, tasks) + self.settings.focal_weight * metric_loss
