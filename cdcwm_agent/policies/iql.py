"""Implicit Q-learning (Kostrikov et al., 2022), as the C-DCWM paper runs it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.policies.base import (
    SHARED_PRESETS,
    Experience,
    Learner,
    LearnerSettings,
    Metrics,
    Shapes,
    ValueNetwork,
)
from cdcwm_agent.settings import Positive, Rate, Weight

LOG_SIGMA_MIN, LOG_SIGMA_MAX = -5.0, 2.0


@dataclass(frozen=True)
class IQLSettings(LearnerSettings):
    expectile: Rate = 0.8
    inverse_temperature: Weight = 3.0
    """Actions are imitated with weight exp(this × advantage)."""
    max_weight: Positive = 100.0


class IQL(Learner):
    presets: ClassVar = {
        "paper": IQLSettings(**SHARED_PRESETS["paper"]),
        # With the paper's weights, a twentieth of a small batch would carry all of the policy's loss.
        "cpu": IQLSettings(**SHARED_PRESETS["cpu"]).but(
            learning_rate=4e-3, expectile=0.7, inverse_temperature=1.5, max_weight=10.0
        ),
        "smoke": IQLSettings(**SHARED_PRESETS["smoke"]),
    }
    settings: IQLSettings

    def __init__(self, shapes: Shapes, settings: IQLSettings, trained_by_critic: Iterable[Tensor] = ()) -> None:
        super().__init__(shapes, settings, trained_by_critic)
        self.state_value = ValueNetwork(shapes.state_size, shapes, settings)
        self.policy = shapes.architecture.mlp(shapes.state_size, settings.hidden, 2 * shapes.action_size)
        self.value_optimiser = Optimiser(self.state_value.parameters(), settings.learning_rate)
        self.policy_optimiser = Optimiser(self.policy.parameters(), settings.learning_rate)

    def gaussian(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's mean and log σ."""
        mean, spread = self.policy(states).tanh().chunk(2, -1)
        return mean, LOG_SIGMA_MIN + (LOG_SIGMA_MAX - LOG_SIGMA_MIN) * (spread + 1) / 2

    def act(self, states: Tensor, sample: bool) -> Tensor:
        mean, log_sigma = self.gaussian(states)
        return (mean + log_sigma.exp() * torch.randn_like(mean)).clamp(-1, 1) if sample else mean

    def value(self, states: Tensor) -> Tensor:
        return self.state_value(states) / self.settings.reward_scale

    def losses(self, batch: Experience) -> Metrics:
        settings, states = self.settings, batch.states.detach()
        with torch.no_grad():
            target_q = self.target_critic.smaller(states, batch.actions)
            next_values = self.state_value(batch.next_states)

        # V moves towards an upper expectile of Q over the data's actions.
        advantage = target_q - self.state_value(states)
        value_loss = ((settings.expectile - (advantage < 0).float()).abs() * advantage.square()).mean()

        # The policy imitates the data, favouring actions with a high advantage.
        weights = (settings.inverse_temperature * advantage.detach()).exp().clamp(max=settings.max_weight)
        mean, log_sigma = self.gaussian(states)
        surprise = 0.5 * ((batch.actions - mean) / log_sigma.exp()).square() + log_sigma + 0.5 * math.log(2 * math.pi)
        policy_loss = (weights * surprise.sum(-1)).mean()

        return {
            "value_loss": value_loss,
            "critic_loss": self.td_loss(batch, next_values),
            "policy_loss": policy_loss,
        }

    def update(self, batch: Experience, step: int) -> Metrics:
        losses = self.losses(batch)
        self.value_optimiser.minimise(losses["value_loss"])
        self.critic_optimiser.minimise(losses["critic_loss"])
        self.policy_optimiser.minimise(losses["policy_loss"])
        self.update_target_critic()
        return losses
