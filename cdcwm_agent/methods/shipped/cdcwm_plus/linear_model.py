"""The world model of the form `linear`, in which z acts in the same way beyond the training tasks as among them.

The motion is linear in z. The reward depends on how far some features of the step lie from a target that z sets.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.methods.shipped.cdcwm_plus.world_model import MEASURED_ROWS, WorldModel, linear_in, unrounded
from cdcwm_agent.networks.arrays import Array, library, like
from cdcwm_agent.networks.mlp import Architecture

FEATURE_DECAY = 0.01  # the weight of ‖features‖² in the loss, which would otherwise outgrow the noise on z


class LinearModel(WorldModel):
    aim: Tensor  # turns z into the features' target

    def __init__(self, problem: Problem, architecture: Architecture, z_size: int, hidden: Sequence[int]) -> None:
        super().__init__(problem)
        inputs, newest = problem.observation_size + problem.action_size, problem.of_newest.observation_size
        self.terms = 1 + z_size * problem.dynamics_vary
        self.motion = architecture.mlp(inputs, hidden, self.terms * len(self.predicted))
        self.straight = nn.Linear(inputs + newest, z_size)
        self.outcome = architecture.mlp(inputs + newest, hidden, z_size + 1)  # the features' bend, and termination
        self.pay = architecture.mlp(z_size, [max(width // 2, 1) for width in hidden], 2)
        self.register_buffer("aim", torch.eye(z_size))
        if problem.dynamics_vary:  # then the reward must be able to ignore some of z
            self.aim = nn.Parameter(self.aim)
        with torch.no_grad():
            for each in self.outcome[-1].parameters():
                each.mul_(0.1)

    @torch.no_grad()
    def first_keys(self, data: Store) -> Tensor:
        """Each task's mean features over its better steps. From random keys, a sparse reward finds no order.

        In an untrained model, the features become the directions in which those steps differ most between tasks.
        """
        centres = []
        for task in range(data.tasks):
            steps = data.evenly(MEASURED_ROWS, [task])
            weights = (steps.rewards - steps.rewards.mean()).clamp(min=0) + 1e-12
            centres.append(weights @ self._seen(steps) / weights.sum())
        places = torch.stack(centres)
        if not self.motion_scale.any():
            directions = torch.linalg.svd(places - places.mean(0)).Vh[: self.straight.out_features]
            self.straight.weight[: len(directions)] = directions
            self.straight.bias.copy_(-self.straight.weight @ places.mean(0))
        return self.straight(places)

    def motions(self, observations: Tensor, actions: Tensor, z: Tensor) -> Tensor:
        return linear_in(z, self.motion(torch.cat([observations, actions], -1)), self.terms)

    def outcomes(self, observations: Tensor, actions: Tensor, following: Tensor, z: Tensor) -> tuple[Tensor, ...]:
        seen = torch.cat([observations, actions, self.recent.newest(following)], -1)
        bend, ending = self.outcome(seen).split([z.shape[-1], 1], -1)
        features = self.straight(seen) + bend
        reward, arrival = self.pay(features - z @ self.aim).unbind(-1)
        penalty = (FEATURE_DECAY * features.square() + bend.square()).sum(-1).mean()
        return reward, ending[..., 0] + arrival, penalty

    def rewards(self, steps: Transitions, z: Array) -> Array:
        """(copy) steps and (copy, guess, z) to (copy, guess, 1)."""
        seen, (weight, bias) = self._seen(steps)[:, None], (like(z, each) for each in self.straight.parameters())
        features = seen @ weight.swapaxes(0, 1) + bias + unrounded(self.outcome, seen)[..., :-1]
        return unrounded(self.pay, features - z @ like(z, self.aim))[..., :1]

    def guessed(self, steps: Transitions, z: Array) -> Array:
        if self.terms == 1:
            return self.rewards(steps, z)
        xp = library(z)
        terms = unrounded(self.motion, xp.concatenate([steps.observations, steps.actions], -1)[:, None])
        terms = terms.reshape(-1, self.terms, len(self.predicted))
        return xp.concatenate([self.rewards(steps, z), terms[:, :1] + z @ terms[:, 1:]], -1)

    def _seen(self, steps: Transitions) -> Array:
        parts = [steps.observations, steps.actions, self.recent.newest(steps.next_observations)]
        return library(steps.actions).concatenate(parts, -1)
