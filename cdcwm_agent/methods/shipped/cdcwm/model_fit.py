"""Task inference by model fit: ask C-DCWM's world model which z predicts the context best. Not in the paper."""

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.context import ContextMethod, RunningMean
from cdcwm_agent.methods.shipped.cdcwm.world_model import WorldModel


class ModelFit(RunningMean):
    """z is a weighted mean of the training tasks' keys.

    A key's weight is (reward error)^−sharpness, times (consistency error)^−code_sharpness where dynamics vary.
    """

    sharpness, code_sharpness = 8.0, 8.0

    def __init__(self, method: ContextMethod, model: WorldModel, keys: Tensor, copies: int, window: int = 0) -> None:
        super().__init__(method, copies, window=window)
        self.model, self.keys = model, keys
        self._errors = keys.new_zeros(2, copies, len(keys))  # running sums for rewards and for next codes

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        if self.frozen:
            return
        model, keys, copies = self.model, self.keys, len(which)
        latent, actions = (
            part[:, None].expand(-1, len(keys), -1)
            for part in (model.encode(transitions.observations), transitions.actions)
        )
        inputs = torch.cat([latent, actions, keys.expand(copies, -1, -1)], -1)
        errors = torch.zeros_like(self._errors)
        errors[0] = (model.reward(inputs).squeeze(-1) - transitions.rewards[:, None]).square()
        if self.method.problem.dynamics_vary:
            target = model.encode_target(transitions.next_observations)[:, None]
            errors[1] = model.space.error(latent, model.dynamics(inputs), target)
        if self._latest is None:
            self._errors += which[:, None] * errors
        else:
            self._errors = self._latest.add(errors.transpose(0, 1), which).transpose(0, 1)

        reward_fit, code_fit = -(self._errors.clamp(min=0) + 1e-8).log()
        weights = (self.sharpness * reward_fit + self.code_sharpness * code_fit).softmax(-1)
        self._mean = torch.where(which[:, None], weights @ keys, self._mean)
