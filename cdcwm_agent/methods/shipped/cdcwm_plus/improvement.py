"""Improving a plant's policy for as long as the most doubtful members of an ensemble see a gain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cdcwm_agent.data.batches import Batch
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Windows
from cdcwm_agent.methods.shipped.cdcwm_plus.ensemble import Ensemble
from cdcwm_agent.methods.shipped.cdcwm_plus.imagination import TARGET_RATE, ImaginationSettings
from cdcwm_agent.networks.heads import Categorical
from cdcwm_agent.networks.mlp import Architecture
from cdcwm_agent.networks.optimising import Optimiser, follow, frozen_copy
from cdcwm_agent.policies.iql import IQL
from cdcwm_agent.settings import Count, Positive, Share, Weight, Widths
from cdcwm_agent.updates import Metrics

DOUBTFUL_SHARE = 0.4  # of the members
VALUED_EVERY = 4  # steps of a rollout
TRACE = 0.8  # λ, in the advantage of a discrete choice
STRAIN = 0.05  # the weight of asking for more than the limits allow, where a wish has no other gradient
LEAST_DITHER = 0.002  # in [−1, 1]. So much may be only the misfit of the regression that measures it.
TIE = 1000  # the weight of an action's squared excess over its reach


@dataclass(frozen=True)
class ImprovementSettings(ImaginationSettings):
    narrow_dither: Share = 0.1
    """An ensemble improves the policy where imported logs have less dither than this share of an action's range."""
    reach: Weight = 30.0
    """How far the ensemble may move an action from the logged controller's, in multiples of its dither."""
    members: Count = 5
    """How many models the ensemble has."""
    member_hidden: Widths = (64, 64)
    """Hidden widths of a member's networks."""
    replays: Count = 3
    """How many logged stretches each task gives to an update of the policy in the ensemble."""
    replay_steps: Count = 24
    """How many steps such a stretch has."""
    improvement_rate: Positive = 5e-4
    """The learning rate of the policy in the ensemble."""


def is_narrow(problem: Problem, settings: ImprovementSettings) -> bool:
    """Wider logs show enough for a bounded push, and come from motions such as gaits, which all members miss alike."""
    dithers = problem.dithers if problem.first_dithers is None else problem.first_dithers
    dithers = dithers[: problem.action_size - sum(problem.action_levels)] or dithers
    return bool(dithers) and math.hypot(*dithers) / math.sqrt(len(dithers)) < 2 * settings.narrow_dither


class Rollouts(NamedTuple):
    """(member, step, stretch, …)"""

    path: Tensor  # of observations, one step longer than the rest
    actions: Tensor
    surprises: Tensor  # of the discrete choices
    strain: Tensor


class Improvement(nn.Module):
    """Each member replays a logged stretch with its disturbances, so the logged actions would earn alike in all.

    The members' returns then differ only by what they disagree on about the policy's departures.
    """

    reaches: Tensor

    def __init__(
        self, inputs: int, learner: IQL, dithers: Sequence[float], style: Architecture, settings: ImprovementSettings
    ) -> None:
        super().__init__()
        self.head, self.settings, self._distribution = learner.action_head, settings, learner.distribution
        self._policy, self.imitation = [learner.policy], frozen_copy(learner.policy)  # a list is no submodule
        sure = (self.head.continuous(torch.tensor(dithers)) - LEAST_DITHER).clamp(min=0)
        self.register_buffer("reaches", settings.reach * sure, persistent=False)
        self.value = style.mlp(inputs, settings.value_hidden, 1)  # a mean standardised reward per step
        self.target_value = frozen_copy(self.value)
        self.value_optimiser = Optimiser(self.value.parameters(), settings.value_rate)
        self.policy_optimiser = Optimiser(learner.policy.parameters(), settings.improvement_rate, clip=1.0)

    def keep_imitation(self, batch: Batch) -> None:
        follow(self.imitation, self._policy[0], 1.0)

    def step(self, models: Ensemble, logged: Windows, keys: Tensor, z: Tensor, told: Tensor) -> Metrics:
        """The (step, stretch) windows were logged in tasks of those `keys`, and are replayed in tasks of that `z`.

        The policy gets `told` after each observation.
        """
        discount, valid = self.settings.rollout_discount, logged.valid
        path, actions, surprises, strain = self._rollouts(models, logged, keys, z, told)
        z = z.expand(*path.shape[:2], -1, -1)
        steps = (each.flatten(1, 2) for each in (path[:, :-1], actions, path[:, 1:], z[:, 1:]))
        rewards, endings = (each.view_as(surprises) for each in models.wary_outcomes(*steps))
        once_ended = -models.problem.reward_mean / models.problem.reward_std  # a reward of zero
        earned, kept = (1 - discount) * rewards + discount * endings * once_ended, discount * (1 - endings)

        states = torch.cat([path, z], -1)
        ends = states.take_along_dim(valid.sum(0)[None, None, :, None], 1)[:, 0]
        returns = _summed_back(earned * valid, torch.where(valid, kept, 1), self.target_value(ends)[..., 0])
        gains = returns[:, 0]
        if self.head.levels:
            with torch.no_grad():
                values = self.target_value(states)[..., 0]
                errors = (earned + kept * values[:, 1:] - values[:, :-1]) * valid
                advantages = _summed_back(errors, TRACE * kept, torch.zeros_like(gains))
                advantages *= kept.cumprod(1) / discount
            gains = gains - (advantages * (surprises - surprises.detach())).sum(1)
        doubtful = gains.sort(0).values[: max(round(DOUBTFUL_SHARE * models.members), 1)].mean()
        valued = slice(0, len(valid), VALUED_EVERY)
        met = path[0, valued].detach()
        excess = self._excess(torch.cat([met, told.expand(len(met), -1, -1)], -1))
        self.policy_optimiser.minimise(STRAIN * strain.mean() + TIE * excess - doubtful)

        misses = self.value(states[:, valued].detach())[..., 0] - returns[:, valued].detach()
        self.value_optimiser.minimise(value_loss := (misses.square() * valid[valued]).mean())
        follow(self.target_value, self.value, TARGET_RATE)
        return {"doubtful_value": doubtful, "disagreement": gains.std(0, correction=0).mean(), "value_loss": value_loss}

    def _excess(self, states: Tensor) -> Tensor:
        """Without dither, the logs cannot tell an action's effect from its cause, and the members may still agree."""
        imitated = self.imitation(states)[..., : len(self.reaches)].tanh()
        return ((self._distribution(states)[0] - imitated).abs() - self.reaches).relu().square().sum(-1).mean()

    def _rollouts(self, models: Ensemble, logged: Windows, keys: Tensor, z: Tensor, told: Tensor) -> Rollouts:
        def for_each(part: Tensor) -> Tensor:
            return part.expand(models.members, *part.shape)

        steps = logged.steps.map(lambda part: for_each(part.flatten(0, 1)))
        with torch.no_grad():
            explained = models.motions(steps.observations, steps.actions, keys.repeat(len(logged.valid), 1))
            disturbances = (models.targets(steps)[..., 1:] - explained).unflatten(1, logged.valid.shape).unbind(1)
        path, taken = [for_each(logged.steps.observations[0])], []
        for following, disturbance in zip(logged.steps.next_observations, disturbances, strict=True):
            wish, _, choices = self._distribution(torch.cat([path[-1], for_each(told)], -1))
            surprise = wish.new_zeros(wish.shape[:-1])
            if isinstance(choices, Categorical):  # the members draw with the same luck
                scores = choices.logits.detach() - torch.empty_like(choices.logits[0]).exponential_().log()
                wish = torch.cat([wish, self.head.one_hots(scores)], -1)
                surprise = choices.surprise(wish)
            action = models.recent.limited(path[-1], wish)
            reached = models.moved(path[-1], action, z, for_each(following), disturbance)
            path.append(reached.clamp(*models.bounds))
            taken.append((action, surprise, self.head.continuous(wish - action.detach()).square().sum(-1)))
        return Rollouts(torch.stack(path, 1), *(torch.stack(each, 1) for each in zip(*taken, strict=True)))


def _summed_back(terms: Tensor, factors: Tensor, last: Tensor) -> Tensor:
    """Along the second axis, each sum is its term plus its factor times the next."""
    sums = [last]
    for term, factor in zip(terms.unbind(1)[::-1], factors.unbind(1)[::-1], strict=True):
        sums.append(term + factor * sums[-1])
    return torch.stack(sums[:0:-1], 1)
