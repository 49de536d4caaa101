"""A one-step model of motion, reward and termination on raw observations, and the z that it learns for each task."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.networks.arrays import Array, as_tensor, library, like
from cdcwm_agent.networks.mlp import Architecture, through

LEAST_ERROR = 1e-4  # a mean squared error, in standardised units, below which an output counts as exact
LEAST_MOTION = 1e-3  # of an entry that never moves
MEASURED_ROWS = 20_000


class WorldModel(nn.Module):
    """Its *outputs* are the standardised reward, and then the standardised motion s′ − s."""

    motion_scale: Tensor
    usual_errors: Tensor

    def __init__(self, problem: Problem, architecture: Architecture, z_size: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.problem = problem
        inputs = problem.observation_size + problem.action_size + z_size
        self.motion = architecture.mlp(inputs, hidden, problem.observation_size)
        # Given s′, the reward says more about its own parameters, and less about those of the dynamics.
        self.outcome = architecture.mlp(inputs + problem.observation_size, hidden, 2)
        self.register_buffer("motion_scale", torch.zeros(problem.observation_size))
        self.register_buffer("usual_errors", torch.ones(1 + problem.observation_size))

    def measure_motion(self, data: Store) -> None:
        """Once: trained weights presume the scale that they had."""
        if not self.motion_scale.any():
            rows = torch.cat([data.rows_of(task) for task in range(data.tasks)])
            steps = data.at(rows[:: len(rows) // MEASURED_ROWS + 1])
            spread = (steps.next_observations - steps.observations).square().mean(0).sqrt()
            self.motion_scale.copy_(spread.clamp(min=LEAST_MOTION))

    def moved(self, observations: Tensor, actions: Tensor, z: Tensor) -> Tensor:
        """The next observations."""
        return observations + self.motion_scale * self.motion(self._motion_inputs(observations, actions, z))

    def outcomes(self, observations: Tensor, actions: Tensor, following: Tensor, z: Tensor) -> tuple[Tensor, ...]:
        """The standardised reward and the logit of termination, (…) each."""
        return self.outcome(torch.cat([observations, actions, following, z], -1)).unbind(-1)

    def losses(self, steps: Transitions, terminated: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Each output's mean squared error, (output,), and the cross-entropy of termination. z is (…, z)."""
        observations, actions, _, following = steps
        reward, ending = self.outcomes(observations, actions, following, z)
        motion = self.motion(self._motion_inputs(observations, actions, z))
        errors = torch.cat([reward[..., None], motion], -1) - self._targets(steps)
        return errors.square().flatten(0, -2).mean(0), functional.binary_cross_entropy_with_logits(
            ending, terminated.to(ending.dtype)
        )

    def surprises(self, steps: Transitions, z: Array) -> Array:
        """Errors in units of their usual size: (copy) steps and (copy, guess, z) to (copy, guess, output).

        Where only the reward varies, that is the only output.
        """
        xp, (observations, actions, _, following) = library(z), steps
        seen = xp.concatenate([observations, actions, following], -1)[:, None] + 0 * z[..., :1]  # for each guess
        outputs = _unrounded(self.outcome, xp.concatenate([seen, z], -1))[..., :1]
        if self.problem.dynamics_vary:
            motion = _unrounded(self.motion, xp.concatenate([seen[..., : -self.problem.observation_size], z], -1))
            outputs = xp.concatenate([outputs, motion], -1)
        count = outputs.shape[-1]
        usual = xp.sqrt(like(z, self.usual_errors)[:count] + LEAST_ERROR)
        return (outputs - self._targets(steps)[:, None, :count]) / usual

    def _motion_inputs(self, observations: Tensor, actions: Tensor, z: Tensor) -> Tensor:
        return torch.cat([observations, actions, z * float(self.problem.dynamics_vary)], -1)

    def _targets(self, steps: Transitions) -> Array:
        reward = (steps.rewards - self.problem.reward_mean) / self.problem.reward_std
        motion = (steps.next_observations - steps.observations) / like(reward, self.motion_scale).clip(min=LEAST_MOTION)
        return library(reward).concatenate([reward[..., None], motion], -1)


def _unrounded(network: nn.Sequential, x: Array) -> Array:
    """A backend multiplies large batches in bfloat16, which would swamp the small differences between guesses."""
    rows = like(x, through(network, as_tensor(x.reshape(-1, int(x.shape[2])))))
    return rows.reshape(-1, int(x.shape[1]), int(rows.shape[1]))
