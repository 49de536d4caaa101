"""FOCAL (Li et al., 2021): distance metric learning on task representations."""

from typing import ClassVar

from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.baseline import Baseline, baseline_presets
from cdcwm_agent.methods.context import CPU_CONTEXT, ContextSettings
from cdcwm_agent.networks.context import focal_loss


class FOCAL(Baseline):
    presets: ClassVar = baseline_presets(ContextSettings)
    presets["cpu"] = Preset(30_000, ContextSettings(**CPU_CONTEXT))

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        return focal_loss(embeddings.mean(1), tasks)
