"""UNICORN (Li et al., 2024), as the C-DCWM paper ran it: z must let a decoder predict the context."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.baseline import Baseline, baseline_presets
from cdcwm_agent.methods.context import ContextSettings
from cdcwm_agent.networks.context import focal_loss
from cdcwm_agent.settings import Weight


class UnicornSup(Baseline):
    presets: ClassVar = baseline_presets(ContextSettings)

    def build_extras(self) -> Iterable[Tensor]:
        inputs = self.problem.observation_size + self.problem.action_size + self.settings.z_size
        self.decoder = self.architecture.mlp(inputs, self.settings.context_hidden, self.problem.observation_size + 1)
        return self.decoder.parameters()

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        z = embeddings.mean(1, keepdim=True).expand_as(embeddings)
        predicted = self.decoder(torch.cat([context.observations, context.actions, z], -1))
        return (predicted - context.outcomes(with_motion=True)).square().mean()


@dataclass(frozen=True)
class UnicornSSSettings(ContextSettings):
    focal_weight: Weight = 1.0


class UnicornSS(UnicornSup):
    presets: ClassVar = baseline_presets(UnicornSSSettings)
    settings: UnicornSSSettings

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        metric_loss = focal_loss(embeddings.mean(1), tasks)
        return super().encoder_loss(context, embeddings, tasks) + self.settings.focal_weight * metric_loss
