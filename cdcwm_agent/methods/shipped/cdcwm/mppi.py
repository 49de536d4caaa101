"""Planning in the latent world model at test time (MPPI, as in the C-DCWM paper's Figure 8)."""

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Belief
from cdcwm_agent.methods.shipped.cdcwm.settings import WorldModelInference
from cdcwm_agent.methods.shipped.cdcwm.world_model import WorldModel
from cdcwm_agent.policies.base import Learner

SIGMA_MIN, SIGMA_MAX = 0.05, 2.0


class Planner(Belief):
    """Takes z from another belief, and replaces its way of acting."""

    def __init__(
        self, belief: Belief, model: WorldModel, learner: Learner, action_size: int, settings: WorldModelInference
    ) -> None:
        self.belief, self.model, self.learner, self.settings = belief, model, learner, settings
        self._plan = self.z.new_zeros(settings.plan_horizon, len(self.z), 1, action_size)  # (step, copy, 1, action)

    @property
    def z(self) -> Tensor:
        z = self.belief.z
        assert z is not None
        return z

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        self.belief.observe(transitions, which)

    def freeze(self) -> None:
        self.belief.freeze()

    def start_episode(self, which: Tensor) -> None:
        self._plan[:, which] = 0

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        settings, head = self.settings, self.learner.action_head
        latent, z = (
            part[:, None].expand(-1, settings.plan_samples, -1) for part in (self.model.encode(observations), self.z)
        )
        proposed = self._policy_plans(latent[:, : settings.plan_policy_samples], z[:, : settings.plan_policy_samples])

        mean = torch.cat([self._plan[1:], torch.zeros_like(self._plan[:1])])  # the last plan, one step on
        sigma = torch.full_like(mean, SIGMA_MAX)
        for _ in range(settings.plan_iterations):
            noise = torch.randn_like(mean.expand(-1, -1, settings.plan_samples - settings.plan_policy_samples, -1))
            plans = torch.cat([proposed, head.nearest(mean + sigma * noise)], 2)  # (step, copy, sample, action)
            values, best = self.returns(latent, plans, z).topk(settings.plan_elites)
            elites = plans.take_along_dim(best[None, :, :, None], 2)
            weights = (settings.plan_sharpness * values).softmax(-1)[None, :, :, None]
            mean = (weights * elites).sum(2, keepdim=True)
            sigma = (weights * (elites - mean).square()).sum(2, keepdim=True).sqrt().clamp(SIGMA_MIN, SIGMA_MAX)

        self._plan = mean
        action = mean[0, :, 0]
        return head.nearest(action + sigma[0, :, 0] * torch.randn_like(action) if sample else action)

    def returns(self, latent: Tensor, plans: Tensor, z: Tensor) -> Tensor:
        """The predicted discounted return of (step, …, action) plans, (…)."""
        discount, total = self.learner.settings.discount, latent.new_zeros(latent.shape[:-1])
        for h, actions in enumerate(plans):
            output, reward = self.model.predict(latent, actions, z)
            total += discount**h * reward
            if h + 1 < len(plans) or self.settings.terminal_value:
                latent = self.model.space.advance(latent, output)
        if self.settings.terminal_value:
            total += discount ** len(plans) * self.learner.value(torch.cat([latent, z], -1))
        return total

    def _policy_plans(self, latent: Tensor, z: Tensor) -> Tensor:
        plans = []
        for _ in range(self.settings.plan_horizon):
            plans.append(self.learner.act(torch.cat([latent, z], -1), sample=True))
            latent = self.model.space.advance(latent, self.model.predict(latent, plans[-1], z)[0])
        return torch.stack(plans)
