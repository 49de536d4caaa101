"""DORA (Zhang et al., 2024), as the C-DCWM paper ran it: InfoNCE, and a pull of z towards zero."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.baseline import Baseline, baseline_presets
from cdcwm_agent.methods.context import CPU_CONTEXT, ContextSettings
from cdcwm_agent.networks.context import MovingKeys, SoftmaxOver
from cdcwm_agent.settings import Positive, Rate, Weight


@dataclass(frozen=True)
class DORASettings(ContextSettings):
    temperature: Positive = 100.0
    """The temperature of the InfoNCE loss. A lower one pushes tasks apart harder."""
    key_rate: Rate = 0.005
    """The share of the way that a task's key moves towards its z in an update."""
    debias_weight: Weight = 0.01
    """The weight of the pull of z towards zero."""
    softmax_over: SoftmaxOver = "keys"
    """InfoNCE picks each z's key from all keys, or each key's z from all tasks' z."""


SEARCHED = {
    "learning_rate": 2.59e-3,
    "context_episodes": 2,
    "poor_contexts": 0.33,
    "reward_gain": 4.5,
    "temperature": 0.118,
}


class DORA(Baseline):
    presets: ClassVar = baseline_presets(DORASettings, {"softmax_over": "queries"}, temperature=1.0, key_rate=0.03)
    presets["cpu"] = Preset(29_000, DORASettings(**CPU_CONTEXT).but(**SEARCHED, key_rate=0.03))
    settings: DORASettings

    def build_extras(self) -> Iterable[Tensor]:
        settings = self.settings
        self.keys = MovingKeys(
            self.problem.tasks, settings.z_size, settings.temperature, settings.key_rate, settings.softmax_over
        )
        return ()

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        z = embeddings.mean(1)
        with self.keys.moving(z, tasks):
            return self.keys.loss(z, tasks) + self.settings.debias_weight * z.square().mean()
