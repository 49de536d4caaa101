"""Conservative Q-learning (Kumar et al., 2020): SAC whose critics are pushed down away from the data."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.policies.base import SHARED_PRESETS, Experience
from cdcwm_agent.policies.sac import SAC, SACSettings
from cdcwm_agent.policies.squashed import squashed_sample
from cdcwm_agent.settings import Count, Weight


@dataclass(frozen=True)
class CQLSettings(SACSettings):
    conservatism: Weight = 5.0
    """The weight of the penalty on high values for actions that were not logged."""
    sampled_actions: Count = 10
    """Actions for that penalty, from each of: the uniform distribution, the policy now, and the policy next."""


class CQL(SAC):
    presets: ClassVar = {
        name: CQLSettings(**shared, sampled_actions=10 if name == "paper" else 2)
        for name, shared in SHARED_PRESETS.items()
    }
    settings: CQLSettings

    @torch.no_grad()
    def proposals(self, batch: Experience) -> tuple[Tensor, Tensor]:
        """Actions (proposal, batch, action), and their log densities (proposal, batch)."""
        count = self.settings.sampled_actions
        mean, log_sigma = self.gaussian(torch.stack([batch.states, batch.next_states]))
        actions, log_densities = squashed_sample(mean.repeat(count, 1, 1), log_sigma.repeat(count, 1, 1))
        uniform = 2 * torch.rand_like(actions[:count]) - 1
        uniform_density = torch.full_like(log_densities[:count], -actions.shape[-1] * math.log(2))
        return torch.cat([actions, uniform]), torch.cat([log_densities, uniform_density])

    def critic_loss(self, batch: Experience) -> Tensor:
        with torch.no_grad():  # as in the authors' code, the backup has no entropy term
            next_values = self.target_critic.smaller(batch.next_states, self.sample(batch.next_states)[0])
        values = self.critic(batch.states, batch.actions)
        td_loss = (values - batch.rewards - batch.discounts * next_values).square().mean()

        # An importance-sampled soft maximum of Q over all actions, against Q at the data's action.
        actions, log_densities = self.proposals(batch)
        proposed_values = self.critic(batch.states.expand(len(actions), -1, -1), actions)
        gap = ((proposed_values - log_densities).logsumexp(1) - values).mean()
        return td_loss + self.settings.conservatism * gap
