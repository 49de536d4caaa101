"""Finding out whether a method's action follows from the observation and z alone."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.evaluation.independence import acting
from cdcwm_agent.methods.base import Belief, Inference, Method
from cdcwm_agent.policies.base import Learner

# Observations (batch, observation) and z (batch, z) to mean actions, in the method's units. Without z, its width is 0.
ZPolicy = Callable[[Tensor, Tensor], Tensor]
STEPS = 6


def z_policy(method: Method, inference: Inference) -> ZPolicy | None:
    """The method's `act_with`, or else its learner on the two joined, if that does what its belief does."""
    if hasattr(method, "act_with"):
        policy = functools.partial(_by_act_with, method)
    elif isinstance(learner := getattr(method, "learner", None), Learner):
        policy = functools.partial(_by_learner, learner)
    else:
        return None
    with acting(method, 0):
        return policy if _acts_alike(method, method.belief(1, inference), policy) else None


def z_of(belief: Belief, device: torch.device) -> Tensor:
    """Of a belief with one copy."""
    return torch.zeros(1, 0, device=device) if (z := belief.z) is None else z


def _by_act_with(method: Any, observations: Tensor, z: Tensor) -> Tensor:
    return method.act_with(observations, z, False)


def _by_learner(learner: Learner, observations: Tensor, z: Tensor) -> Tensor:
    return learner.act(torch.cat([observations, z], -1), False)


def _acts_alike(method: Method, belief: Belief, policy: ZPolicy) -> bool:
    problem, device = method.problem, method.device
    observations = torch.randn(STEPS + 1, 1, problem.observation_size, device=device)
    rewards = problem.reward_mean + problem.reward_std * torch.randn(STEPS, 1, device=device)
    itself = torch.ones(1, dtype=torch.bool, device=device)
    for step in range(STEPS):
        z = z_of(belief, device).clone()  # as a user would read it, before acting
        action = belief.act(observations[step], False)
        try:
            if not torch.allclose(action, policy(observations[step], z), rtol=0, atol=1e-6):
                return False
        except RuntimeError:  # the learner takes states of another size
            return False
        belief.observe(Transitions(observations[step], action, rewards[step], observations[step + 1]), itself)
    return True
