"""What a one-step model of motion, reward and termination on raw observations does, whatever its networks."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.networks.arrays import Array, as_tensor, library, like
from cdcwm_agent.networks.mlp import through

LEAST_ERROR = 1e-4  # a mean squared error, in standardised units, below which an output counts as exact
LEAST_MOTION = 1e-3  # of an entry that never moves
MEASURED_ROWS = 20_000


class StepModel(nn.Module, ABC):
    """Its *outputs* are the standardised reward, and then the standardised motion s′ − s of the `predicted` entries.

    Those are the newest observation's, but for known inputs. Recent steps only shift.
    """

    motion_scale: Tensor
    usual_errors: Tensor
    _predicted: Tensor
    _known: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem, self.recent, newest = problem, problem.recent, problem.of_newest.observation_size
        # Where all inputs are known, predicting them is harmless, and leaves the losses something to average.
        self.predicted = [entry for entry in range(newest) if entry not in self.recent.known] or list(range(newest))
        self.register_buffer("motion_scale", torch.zeros(len(self.predicted)))
        self.register_buffer("usual_errors", torch.ones(1 + len(self.predicted)))
        self.register_buffer("_predicted", torch.tensor(self.predicted), persistent=False)
        self.register_buffer("_known", torch.tensor(self.recent.known, dtype=torch.long), persistent=False)

    @abstractmethod
    def motions(self, observations: Tensor, actions: Tensor, z: Tensor) -> Tensor:
        """Standardised, (…, predicted)."""

    @abstractmethod
    def outcomes(self, observations: Tensor, actions: Tensor, following: Tensor, z: Tensor) -> tuple[Tensor, ...]:
        """The standardised reward and the logit of termination, (…) each, and then any penalties for the loss."""

    def measure_motion(self, data: Store) -> None:
        """Once: trained weights presume the scale that they had."""
        if not self.motion_scale.any():
            rows = torch.cat([data.rows_of(task) for task in range(data.tasks)])
            spread = self._motions(data.at(rows[:: len(rows) // MEASURED_ROWS + 1])).square().mean(0).sqrt()
            self.motion_scale.copy_(spread.clamp(min=LEAST_MOTION))

    def moved(
        self, observations: Tensor, actions: Tensor, z: Tensor, logged: Tensor | None = None, push: Tensor | None = None
    ) -> Tensor:
        """The next observations. Known inputs are those of the `logged` ones. A `push` adds to the motions."""
        motion = self.motions(observations, actions, z)
        motion = self.motion_scale * (motion if push is None else motion + push)
        newest = self.recent.newest(observations)
        if not self.recent.known:
            return self.recent.after(observations, actions, newest + motion)
        assert logged is not None
        following = newest.index_add(-1, self._predicted, motion).index_copy(-1, self._known, logged[..., self._known])
        return self.recent.after(observations, actions, following)

    def _motions(self, steps: Transitions) -> Array:
        motions = self.recent.newest(steps.next_observations - steps.observations)
        return motions[..., like(motions, self._predicted)] if self.recent.known else motions

    def targets(self, steps: Transitions) -> Array:
        reward = (steps.rewards - self.problem.reward_mean) / self.problem.reward_std
        motion = self._motions(steps) / like(reward, self.motion_scale).clip(min=LEAST_MOTION)
        return library(reward).concatenate([reward[..., None], motion], -1)


class WorldModel(StepModel):
    """The one model from which an agent infers its task."""

    @abstractmethod
    def guessed(self, steps: Transitions, z: Array) -> Array:
        """(copy) steps and (copy, guess, z) to (copy, guess, output). Only the reward, where only that varies."""

    def losses(self, steps: Transitions, terminated: Tensor, z: Tensor) -> tuple[Tensor, ...]:
        """Each output's mean squared error, (output,), the cross-entropy of termination, and any penalties."""
        observations, actions, _, following = steps
        reward, ending, *penalties = self.outcomes(observations, actions, following, z)
        errors = torch.cat([reward[..., None], self.motions(observations, actions, z)], -1) - self.targets(steps)
        ending_loss = functional.binary_cross_entropy_with_logits(ending, terminated.to(ending.dtype))
        return errors.square().flatten(0, -2).mean(0), ending_loss, *penalties

    def surprises(self, steps: Transitions, z: Array) -> Array:
        """The errors of what is `guessed`, in units of their usual size."""
        outputs = self.guessed(steps, z)
        count = outputs.shape[-1]
        usual = library(z).sqrt(like(z, self.usual_errors)[:count] + LEAST_ERROR)
        return (outputs - self.targets(steps)[:, None, :count]) / usual


def linear_in(z: Tensor, terms: Tensor, count: int) -> Tensor:
    """Of that many terms side by side, the first plus each other times an entry of z. A lone term ignores z."""
    if count == 1:
        return terms
    terms = terms.unflatten(-1, (count, -1))
    return terms[..., 0, :] + (z[..., None] * terms[..., 1:, :]).sum(-2)


def unrounded(network: nn.Sequential, x: Array) -> Array:
    """A backend multiplies large batches in bfloat16, which would swamp the small differences between guesses."""
    rows = like(x, through(network, as_tensor(x.reshape(-1, int(x.shape[2])))))
    return rows.reshape(-1, int(x.shape[1]), int(rows.shape[1]))
