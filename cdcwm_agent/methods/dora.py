"""DORA (Zhang et al., 2024), as the C-DCWM paper ran it: InfoNCE, and a pull of z towards zero."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.baseline import Baseline, baseline_presets
from cdcwm_agent.methods.context import ContextSettings
from cdcwm_agent.networks.context import MovingKeys
from cdcwm_agent.settings import Positive, Rate, Weight


@dataclass(frozen=True)
class DORASettings(ContextSettings):
    temperature: Positive = 100.0
    key_rate: Rate = 0.005
    debias_weight: Weight = 0.01


class DORA(Baseline):
    presets: ClassVar = baseline_presets(DORASettings, temperature=1.0, key_rate=0.03)
    settings: DORASettings

    def build_extras(self) -> Iterable[Tensor]:
        self.keys = MovingKeys(
            self.problem.tasks, self.settings.z_size, self.settings.temperature, self.settings.key_rate
        )
        return ()

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        z = embeddings.mean(1)
        loss = self.keys.loss(z, tasks) + self.settings.debias_weight * z.square().mean()
        self.keys.move(z, tasks)
        return loss
