"""TD3+BC (Fujimoto and Gu, 2021), as GENTLE runs it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.networks.optimising import follow, frozen_copy
from cdcwm_agent.policies.base import SHARED_PRESETS, Experience, LearnerSettings, LearnerUpdate, Metrics, Shapes
from cdcwm_agent.policies.squashed import SquashedLearner
from cdcwm_agent.settings import Count, Weight


@dataclass(frozen=True)
class TD3BCSettings(LearnerSettings):
    value_weight: Weight = 2.5
    """The weight of the normalised Q, against imitation."""
    target_noise: Weight = 0.2
    """The standard deviation of the noise on a target's action."""
    target_noise_clip: Weight = 0.5
    """The largest size of that noise."""
    policy_every: Count = 2
    """The policy trains once in this many updates."""


class TD3BC(SquashedLearner):
    presets: ClassVar = {name: TD3BCSettings(**shared) for name, shared in SHARED_PRESETS.items()}
    takes_discrete_actions = False  # its policy learns through the slope of the critic
    settings: TD3BCSettings
    log_sigma_range = (-20.0, 0.0)

    def __init__(self, shapes: Shapes, settings: TD3BCSettings, trained_by_critic: Iterable[Tensor] = ()) -> None:
        super().__init__(shapes, settings, trained_by_critic)
        self.target_policy = frozen_copy(self.policy)

    def steady_action(self, states: Tensor) -> Tensor:
        return self.target_policy(states).chunk(2, -1)[0].tanh()

    def critic_loss(self, batch: Experience) -> Tensor:
        settings = self.settings
        with torch.no_grad():
            noise = settings.target_noise * torch.randn_like(batch.actions)
            noise = noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)
            next_actions = (self.steady_action(batch.next_states) + noise).clamp(-1, 1)
            next_values = self.target_critic.smaller(batch.next_states, next_actions)
        return self.td_loss(batch, next_values)

    def policy_loss(self, states: Tensor, logged_actions: Tensor) -> Tensor:
        actions, _ = self.sample(states)
        values = self.critic.smaller(states, actions)
        normalised_value = values.mean() / values.detach().abs().mean()
        return (actions - logged_actions).square().mean() - self.settings.value_weight * normalised_value

    def schedule(self, step: int) -> list[LearnerUpdate]:
        return [self.fit_critic] if step % self.settings.policy_every else [self.fit_critic, self.fit_policy]

    def fit_critic(self, batch: Experience) -> Metrics:
        self.critic_optimiser.minimise(loss := self.critic_loss(batch))
        return {"critic_loss": loss}

    def fit_policy(self, batch: Experience) -> Metrics:
        self.policy_optimiser.minimise(loss := self.policy_loss(batch.states.detach(), batch.actions))
        self.update_target_critic()
        follow(self.target_policy, self.policy, self.settings.target_rate)
        return {"policy_loss": loss}
