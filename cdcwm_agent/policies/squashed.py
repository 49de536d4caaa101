"""The tanh-Gaussian policy of SAC and its relatives."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.policies.base import Learner, LearnerSettings, Shapes


class SquashedLearner(Learner):
    log_sigma_range = (-20.0, 2.0)

    def __init__(self, shapes: Shapes, settings: LearnerSettings, trained_by_critic: Iterable[Tensor] = ()) -> None:
        super().__init__(shapes, settings, trained_by_critic)
        self.policy = shapes.architecture.mlp(shapes.state_size, settings.hidden, 2 * shapes.action_size)
        self.policy_optimiser = Optimiser(self.policy.parameters(), settings.learning_rate)

    def gaussian(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log σ before squashing."""
        mean, log_sigma = self.policy(states).chunk(2, -1)
        return mean, log_sigma.clamp(*self.log_sigma_range)

    def sample(self, states: Tensor) -> tuple[Tensor, Tensor]:
        return squashed_sample(*self.gaussian(states))

    def act(self, states: Tensor, sample: bool) -> Tensor:
        return self.sample(states)[0] if sample else self.gaussian(states)[0].tanh()


def squashed_sample(mean: Tensor, log_sigma: Tensor) -> tuple[Tensor, Tensor]:
    """Reparameterised actions (…, action), and their log densities (…)."""
    noise = torch.randn_like(mean)
    raw = mean + log_sigma.exp() * noise
    log_densities = -0.5 * noise.square() - log_sigma - 0.5 * math.log(2 * math.pi)
    # log(1 − tanh²), in a form that survives saturation.
    log_densities = log_densities - 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), log_densities.sum(-1)
