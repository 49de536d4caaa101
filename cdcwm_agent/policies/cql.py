"""Conservative Q-learning (Kumar et al., 2020): SAC whose critics are pushed down away from the data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.policies.base import SHARED_PRESETS, Experience
from cdcwm_agent.policies.sac import SAC, SACSettings
from cdcwm_agent.policies.squashed import beside, squashed_sample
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
        """Continuous entries of actions, (proposal, batch, entry), and their log densities (proposal, batch)."""
        count = self.settings.sampled_actions
        mean, log_sigma, _ = self.distribution(torch.stack([batch.states, batch.next_states]))
        actions, log_densities = squashed_sample(mean.repeat(count, 1, 1), log_sigma.repeat(count, 1, 1))
        uniform = 2 * torch.rand_like(actions[:count]) - 1
        uniform_density = torch.full_like(log_densities[:count], -actions.shape[-1] * math.log(2))
        return torch.cat([actions, uniform]), torch.cat([log_densities, uniform_density])

    def critic_loss(self, batch: Experience) -> Tensor:
        with torch.no_grad():  # as in the authors' code, the backup has no entropy term
            next_values, _ = self.expected(self.target_critic.smaller, batch.next_states)
        values = self.critic(batch.states, batch.actions)
        td_loss = (values - batch.rewards - batch.discounts * next_values).square().mean()
        first, *others = ((maximum - values).mean() for maximum in self.soft_maxima(batch))
        return td_loss + self.settings.conservatism * sum(others, first)

    def soft_maxima(self, batch: Experience) -> Iterator[Tensor]:
        """Of Q, (2, batch), while the rest of the action is as logged.

        That over the continuous entries is importance-sampled, and that over each discrete entry's levels is exact.
        """
        head = self.action_head
        if head.continuous_size:
            proposed, log_densities = self.proposals(batch)
            actions = head.with_continuous(batch.actions, proposed)
            yield (self.critic(beside(batch.states, actions), actions) - log_densities).logsumexp(1)
        if head.levels:
            actions = head.alternatives(batch.actions)
            for values in self.critic(beside(batch.states, actions), actions).split(head.levels, 1):
                yield values.logsumexp(1)
