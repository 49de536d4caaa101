"""Soft actor-critic (Haarnoja et al., 2018). With dropout in its critics it is DroQ (Hiraoka et al., 2022)."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation
from contextual_envs.teachers.checkpoints import refuse_divergence
from contextual_envs.teachers.collector_recipe import CollectorRecipe
from contextual_envs.teachers.teacher import Policy, Teacher


class SoftActorCritic(nn.Module):
    def __init__(self, observation_size: int, action_size: int, recipe: CollectorRecipe) -> None:
        super().__init__()
        self.recipe, self.action_size = recipe, action_size
        self.columns = [observation_size, action_size, 1, observation_size, 1]
        self.actor = _network(observation_size, recipe.width, 2 * action_size, dropout=0.0)
        self.critics = nn.ModuleList(
            _network(observation_size + action_size, recipe.width, 1, recipe.dropout) for _ in range(2)
        )
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(recipe.initial_alpha)))

    def make_optimiser(self) -> torch.optim.Optimizer:
        groups: list[dict] = [
            {"params": self.actor.parameters(), "lr": self.recipe.actor_rate},
            {"params": [*self.critics.parameters(), self.log_alpha]},
        ]
        return torch.optim.Adam(groups, self.recipe.critic_rate, fused=True)

    def sample(self, observations: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Squashed Gaussian actions (batch, action), and their log densities (batch, 1)."""
        mean, spread = self.actor(observations).chunk(2, -1)
        log_sigma = -5 + 3.5 * (spread.tanh() + 1)
        noise = torch.randn_like(mean) if noise is None else noise
        raw = mean + log_sigma.exp() * noise
        log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # of tanh
        return raw.tanh(), (-0.5 * noise**2 - log_sigma - 0.5 * math.log(2 * math.pi) - log_slope).sum(-1, keepdim=True)

    def update(self, rows: Tensor, optimiser: torch.optim.Optimizer) -> None:
        """`rows` is (batch, ·): observation, action, reward, next observation, terminated."""
        observations, actions, rewards, next_observations, terminated = rows.split(self.columns, -1)
        alpha = self.log_alpha.detach().exp()
        with torch.no_grad():
            next_actions, next_log_density = self.sample(next_observations)
            next_values = (
                _values(self.target_critics, next_observations, next_actions).amin(0) - alpha * next_log_density
            )
            targets = rewards + self.recipe.discount * (1 - terminated) * next_values
        critic_loss = (_values(self.critics, observations, actions) - targets).square().mean()

        chosen, log_density = self.sample(observations)
        values = _values(self.critics, observations, chosen)
        actor_loss = (alpha * log_density - (values.mean(0) if self.recipe.dropout else values.amin(0))).mean()
        alpha_loss = self.log_alpha.exp() * (self.action_size - log_density.detach().mean())  # target entropy −|A|

        refuse_divergence(critic_loss=critic_loss, actor_loss=actor_loss, alpha_loss=alpha_loss)
        optimiser.zero_grad()
        (critic_loss + alpha_loss).backward()
        actor_loss.backward(inputs=list(self.actor.parameters()))
        optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(
                list(self.target_critics.parameters()),
                list(self.critics.parameters()),
                self.recipe.target_rate,
            )


class CurrentPolicy(Teacher):
    """The agent as it is now, for recording. It has one task, so it needs telling nothing."""

    levels, medium_level, batch_size = 1, 0, 5

    def __init__(self, agent: SoftActorCritic) -> None:
        self._agent = agent

    def policy(self, level: int, told: Sequence[Context], simulations: Sequence[Simulation]) -> Policy:
        return self.act

    @torch.no_grad()
    def act(self, observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
        inputs = (
            torch.tensor(array, dtype=torch.float32, device=self._agent.log_alpha.device)
            for array in (observations, noise)
        )
        return self._agent.sample(*inputs)[0].cpu().numpy()


def _values(critics: nn.ModuleList, observations: Tensor, actions: Tensor) -> Tensor:
    inputs = torch.cat([observations, actions], -1)
    return torch.stack([critic(inputs) for critic in critics])


def _network(inputs: int, width: int, outputs: int, dropout: float) -> nn.Sequential:
    first: list[nn.Module] = [nn.Dropout(dropout), nn.LayerNorm(width)] if dropout else []
    second: list[nn.Module] = [nn.LayerNorm(width)] if dropout else []
    return nn.Sequential(
        nn.Linear(inputs, width),
        *first,
        nn.ReLU(),
        nn.Linear(width, width),
        *second,
        nn.ReLU(),
        nn.Linear(width, outputs),
    )
