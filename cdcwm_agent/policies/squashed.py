"""The tanh-Gaussian policy of SAC and its relatives."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from cdcwm_agent.networks.heads import Choices
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.policies.base import Learner, LearnerSettings, Shapes


class SquashedLearner(Learner):
    log_sigma_range = (-20.0, 2.0)

    def __init__(self, shapes: Shapes, settings: LearnerSettings, trained_by_critic: Iterable[Tensor] = ()) -> None:
        super().__init__(shapes, settings, trained_by_critic)
        self.policy = shapes.architecture.mlp(shapes.state_size, settings.hidden, self.action_head.output_size(2))
        self.policy_optimiser = Optimiser(self.policy.parameters(), settings.learning_rate)

    def distribution(self, states: Tensor) -> tuple[Tensor, Tensor, Choices]:
        """The continuous entries' mean and log σ before squashing, and the discrete ones' choices."""
        outputs, choices = self.action_head.split(self.policy(states))
        mean, log_sigma = outputs.chunk(2, -1)
        return mean, log_sigma.clamp(*self.log_sigma_range), choices

    def sample(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, and their log densities. Those of discrete entries are averaged over the levels."""
        return self._drawn(states)[:2]

    def _drawn(self, states: Tensor) -> tuple[Tensor, Tensor, Choices]:
        mean, log_sigma, choices = self.distribution(states)
        continuous, log_densities = squashed_sample(mean, log_sigma)
        return choices.joined(continuous, sample=True), log_densities - choices.entropy(), choices

    def expected(self, q: Callable[[Tensor, Tensor], Tensor], states: Tensor) -> tuple[Tensor, Tensor]:
        """Estimates of the policy's mean q and mean log density in those states, with their gradients."""
        actions, log_densities, choices = self._drawn(states)
        return choices.expected(lambda tried: q(beside(states, tried), tried), actions), log_densities

    def act(self, states: Tensor, sample: bool) -> Tensor:
        if sample:
            return self.sample(states)[0]
        mean, _, choices = self.distribution(states)
        return choices.joined(mean.tanh(), sample=False)


def beside(states: Tensor, actions: Tensor) -> Tensor:
    """The states, repeated along any further leading axes of the actions."""
    return states.expand(*actions.shape[:-1], -1) if actions.ndim > states.ndim else states


def squashed_sample(mean: Tensor, log_sigma: Tensor) -> tuple[Tensor, Tensor]:
    """Reparameterised actions (…, action), and their log densities (…)."""
    noise = torch.randn_like(mean)
    raw = mean + log_sigma.exp() * noise
    log_densities = -0.5 * noise.square() - log_sigma - 0.5 * math.log(2 * math.pi)
    # log(1 − tanh²), in a form that survives saturation.
    log_densities = log_densities - 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), log_densities.sum(-1)
