"""Several models of one plant, which agree where its logs settle what an action does, and differ elsewhere."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.batches import Batch
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Store, Windows
from cdcwm_agent.methods.shipped.cdcwm_plus.world_model import MEASURED_ROWS, StepModel, linear_in
from cdcwm_agent.networks.members import Members

Z_GAIN = 0.3
LEAST_VARIANCE = 1e-3  # of a direction among the standardised inputs. Below it, the logs count as silent.
PRIOR = 0.3  # the size of the linear path's random start, which stays where the logs are silent
STRAYING = 2.0  # standard deviations of the reward, for each of an observation outside its range
MARGIN = 0.2  # of that range, on each side
BLOCK, BLOCKS = 8, 4099  # a member weighs the logs in blocks of rows, and its weights repeat after so many


@dataclass(frozen=True)
class PlacedSteps:
    """(task, count) windows of one step, and their rows."""

    count: int

    def __call__(self, data: Store, batch: Batch) -> tuple[Windows, Tensor]:
        episodes, offsets = data.draw_steps(batch.tasks, self.count, 0)
        return data.windows_at(episodes, offsets, 1).map(lambda part: part[0]), data.first_rows[episodes] + offsets


class Ensemble(StepModel):
    """Every tensor has the member as its first axis, and one more before its entries. The motion is linear in z."""

    centre: Tensor
    scale: Tensor
    whitening: Tensor
    bounds: Tensor  # of an imagined observation, so that no rollout runs away
    logged_range: Tensor  # of the predicted entries, after a step
    best_reward: Tensor
    can_terminate: Tensor
    block_weights: Tensor

    def __init__(self, problem: Problem, members: int, z_size: int, hidden: tuple[int, ...]) -> None:
        super().__init__(problem)
        inputs, outputs = problem.observation_size + problem.action_size, len(self.predicted)
        self.members, self.terms = members, 1 + z_size * problem.dynamics_vary
        self.motion = Members(members, inputs, hidden, self.terms * outputs)
        self.outcome = Members(members, inputs + outputs + z_size, hidden, 2)
        with torch.no_grad():
            for network in (self.motion, self.outcome):
                network.weights[-1].mul_(0.1)
        nn.init.normal_(self.motion.direct, std=PRIOR / inputs**0.5)
        self.register_buffer("centre", torch.zeros(inputs + outputs))
        self.register_buffer("scale", torch.ones(inputs + outputs))
        self.register_buffer("whitening", torch.zeros(inputs, inputs))
        self.register_buffer("bounds", torch.tensor([[-1e30], [1e30]]).repeat(1, problem.observation_size))
        self.register_buffer("logged_range", torch.zeros(2, outputs))
        self.register_buffer("best_reward", torch.zeros(()))
        self.register_buffer("can_terminate", torch.zeros(()))
        self.register_buffer("block_weights", torch.empty(members, BLOCKS).exponential_())

    @torch.no_grad()
    def measure(self, data: Store) -> None:
        """A controller's action nearly follows from what it saw. Whitened, its dither weighs as much as any input."""
        observations, actions, rewards, following = data.evenly(MEASURED_ROWS, range(data.tasks))
        low, high = self.recent.newest(torch.cat([observations, following])).aminmax(dim=0)
        self.bounds[:, : len(low)] = torch.stack([2 * low - high, 2 * high - low])
        low, high = following[:, self._predicted].aminmax(dim=0)
        self.logged_range.copy_(torch.stack([low.lerp(high, -MARGIN), high.lerp(low, -MARGIN)]))
        self.best_reward.copy_((rewards.max() - self.problem.reward_mean) / self.problem.reward_std)
        self.can_terminate.copy_(data.terminated.any())
        if self.whitening.any():  # trained weights presume the units that they had
            return
        self.measure_motion(data)
        std, mean = torch.std_mean(self._whole(observations, actions, following), 0, correction=0)
        self.centre.copy_(mean)
        self.scale.copy_(std.where(std > 1e-6, 1))
        inputs = self._causes(observations, actions).double()
        variances, directions = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
        self.whitening.copy_(directions / (variances + LEAST_VARIANCE).sqrt())

    def motions(self, observations: Tensor, actions: Tensor, z: Tensor) -> Tensor:
        causes = self._causes(observations, actions)
        return linear_in(Z_GAIN * z, self.motion(causes, causes @ self.whitening), self.terms)

    def outcomes(self, observations: Tensor, actions: Tensor, following: Tensor, z: Tensor) -> tuple[Tensor, ...]:
        seen = self._whole(observations, actions, following)
        return self.outcome(torch.cat([seen, Z_GAIN * z], -1)).unbind(-1)

    def wary_outcomes(
        self, observations: Tensor, actions: Tensor, following: Tensor, z: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The reward and the chance of termination. Members extend a trend alike, so leaving the logs' range costs."""
        reward, ending = self.outcomes(observations, actions, following, z)
        reached = following[..., self._predicted]
        outside = (reached - reached.clamp(*self.logged_range)).abs() / self.scale[len(self.whitening) :]
        reward = self.best_reward - (reward - self.best_reward).abs() - STRAYING * outside.sum(-1)
        return reward, self.can_terminate * ending.sigmoid()

    def weighted_losses(self, windows: Windows, rows: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Each output's mean squared error, (output,), and the cross-entropy of termination."""
        (steps, terminated, _), weights = windows, self.block_weights.gather(1, rows // BLOCK % BLOCKS)
        reward, ending = self.outcomes(steps.observations, steps.actions, steps.next_observations, z)
        outputs = torch.cat([reward[..., None], self.motions(steps.observations, steps.actions, z)], -1)
        errors = ((outputs - self.targets(steps)).square() * weights[..., None]).mean((0, 1))
        return errors, functional.binary_cross_entropy_with_logits(ending, terminated.to(ending.dtype), weights)

    def _causes(self, observations: Tensor, actions: Tensor) -> Tensor:
        size = len(self.whitening)
        return (torch.cat([observations, actions], -1) - self.centre[:size]) / self.scale[:size]

    def _whole(self, observations: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        return (torch.cat([observations, actions, following[..., self._predicted]], -1) - self.centre) / self.scale
