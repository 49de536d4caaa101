"""An ensemble that learns from logs what follows an action in each unit. It shares nothing with the agent."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.store import Transitions

MEMBERS, CODE_SIZE, KNOTS = 5, 8, 33
MOTION_HIDDEN, REWARD_HIDDEN = (96, 96, 96), (64, 64, 64)
LEAST_LOG_SIGMA = -7.0


class Networks(nn.Module):
    """One perceptron for each member, on (member, batch, feature). A linear path makes linear physics easy."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        sizes = list(itertools.pairwise([inputs, *hidden, outputs]))
        self.weights = nn.ParameterList(torch.randn(MEMBERS, *size) / math.sqrt(size[0]) for size in sizes)
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, size[1]) for size in sizes)
        self.direct = nn.Parameter(torch.zeros(MEMBERS, inputs, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        *hidden, (last_weight, last_bias) = zip(self.weights, self.biases, strict=True)
        features = inputs
        for weight, bias in hidden:
            features = functional.silu(torch.baddbmm(bias, features, weight))
        return torch.baddbmm(last_bias, features, last_weight).baddbmm(inputs, self.direct)


class Standardiser:
    def __init__(self, values: Tensor) -> None:
        self.mean, self.std = values.mean(0), values.std(0, correction=0)
        self.low, self.high = values.aminmax(dim=0)
        self._divisor = torch.where(self.high > self.low, self.std, torch.inf)

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self._divisor

    def undone(self, standardised: Tensor) -> Tensor:
        """Within the range that was seen."""
        return (standardised * self.std + self.mean).clamp(self.low, self.high)


class Encoded(NamedTuple):
    """Transitions as the networks take and predict them."""

    features: Tensor
    actions: Tensor
    next_features: Tensor
    motions: Tensor
    rewards: Tensor  # (…, 1)

    def at(self, rows: Tensor) -> "Encoded":
        return Encoded(*(functional.embedding(rows, part) for part in self))


class Model(nn.Module):
    """Each member learns a code for each unit. One network predicts s′ − s, and another the reward and termination."""

    def __init__(self, time_limits: Tensor, steps: Transitions, can_terminate: bool) -> None:
        super().__init__()
        states = torch.cat([steps.observations, steps.next_observations])
        self.states, self.rewards = Standardiser(states), Standardiser(steps.rewards)
        self.motions = Standardiser(steps.next_observations - steps.observations)
        places = torch.linspace(0, len(states) - 1, KNOTS).long()
        self._knots = self.states(states).sort(0).values[places].T.contiguous()
        self.time_limits, self.can_terminate = time_limits, can_terminate  # one limit for each unit
        size, given = states.shape[1], 2 * states.shape[1] + steps.actions.shape[1] + CODE_SIZE
        self.codes = nn.Parameter(0.1 * torch.randn(MEMBERS, len(time_limits), CODE_SIZE))
        self.motion = Networks(given, MOTION_HIDDEN, 2 * size)
        self.outcome = Networks(given + 3 * size, REWARD_HIDDEN, 3)

    def features(self, observations: Tensor) -> Tensor:
        """Standardised, and also as ranks in the logs, which give detail where the logs are dense."""
        standardised = self.states(observations)
        columns = standardised.flatten(0, -2).T.contiguous()
        upper = torch.searchsorted(self._knots, columns).clamp(1, KNOTS - 1)
        below, above = self._knots.gather(1, upper - 1), self._knots.gather(1, upper)
        ranks = (upper - 1 + ((columns - below) / (above - below).clamp(min=1e-9)).clamp(0, 1)) / (KNOTS - 1)
        return torch.cat([standardised, math.sqrt(12) * (ranks.T.reshape(standardised.shape) - 0.5)], -1)

    def predicted_motion(self, features: Tensor, actions: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log σ of the standardised s′ − s. Here and below, inputs are (member, batch, …)."""
        mean, spread = self.motion(torch.cat([features, actions, codes], -1)).chunk(2, -1)
        return mean, _log_sigma(spread)

    def predicted_outcome(self, steps: Encoded, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and log σ of the standardised reward, and the logit of termination. `steps.rewards` goes unused."""
        reward, spread, ending = self.outcome(torch.cat([*steps[:-1], codes], -1)).chunk(3, -1)
        return reward, _log_sigma(spread), ending[..., 0]

    def encoded(self, steps: Transitions) -> Encoded:
        before, after = self.features(steps.observations), self.features(steps.next_observations)
        motions = self.motions(steps.next_observations - steps.observations)
        return Encoded(before, steps.actions, after, motions, self.rewards(steps.rewards)[..., None])

    def step(self, observations: Tensor, actions: Tensor, codes: Tensor) -> tuple[Transitions, Tensor]:
        """A drawn step with its mean reward, and the chance that the episode goes on."""
        mean, log_sigma = self.predicted_motion(self.features(observations), actions, codes)
        following = observations + self.motions.undone(mean + log_sigma.exp() * torch.randn_like(mean))
        margin = (self.states.high - self.states.low) / 4
        following = following.clamp(self.states.low - margin, self.states.high + margin)
        steps = Transitions(observations, actions, torch.zeros(observations.shape[:-1]), following)
        reward, _, ending = self.predicted_outcome(self.encoded(steps), codes)
        return steps._replace(rewards=self.rewards.undone(reward[..., 0])), 1 - self.can_terminate * ending.sigmoid()


def _log_sigma(raw: Tensor) -> Tensor:
    return LEAST_LOG_SIGMA + (1 - LEAST_LOG_SIGMA) * (raw + 2).sigmoid()
