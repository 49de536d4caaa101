"""Behaviour-regularised actor-critic (Wu et al., 2019) with a dual-form KL divergence, as FOCAL runs it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from cdcwm_agent.networks.optimising import Optimiser, follow, frozen_copy
from cdcwm_agent.policies.base import (
    SHARED_PRESETS,
    Experience,
    LearnerSettings,
    LearnerUpdate,
    Metrics,
    Shapes,
    ValueNetwork,
)
from cdcwm_agent.policies.squashed import SquashedLearner, squashed_sample
from cdcwm_agent.settings import Count, Positive, Weight

OUTPUT_PENALTY = 5.0
POLICY_OUTPUT_DECAY = 1e-3
SHORT_RUN = {"discriminator_rate": 1e-3, "discriminator_steps": 1, "divergence_weight": 50.0}


@dataclass(frozen=True)
class BRACSettings(LearnerSettings):
    entropy_weight: Weight = 1.0
    """The weight of the policy's entropy, which keeps its actions varied."""
    divergence_weight: Weight = 500.0
    """The first weight of the policy's divergence from the logged behaviour. It then adapts."""
    max_divergence_weight: Weight = 2000.0
    """The most that this weight can become."""
    target_divergence: Weight = 0.05
    """The weight grows while the divergence is above this, and shrinks below it."""
    value_penalty: bool = False
    """Also subtract the weighted divergence from the value's target."""
    discriminator_rate: Positive = 1e-4
    """The learning rate of the network that estimates the divergence."""
    discriminator_steps: Count = 3
    """How often that network trains in each update."""


class BRAC(SquashedLearner):
    presets: ClassVar = {
        name: BRACSettings(**shared if name == "paper" else shared | SHORT_RUN)
        for name, shared in SHARED_PRESETS.items()
    }
    takes_discrete_actions = False  # its policy learns through the slope of the discriminator
    settings: BRACSettings
    divergence_weight: Tensor

    def __init__(self, shapes: Shapes, settings: BRACSettings, trained_by_critic: Iterable[Tensor] = ()) -> None:
        super().__init__(shapes, settings, trained_by_critic)
        del self.target_critic  # the first SAC's form: a slow copy of V instead
        self.state_value = ValueNetwork(shapes.state_size, shapes, settings)
        self.target_value = frozen_copy(self.state_value)
        self.discriminator = shapes.architecture.mlp(shapes.state_size + shapes.action_size, settings.hidden, 1)
        self.value_optimiser = Optimiser(self.state_value.parameters(), settings.learning_rate)
        self.discriminator_optimiser = Optimiser(self.discriminator.parameters(), settings.discriminator_rate)
        self.register_buffer("divergence_weight", torch.tensor(settings.divergence_weight))

    def _discriminate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.discriminator(torch.cat([states, actions], -1)).squeeze(-1)

    def divergence(self, states: Tensor, actions: Tensor, logged_actions: Tensor) -> Tensor:
        """A lower bound on KL(policy ‖ data) in expectation, (batch,)."""
        ratio, logged_ratio = (
            functional.softplus(self._discriminate(states, each)) for each in (actions, logged_actions)
        )
        return (ratio + 1e-8).log() - logged_ratio + 1

    def discriminator_loss(self, states: Tensor, actions: Tensor, logged_actions: Tensor) -> Tensor:
        # FOCAL's code calls this a gradient penalty, but applies it to the output.
        between = torch.lerp(logged_actions, actions, torch.rand_like(actions[:, :1]))
        penalty = (self._discriminate(states, between).abs() - 1).relu().square()
        return (OUTPUT_PENALTY * penalty - self.divergence(states, actions, logged_actions)).mean()

    def critic_loss(self, batch: Experience) -> Tensor:
        return self.td_loss(batch, self.target_value(batch.next_states.detach()))

    def losses(self, batch: Experience) -> Metrics:
        settings, states = self.settings, batch.states.detach()
        mean, log_sigma, _ = self.distribution(states)
        actions, log_densities = squashed_sample(mean, log_sigma)
        divergence = self.divergence(states, actions, batch.actions)
        soft_values = self.critic.smaller(states, actions) - settings.entropy_weight * log_densities
        penalised_values = soft_values - self.divergence_weight * divergence
        value_targets = (penalised_values if settings.value_penalty else soft_values).detach()
        return {
            "critic_loss": self.critic_loss(batch),
            "value_loss": (self.state_value(states) - value_targets).square().mean(),
            "policy_loss": POLICY_OUTPUT_DECAY * (mean.square().mean() + log_sigma.square().mean())
            - penalised_values.mean(),
            "divergence": divergence.mean(),
        }

    def schedule(self, step: int) -> list[LearnerUpdate]:
        return [self.fit_discriminator, self.fit_values_and_policy]

    def fit_discriminator(self, batch: Experience) -> Metrics:
        settings, states = self.settings, batch.states.detach()
        with torch.no_grad():
            actions, _ = self.sample(states)
        for _ in range(settings.discriminator_steps):
            self.discriminator_optimiser.minimise(self.discriminator_loss(states, actions, batch.actions))
        return {}

    def fit_values_and_policy(self, batch: Experience) -> Metrics:
        settings, losses = self.settings, self.losses(batch)
        # First, while the critic that it passes through is unchanged.
        self.policy_optimiser.minimise(losses["policy_loss"])
        self.critic_optimiser.minimise(losses["critic_loss"])
        self.value_optimiser.minimise(losses["value_loss"])
        follow(self.target_value, self.state_value, settings.target_rate)
        self.divergence_weight += losses["divergence"].detach() - settings.target_divergence
        self.divergence_weight.clamp_(0, settings.max_divergence_weight)
        return losses
