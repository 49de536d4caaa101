"""IQL's whole update as a few kernels, in place of hundreds of operations on a few numbers each."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from numpy import float32
from torch import Tensor, nn

from cdcwm_agent.data.batches import OnwardWindows
from cdcwm_agent.data.store import Windows
from cdcwm_agent.policies.base import Experience, TwinCritic, ValueNetwork
from cdcwm_agent.policies.iql import IQL, LOG_SIGMA_MAX, LOG_SIGMA_MIN
from cdcwm_agent.runtime.cpu.cache import compiled
from cdcwm_agent.runtime.cpu.calling import arrays, suits_kernels
from cdcwm_agent.runtime.cpu.elementary import Floats, tanh
from cdcwm_agent.runtime.cpu.layers import Layers
from cdcwm_agent.runtime.cpu.networks import FusedNetwork
from cdcwm_agent.runtime.cpu.windows import QuickOnwardWindows, returns_and_discounts
from cdcwm_agent.updates import Metrics

LOSSES = "value_loss", "critic_loss", "policy_loss"
STOOD_FOR = {"forward", "smaller", "distribution", "losses", "critic_loss", "td_loss"}  # by the kernels


class FusedIQL(IQL):
    """For a Gaussian policy with one σ for all states."""

    spread: nn.Parameter

    def wanted_windows(self) -> OnwardWindows:
        return QuickOnwardWindows(**vars(super().wanted_windows()))

    def discounted(self, windows: Windows) -> tuple[Tensor, Tensor]:
        rewards, settings = windows.steps.rewards, self.settings
        if rewards.requires_grad or not suits_kernels(rewards, self._numbers(rewards.shape[1:].numel())):
            return super().discounted(windows)
        parts = rewards.numpy(), windows.valid.numpy(), windows.terminated.numpy()
        returns, discounts = returns_and_discounts(*parts, float(settings.discount), float(settings.reward_scale))
        return torch.from_numpy(returns), torch.from_numpy(discounts)

    def fit_values_and_policy(self, batch: Experience) -> Metrics:
        if not self._suits_kernels(batch) or not (layers := self._layers()):
            return super().fit_values_and_policy(batch)
        first, second, v, policy, first_slow, second_slow = layers
        states, actions, rewards, next_states, discounts, pairs = arrays(*batch, torch.cat(batch[:2], 1))
        settings, value = self.settings, self.state_value

        fixed = [each.forward(x, False)[0] for each, x in ((first_slow, pairs), (second_slow, pairs), (v, next_states))]
        trained = (first, pairs), (second, pairs), (v, states), (policy, states)
        outputs, tapes = zip(*(each.forward(x, True) for each, x in trained), strict=True)
        losses, by_outputs, by_spread = losses_and_gradients(
            *outputs,
            self.spread.detach().numpy(),
            *fixed,
            actions,
            rewards,
            discounts,
            (float(value.offset), float(value.scale)),
            (float(settings.expectile), float(settings.inverse_temperature), float(settings.max_weight)),
            (LOG_SIGMA_MIN, LOG_SIGMA_MAX),
        )
        passes = zip(trained, tapes, by_outputs, strict=True)
        gradients = [part for (each, x), tape, pull in passes for part in each.backward(x, tape, pull, False)[1]]
        self.critic_optimiser.descend([*map(torch.from_numpy, (*gradients, by_spread))])
        self.update_target_critic()
        return dict(zip(LOSSES, torch.from_numpy(losses).unbind(), strict=True))

    def _layers(self) -> list[Layers]:
        """Those of the critics, V, the policy and the slow critics. None if a method has changed any of its parts."""
        critics = self.critic, self.target_critic
        if not _are_untouched(TwinCritic, *critics) or not _are_untouched(FusedIQL, self):
            return []
        values: list[Any] = [*critics[0].twins, self.state_value, *critics[1].twins]
        if len(values) != 5 or not _are_untouched(ValueNetwork, *values):
            return []
        networks = [each.network for each in values]
        networks.insert(3, self.policy)
        if not _are_untouched(FusedNetwork, *networks) or len({(each.offset, each.scale) for each in values}) > 1:
            return []
        parameters, layers = zip(*(each.parameters_and_layers() for each in networks), strict=True)
        return list(layers) if self.critic_optimiser.trains([*itertools.chain(*parameters[:4]), self.spread]) else []

    def _suits_kernels(self, batch: Experience) -> bool:
        """They check no shapes, and send no gradient into the batch."""
        rows = len(batch.states)
        shapes = [batch.states.shape, (rows, *self.spread.shape), (rows,), batch.states.shape, (rows,)]
        return batch.states.ndim == 2 and all(
            part.shape == shape and not part.requires_grad and suits_kernels(part, self._numbers(rows))
            for part, shape in zip(batch, shapes, strict=True)
        )

    def _numbers(self, rows: int) -> int:
        return rows * max(self.settings.hidden, default=0)


def _are_untouched(kind: type, *modules: nn.Module) -> bool:
    """Whether they are of just that class, with no hook and no function of their own."""
    return all(
        type(each) is kind and not (each._forward_hooks or each._forward_pre_hooks or vars(each).keys() & STOOD_FOR)
        for each in modules
    )


@compiled
def losses_and_gradients(
    first_q: Floats,
    second_q: Floats,
    v: Floats,
    policy: Floats,
    spread: Floats,
    first_slow_q: Floats,
    second_slow_q: Floats,
    next_v: Floats,
    actions: Floats,
    rewards: Floats,
    discounts: Floats,
    units: tuple[float, float],
    settings: tuple[float, float, float],
    log_sigma_range: tuple[float, float],
) -> tuple[Floats, tuple[Floats, ...], Floats]:
    """`IQL.losses` from the networks' bare outputs, and the gradients of their sum for the first five arguments."""
    (offset, scale), (expectile, inverse_temperature, max_weight), (lowest, highest) = units, settings, log_sigma_range
    (rows, size), losses = actions.shape, np.zeros(3, float32)
    by_v, by_first_q, by_second_q = np.empty_like(v), np.empty_like(v), np.empty_like(v)
    by_policy, by_spread, weights = np.empty_like(policy), np.empty_like(spread), np.empty(rows, float32)
    for row in range(rows):
        advantage = scale * (np.minimum(first_slow_q[row, 0], second_slow_q[row, 0]) - v[row, 0])
        side = abs(expectile - (advantage < 0)) / rows
        losses[0] += side * advantage**2
        by_v[row, 0] = -2 * scale * side * advantage
        weights[row] = np.minimum(math.exp(inverse_temperature * advantage), max_weight) / rows

        target = rewards[row] + discounts[row] * (offset + scale * next_v[row, 0])
        first, second = offset + scale * first_q[row, 0] - target, offset + scale * second_q[row, 0] - target
        losses[1] += (first**2 + second**2) / (2 * rows)
        by_first_q[row, 0], by_second_q[row, 0] = scale * first / rows, scale * second / rows
    for entry in range(size):
        squashed, surprises, by_log_sigma = math.tanh(spread[entry]), 0.0, 0.0
        log_sigma = lowest + (highest - lowest) * (squashed + 1) / 2
        sigma = math.exp(log_sigma)
        for row in range(rows):
            mean = tanh(policy[row, entry])
            miss = (actions[row, entry] - mean) / sigma
            surprises += weights[row] * (miss**2 / 2 + log_sigma + math.log(2 * math.pi) / 2)
            by_log_sigma += weights[row] * (1 - miss**2)
            by_policy[row, entry] = -weights[row] * miss / sigma * (1 - mean**2)
        losses[2] += surprises
        by_spread[entry] = by_log_sigma * (highest - lowest) / 2 * (1 - squashed**2)
    return losses, (by_first_q, by_second_q, by_v, by_policy), by_spread
