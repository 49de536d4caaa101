"""A method of your own: z must be enough to guess each transition's reward."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.baseline import Baseline, baseline_presets
from cdcwm_agent.methods.context import ContextSettings


class RewardGuess(Baseline):
    presets: ClassVar = baseline_presets(ContextSettings)

    def build_extras(self) -> Iterable[Tensor]:
        self.guesser = self.architecture.mlp(self.problem.observation_size + self.settings.z_size, [128], 1)
        return self.guesser.parameters()

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        z = embeddings.mean(1, keepdim=True).expand_as(embeddings)
        guesses = self.guesser(torch.cat([context.next_observations, z], -1)).squeeze(-1)
        return (guesses - context.rewards).square().mean()
