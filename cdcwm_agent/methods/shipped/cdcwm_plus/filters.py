"""Task inference by model fit, over a continuous z: one Kalman filter starts at each training task's z."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.methods.shipped.cdcwm_plus.starts import Starts
from cdcwm_agent.methods.shipped.cdcwm_plus.world_model import WorldModel
from cdcwm_agent.settings import Positive, Rate, Weight

MOST_FILTERS = 128
GAIN = 0.4  # how much a step counts in moving a filter; below 1, since the model's errors persist from step to step
NEIGHBOURS = 5  # of a key, which say in what directions and how far tasks differ there
NUDGE = 0.1  # of a finite difference, in prior standard deviations
PULL_WIDTH = 0.3  # in the keys' standard deviations


@dataclass(frozen=True)
class FilterInference(Inference):
    filter_spread: Weight = 0.6
    """How far a guess may stray from its training task, in distances between tasks."""
    filter_retention: Rate = 0.99
    """At each step, a filter keeps this share of what earlier steps told it."""
    filter_memory: Positive = 30.0
    """No filter falls further behind the best, in log likelihood, so any can come back when the task changes."""
    filter_pull: Weight = 3.0
    """How strongly z prefers filters near it. With 0, it is the mean of all that are not ruled out."""
    filter_starts: Weight = 1.0
    """How much it counts against a training task that the agent has seen nothing like its start."""


class FilterBank:
    """Filter k guesses z = key + u · directions, where u has the prior N(0, I).

    A copy's whole state is one row of float64, which is zero at the start: how far z has moved, and for each filter
    the best likeness so far to its task's start, its log likelihood, its u, and the two sides of its normal equations.
    """

    def __init__(self, model: WorldModel, keys: Tensor, starts: Starts, settings: FilterInference) -> None:
        self.model, self.starts, self.settings = model, starts, settings
        self.tasks = _far_apart(keys.detach().double(), MOST_FILTERS)
        self.keys = keys = keys.detach().double()[self.tasks]
        count, size = keys.shape
        self.parts = [size, count, count, count * size, count * size, count * size * size]
        self.identity = torch.eye(size, dtype=keys.dtype, device=keys.device)
        distances = torch.cdist(keys, keys)
        towards = keys[distances.argsort(dim=1, stable=True)[:, 1 : 1 + NEIGHBOURS]] - keys[:, None]
        covariances = towards.mT @ towards / max(towards.shape[1], 1)
        ridge = 1e-4 * covariances.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-8
        self.directions = settings.filter_spread * torch.linalg.cholesky(covariances + ridge * self.identity).mT
        self.first_z = keys[distances.square().sum(1).argmin()]
        self.pull_width = PULL_WIDTH**2 * keys.var(0, correction=0).sum() + 1e-8

    def fresh(self, copies: int) -> Tensor:
        return self.keys.new_zeros(copies, sum(self.parts))

    def z_in(self, state: Tensor) -> Tensor:
        return (self.first_z + state[:, : self.parts[0]]).float()

    def stepped(self, state: Tensor, steps: Transitions) -> Tensor:
        """The state, (copy, part), after one transition of each copy."""
        settings, (count, size) = self.settings, (int(each) for each in self.keys.shape)
        moved, likeness, evidence, u, pulls, curvatures = state.split(self.parts, 1)
        u, pulls = u.reshape(-1, count, 1, size), pulls.reshape(-1, count, size, 1)

        # Each filter's errors, (copy, filter, 1, output), and their slopes along u, (copy, filter, z, output).
        guesses = self._z_at(torch.cat([u, u + NUDGE * self.identity], 2)).reshape(-1, count * (size + 1), size)
        found = self.model.surprises(steps, guesses.float()).double()
        found = found.reshape(-1, count, size + 1, int(found.shape[-1]))
        errors, slopes = found[:, :, :1], (found[:, :, 1:] - found[:, :, :1]) / NUDGE

        # The likelihood has heavy tails, since the model is wrong far from a task's own data.
        groups = [errors[..., :1], errors[..., 1:]] if self.model.problem.dynamics_vary else [errors]
        misfits = [1 + (group * group).mean(-1, keepdim=True) for group in groups]
        # It is arbitrary in another task's scene, so a filter also loses until the agent has seen its task's start.
        likeness = likeness.maximum(self.starts.likeness(steps.observations)[:, self.tasks].double())
        evidence = evidence - torch.cat(misfits, -1).log().sum((2, 3)) + settings.filter_starts * likeness.log()
        evidence = (evidence - evidence.amax(1, keepdim=True)).clamp(min=-settings.filter_memory)

        # One Gauss-Newton step on that likelihood, together with all earlier ones.
        weights = [
            (2 / misfit / group.shape[-1]).expand_as(group) for group, misfit in zip(groups, misfits, strict=True)
        ]
        weighted = GAIN * torch.cat(weights, -1) * slopes
        curvature = weighted @ slopes.transpose(2, 3)
        # A filter that is ruled out starts again from its key, and so is ready for another task.
        kept = settings.filter_retention * (evidence > -settings.filter_memory).double()[..., None, None]
        curvatures = kept * curvatures.reshape(-1, count, size, size) + curvature
        pulls = kept * pulls + curvature @ u.transpose(2, 3) - weighted @ errors.transpose(2, 3)
        u = _solved(curvatures + self.identity, pulls, self.identity).transpose(2, 3)

        # z moves to the likely filters that are nearest, so it stays with a guess until that is ruled out.
        guesses = self._z_at(u)[:, :, 0] - self.first_z
        away = guesses - moved[:, None]
        nearness = -settings.filter_pull * (1 + (away * away).sum(-1) / self.pull_width).log()
        shares = (evidence - (u * u).sum((2, 3)) + nearness).softmax(1)
        parts = (shares[..., None] * guesses).sum(1), likeness, evidence, u, pulls, curvatures
        return torch.cat([part.reshape(-1, width) for part, width in zip(parts, self.parts, strict=True)], 1)

    def _z_at(self, u: Tensor) -> Tensor:
        return self.keys[:, None] + u @ self.directions


def _far_apart(keys: Tensor, most: int) -> Tensor:
    """Their indices. Each is the farthest from those chosen before it."""
    if len(keys) <= most:
        return torch.arange(len(keys), device=keys.device)
    chosen, distances = [], (keys - keys.mean(0)).norm(dim=1)
    for index in range(most):
        chosen.append(distances.argmax())
        to_newest = (keys - keys[chosen[-1]]).norm(dim=1)
        distances = distances.minimum(to_newest) if index else to_newest
    return torch.stack(chosen)


def _solved(matrices: Tensor, sides: Tensor, identity: Tensor) -> Tensor:
    """Gauss-Jordan elimination, since ONNX has no solver. Positive definite matrices need no pivoting."""
    rows = torch.cat([matrices, sides], -1)
    for index in range(len(identity)):
        pivot = rows[..., index : index + 1, :]
        pivot = pivot / pivot[..., index : index + 1]
        rows = rows - (rows[..., index : index + 1] - identity[:, index : index + 1]) * pivot
    return rows[..., -1:]
