"""Fitted Q evaluation (Le et al., 2019): the estimator that offline_check.py compares with the product's."""

import copy
from collections.abc import Sequence

import torch
from torch import nn

from cdcwm_agent.evaluation.offline.logs import Unit, joined, side_by_side
from cdcwm_agent.evaluation.offline.model import Standardiser
from cdcwm_agent.evaluation.offline.rollouts import Candidate

UPDATES, BATCH, WIDTH, TARGET_RATE = 3000, 256, 96, 0.2


def estimate(agent: Candidate, units: Sequence[Unit]) -> float:
    """The mean return per episode. It is for beliefs that are not `sequential`, and episodes of one length."""
    episodes = [episode for unit in units for episode in unit.rest]
    with torch.no_grad():
        copies = agent.adapted([unit.context for unit in units for _ in unit.rest])
        logged, _ = side_by_side(episodes)
        states = torch.cat([logged.observations, logged.next_observations[-1:]])
        chosen = torch.stack([copies.act(observations) for observations in states])
    horizon, scale = len(logged.rewards), Standardiser(joined(episodes).rewards)
    left = torch.linspace(1, 0, horizon + 1)[:, None].expand(-1, len(episodes))
    owners = torch.eye(len(units))[[index for index, unit in enumerate(units) for _ in unit.rest]]
    given = torch.cat([states, 2 * left[..., None] - 1, owners.expand(horizon + 1, -1, -1)], -1)
    layers = [nn.Linear(given.shape[-1] + chosen.shape[-1], WIDTH), nn.LayerNorm(WIDTH), nn.SiLU()]
    network = nn.Sequential(*layers, nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1))
    target, optimiser = copy.deepcopy(network), torch.optim.Adam(network.parameters(), fused=True)

    def value(q: nn.Module, place: tuple, actions: torch.Tensor) -> torch.Tensor:
        """The network gives the mean standardised reward of the steps that are left."""
        return horizon * left[place] * q(torch.cat([given[place], actions[place]], -1))[..., 0]

    for update in range(UPDATES):
        optimiser.param_groups[0]["lr"] = 3e-3 * (1 - update / UPDATES)
        times, which = torch.randint(horizon, (BATCH,)), torch.randint(len(episodes), (BATCH,))
        with torch.no_grad():
            wanted = scale(logged.rewards[times, which]) + value(target, (times + 1, which), chosen)
            for slow, fast in zip(target.parameters(), network.parameters(), strict=True):
                slow.lerp_(fast, TARGET_RATE)
        optimiser.zero_grad()
        (value(network, (times, which), logged.actions) - wanted).square().mean().backward()
        optimiser.step()
    with torch.no_grad():
        return float(value(network, (0,), chosen).mean() * scale.std + horizon * scale.mean)
