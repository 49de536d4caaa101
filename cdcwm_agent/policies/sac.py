"""Soft actor-critic (Haarnoja et al., 2018) on logged data, as CORRO and BOReL use it: with no pessimism."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.policies.base import SHARED_PRESETS, Experience, LearnerSettings, LearnerUpdate, Metrics
from cdcwm_agent.policies.squashed import SquashedLearner
from cdcwm_agent.settings import Weight


@dataclass(frozen=True)
class SACSettings(LearnerSettings):
    entropy_weight: Weight = 0.2
    """The weight of the policy's entropy, which keeps its actions varied."""


class SAC(SquashedLearner):
    """Soft actor-critic on logged data, with a fixed entropy weight."""

    presets: ClassVar = {name: SACSettings(**shared) for name, shared in SHARED_PRESETS.items()}
    settings: SACSettings

    def critic_loss(self, batch: Experience) -> Tensor:
        with torch.no_grad():
            next_values, log_densities = self.expected(self.target_critic.smaller, batch.next_states)
        return self.td_loss(batch, next_values - self.settings.entropy_weight * log_densities)

    def policy_loss(self, states: Tensor) -> Tensor:
        """What the policy minimises on (batch, state): its negative value and entropy."""
        values, log_densities = self.expected(self.critic.smaller, states)
        return (self.settings.entropy_weight * log_densities - values).mean()

    def schedule(self, step: int) -> list[LearnerUpdate]:
        return [self.fit_critic, self.fit_policy]

    def fit_critic(self, batch: Experience) -> Metrics:
        self.critic_optimiser.minimise(loss := self.critic_loss(batch))
        self.update_target_critic()
        return {"critic_loss": loss}

    def fit_policy(self, batch: Experience) -> Metrics:
        self.policy_optimiser.minimise(loss := self.policy_loss(batch.states.detach()))
        return {"policy_loss": loss}
