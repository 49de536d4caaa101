"""Soft actor-critic (Haarnoja et al., 2018), as an ensemble of agents that learn apart.

With dropout in its critics it is DroQ (Hiraoka et al., 2022). Tensors are (agent, batch, feature).
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation
from contextual_envs.teachers.collector_recipe import CollectorRecipe
from contextual_envs.teachers.stacked_networks import Part, StackedNetworks
from contextual_envs.teachers.teacher import Policy, Teacher

TWINS = 2  # critics of each agent, which lie side by side in their stack
MOST_SIDE_BY_SIDE = 25  # episodes of a recording
LOSSES = ("critic_loss", "actor_loss", "alpha_loss")


class Draws:
    """All that is random in an update. Each agent's depends only on its seed, and a graph holds no random state."""

    def __init__(self, agents: int, action_size: int, recipe: CollectorRecipe, device: torch.device) -> None:
        self._recipe, self._generator = recipe, torch.Generator(device)
        self.rows = torch.zeros(agents, recipe.batch, dtype=torch.int64, device=device)
        self.noise = torch.zeros(agents, 2, recipe.batch, action_size, device=device)  # of next and chosen actions
        # Dropout takes 16 bits for a unit, since drawing a float for each would take as long as the rest of an update.
        words = math.ceil(recipe.batch * recipe.width / 4) if recipe.dropout else 0
        self._bits = torch.zeros(agents, 3, TWINS, words, dtype=torch.int64, device=device)

    def renew(self, seeds: Sequence[int], transitions: int) -> None:
        for seed, rows, noise, bits in zip(seeds, self.rows, self.noise, self._bits, strict=True):
            generator = self._generator.manual_seed(seed)
            rows.random_(transitions, generator=generator)
            noise.normal_(generator=generator)
            if self._recipe.dropout:
                bits.random_(-(2**63), None, generator=generator)

    def dropout_mask(self, use: int) -> Tensor | None:
        """For one of an update's three uses of the critics, as (critic, batch, width)."""
        batch, width, dropout = self._recipe.batch, self._recipe.width, self._recipe.dropout
        if not dropout:
            return None
        uniform = self._bits.view(torch.int16)[:, use, :, : batch * width].float()
        return uniform.ge_((dropout - 0.5) * 2**16).mul_(1 / (1 - dropout)).reshape(-1, batch, width)


class SoftActorCritics(nn.Module):
    """One agent for each seed. Their losses are summed and Adam treats each weight apart, so none affects another."""

    def __init__(
        self,
        seeds: Sequence[int],
        observation_size: int,
        action_size: int,
        recipe: CollectorRecipe,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.recipe, self.action_size, self.device = recipe, action_size, device
        self.columns = [observation_size, action_size, 1, observation_size, 1]
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.actors = StackedNetworks(generators, observation_size, recipe.width, 2 * action_size)
        for_twins = [generator for generator in generators for _ in range(TWINS)]
        self.critics = StackedNetworks(for_twins, observation_size + action_size, recipe.width, 1, recipe.dropout > 0)
        self.target_critics = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.full((len(seeds), 1, 1), math.log(recipe.initial_alpha)))
        self.to(device)
        self._frozen_critics = self.critics.frozen(slice(None))

        groups: list[dict[str, Any]] = [
            {"params": list(self.actors.parameters()), "lr": recipe.actor_rate},
            {"params": [*self.critics.parameters(), self.log_alpha]},
        ]
        self.optimiser = torch.optim.Adam(groups, recipe.critic_rate, fused=True, capturable=device.type == "cuda")
        for parameter in (each for group in groups for each in group["params"]):  # now, so that `restore` can fill it
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            self.optimiser.state[parameter] = {"step": torch.zeros((), device=device), **moments}

    def update(self, transitions: Tensor, draws: Draws) -> Tensor:
        """Returns `LOSSES`, as (loss, agent). It reads no value back and works in place, so it can be a graph.

        A transition's columns are its observation, action, reward, next observation and termination.
        """
        observations, actions, rewards, next_observations, terminated = transitions.split(self.columns, -1)
        self.optimiser.zero_grad()
        targets = self._targets(rewards, next_observations, terminated, draws)
        critic_losses = self._critic_gradients(observations, actions, targets, draws)
        actor_losses, log_density = self._actor_gradients(observations, draws)
        alpha_losses = self._alpha_gradients(log_density)
        self.optimiser.step()
        with torch.no_grad():
            following, followed = tuple(self.target_critics.parameters()), tuple(self.critics.parameters())
            torch._foreach_lerp_(following, followed, self.recipe.target_rate)
            return torch.stack([critic_losses, actor_losses, alpha_losses])

    @torch.no_grad()
    def _targets(self, rewards: Tensor, next_observations: Tensor, terminated: Tensor, draws: Draws) -> Tensor:
        next_actions, log_density = squashed(self.actors(next_observations), draws.noise[:, 0])
        values = _values(self.target_critics, next_observations, next_actions, draws.dropout_mask(0)).amin(1)
        return rewards + self.recipe.discount * (1 - terminated) * (values - self.log_alpha.exp() * log_density)

    def _critic_gradients(self, observations: Tensor, actions: Tensor, targets: Tensor, draws: Draws) -> Tensor:
        values = _values(self.critics, observations, actions, draws.dropout_mask(1))
        losses = (values - targets[:, None]).square().mean((1, 2, 3))
        losses.sum().backward()
        return losses

    def _actor_gradients(self, observations: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        chosen, log_density = squashed(self.actors(observations), draws.noise[:, 1])
        twins = _values(self._frozen_critics, observations, chosen, draws.dropout_mask(2))
        values = twins.mean(1) if self.recipe.dropout else twins.amin(1)
        losses = (self.log_alpha.detach().exp() * log_density - values).mean((1, 2))
        losses.sum().backward()
        return losses, log_density.detach()

    def _alpha_gradients(self, log_density: Tensor) -> Tensor:
        losses = self.log_alpha.flatten().exp() * (self.action_size - log_density.mean((1, 2)))  # target entropy −|A|
        losses.sum().backward()
        return losses

    def state_of(self, agent: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Views of one agent's part, as the state dicts of a lone agent and of its optimiser."""
        parts: dict[str, Part] = {f"actor.{name}": part for name, part in self.actors.parts(agent)}
        actor_parts = len(parts)
        for kind, stack in (("critics", self.critics), ("target_critics", self.target_critics)):
            for twin in range(TWINS):
                parts |= {f"{kind}.{twin}.{name}": part for name, part in stack.parts(TWINS * agent + twin)}
        parts["log_alpha"] = self.log_alpha, lambda stack: stack[agent, 0, 0]
        weights = {name: view(parameter.detach()) for name, (parameter, view) in parts.items()}

        memories = [
            {key: values if key == "step" else view(values) for key, values in self.optimiser.state[parameter].items()}
            for parameter, view in parts.values()
            if parameter.requires_grad
        ]
        places = range(actor_parts), range(actor_parts, len(memories))
        groups = [group | {"params": [*each]} for group, each in zip(self.optimiser.param_groups, places, strict=True)]
        return weights, {"state": dict(enumerate(memories)), "param_groups": groups}

    def restore(self, agent: int, weights: dict[str, Tensor], optimiser: dict[str, Any]) -> None:
        """Adam counts updates for all agents together, so this one must have had as many as the others."""
        own_weights, own_optimiser = self.state_of(agent)
        memories = [(own_optimiser["state"][place], saved) for place, saved in optimiser["state"].items()]
        for own, saved in [(own_weights, weights), *memories]:
            for name, values in own.items():
                values.copy_(saved[name])


def squashed(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """From an actor's outputs, squashed Gaussian actions (…, action), and their log densities (…, 1)."""
    mean, spread = outputs.chunk(2, -1)
    log_sigma = -5 + 3.5 * (spread.contiguous().tanh() + 1)  # tanh is slow on a strided tensor
    raw = mean + log_sigma.exp() * noise
    log_slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))  # of tanh
    return raw.tanh(), (-0.5 * noise**2 - log_sigma - 0.5 * math.log(2 * math.pi) - log_slope).sum(-1, keepdim=True)


@torch.no_grad()
def act(actors: StackedNetworks, observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
    device = actors.last.bias.device
    inputs, draws = (torch.tensor(each, dtype=torch.float32, device=device) for each in (observations, noise))
    return squashed(actors(inputs), draws)[0].cpu().numpy()


class CurrentPolicy(Teacher):
    """One agent's actor, for recording. It has one task, so it needs telling nothing."""

    levels, medium_level = 1, 0

    def __init__(self, actors: StackedNetworks, episodes: int) -> None:
        self._actors, self.batch_size = actors, min(episodes, MOST_SIDE_BY_SIDE)

    def follow(self, agent: int) -> None:
        """Act as this agent does now."""
        self._actor = self._actors.frozen(slice(agent, agent + 1))

    def policy(self, level: int, told: Sequence[Context], simulations: Sequence[Simulation]) -> Policy:
        return lambda observations, noise: act(self._actor, observations[None], noise[None])[0]


def _values(critics: StackedNetworks, observations: Tensor, actions: Tensor, dropout_mask: Tensor | None) -> Tensor:
    """(agent, twin, batch, 1)"""
    inputs = torch.cat([observations, actions], -1)[:, None].expand(-1, TWINS, -1, -1)
    return critics(inputs.flatten(0, 1), dropout_mask).unflatten(0, (-1, TWINS))
