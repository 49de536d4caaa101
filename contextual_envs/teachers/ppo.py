"""Proximal policy optimisation (Schulman et al., 2017) of one policy that is told the task."""

import math
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor, nn

from contextual_envs.errors import UsageError
from contextual_envs.task_family import Family
from contextual_envs.teachers.checkpoints import refuse_divergence
from contextual_envs.teachers.network import INPUT_LIMIT, wiring
from contextual_envs.teachers.recipe import Recipe
from contextual_envs.vector import ContextualVectorEnv

# Means beyond this are penalised: clipping hides them from the reward, and exploration would stall out there.
MEAN_LIMIT = 1.1
LARGEST_ROLLOUT = 1_000_000  # steps, which is 250 times the usual


class Rollout(NamedTuple):
    """Every field starts with the axes (time, copy)."""

    inputs: Tensor
    actions: Tensor
    rewards: Tensor
    next_inputs: Tensor
    terminated: Tensor
    ended: Tensor


class ActorCritic(nn.Module):
    input_mean: Tensor
    input_variance: Tensor
    inputs_seen: Tensor
    input_weights: Tensor

    def __init__(self, observations: int, features: int, actions: int, recipe: Recipe) -> None:
        super().__init__()
        inputs = observations + features
        self.actor = _network(inputs, recipe.width, actions, last_gain=0.01)
        self.critic = _network(inputs, recipe.width, 1, last_gain=1.0)
        self.log_sigma = nn.Parameter(torch.full((actions,), math.log(recipe.initial_sigma)))
        self.register_buffer("input_mean", torch.zeros(inputs))
        self.register_buffer("input_variance", torch.ones(inputs))
        self.register_buffer("inputs_seen", torch.zeros((), dtype=torch.float64))
        self.register_buffer("input_weights", torch.tensor([1.0] * observations + [recipe.context_weight] * features))

    @property
    def input_std(self) -> Tensor:
        return (self.input_variance + 1e-6).sqrt() / self.input_weights

    def standardised(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.input_mean) / self.input_std).clamp(-INPUT_LIMIT, INPUT_LIMIT)

    def track_inputs(self, inputs: Tensor) -> None:
        self.inputs_seen += len(inputs)
        share = len(inputs) / self.inputs_seen.item()
        variance, mean = torch.var_mean(inputs, dim=0, correction=0)
        shift = mean - self.input_mean
        self.input_mean += share * shift
        self.input_variance += share * (variance - self.input_variance + (1 - share) * shift**2)

    def log_density(self, means: Tensor, actions: Tensor) -> Tensor:
        """Up to a constant."""
        return -0.5 * ((actions - means) * (-self.log_sigma).exp()).square().sum(-1) - self.log_sigma.sum()

    def snapshot(self) -> dict[str, Tensor]:
        """The actor, in `NetworkTeacher`'s layout."""
        arrays = {"input_mean": self.input_mean, "input_std": self.input_std, "log_sigma": self.log_sigma}
        for index, layer in enumerate(layer for layer in self.actor if isinstance(layer, nn.Linear)):
            arrays |= {f"weight{index}": layer.weight.T, f"bias{index}": layer.bias}
        return {name: array.detach().clone().contiguous() for name, array in arrays.items()}


class Copies:
    """Equally many copies of every task of `splits`, or else of every split, with their episodes out of step."""

    def __init__(self, family: Family, recipe: Recipe, seed: int, splits: Sequence[str] = ()) -> None:
        tasks = [task for split in splits or family.splits for task in family.tasks(split)]
        contexts = tasks * math.ceil(recipe.copies / len(tasks))
        self.count, self._episode_steps = len(contexts), recipe.episode_steps or family.horizon
        self.rollout_size = self.count * recipe.rollout_steps
        if self.rollout_size > LARGEST_ROLLOUT:
            raise UsageError(
                f"A rollout would have {self.rollout_size:,} steps, above {LARGEST_ROLLOUT:,}. "
                "Lower the recipe's copies or rollout_steps."
            )
        self._horizon = family.horizon  # kept here, so that `restore` need not reach into the environment's count
        self._envs = ContextualVectorEnv(
            family.address, self.count, sys.maxsize, autoreset_mode=AutoresetMode.DISABLED, context=contexts
        )
        self._features = np.array([family.teacher_features(context) for context in contexts], np.float32)
        self._wired, rng = wiring(family, contexts), np.random.default_rng(seed)
        self.inputs = self._with_features(self._envs.reset(seed=rng.integers(2**31, size=self.count).tolist())[0])
        simulation = self._envs.envs[0].simulation
        self.sizes = simulation.observation_size, self._features.shape[1], simulation.action_size
        self._steps_left = rng.integers(self._episode_steps, size=self.count) + 1
        self._returns = np.zeros(self.count)
        self.finished_returns: list[float] = []
        self._ages = np.zeros(self.count, int)
        self._recent_actions: deque[np.ndarray] = deque(maxlen=family.horizon)
        self._streams: list[Any] = [None] * self.count  # each generator's state before its last unseeded reset

    def state(self) -> dict[str, Any]:
        """A simulator's state is not ours to copy, so an unfinished episode is kept as its start and its actions."""
        return {
            "inputs": self.inputs,
            "steps_left": self._steps_left,
            "returns": self._returns,
            "ages": self._ages,
            "actions": np.stack(self._recent_actions),
            "streams": self._streams,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Replay the unfinished episodes, in copies just made with the same seed."""
        self.inputs, self._steps_left, self._returns = state["inputs"], state["steps_left"], state["returns"]
        self._ages, self._streams, actions = state["ages"], state["streams"], state["actions"]
        self._recent_actions.extend(actions)
        for index, (env, stream, age) in enumerate(zip(self._envs.envs, self._streams, self._ages, strict=True)):
            if stream is not None:
                env.np_random.bit_generator.state = stream
                env.reset()
            for action in actions[len(actions) - age :, index]:
                env.step(action)

    def _with_features(self, observations: np.ndarray) -> Tensor:
        return torch.from_numpy(np.concatenate([observations, self._features], axis=1))

    @torch.no_grad()
    def collect(self, model: ActorCritic, steps: int, hint_weight: float = 0.0) -> Rollout:
        rows = []
        for _ in range(steps):
            means = model.actor(model.standardised(self.inputs))
            actions = means + model.log_sigma.exp() * torch.randn_like(means)
            self._recent_actions.append(self._wired(actions.numpy()).clip(-1, 1))
            observations, rewards, terminated, _, _ = self._envs.step(self._recent_actions[-1])
            self._steps_left -= 1
            self._ages += 1
            self._returns += rewards
            if hint_weight:
                rewards += hint_weight * np.array([env.simulation.hint() for env in self._envs.envs])
            ended = terminated | (self._ages == self._horizon) | (self._steps_left == 0)
            next_inputs = self._with_features(observations)
            flags = torch.tensor(terminated), torch.tensor(ended)
            rows.append((self.inputs, actions, torch.tensor(rewards, dtype=torch.float32), next_inputs, *flags))
            self.inputs = next_inputs
            if ended.any():
                self.finished_returns += self._returns[ended].tolist()
                self._returns[ended], self._ages[ended], self._steps_left[ended] = 0, 0, self._episode_steps
                for index in np.flatnonzero(ended):
                    self._streams[index] = self._envs.envs[index].np_random.bit_generator.state
                self.inputs = self._with_features(self._envs.reset(options={"reset_mask": ended})[0])
        return Rollout(*map(torch.stack, zip(*rows, strict=True)))


def advantages(rollout: Rollout, values: Tensor, next_values: Tensor, recipe: Recipe) -> Tensor:
    """Generalised advantage estimates, (time, copy). A time limit bootstraps; a fall does not."""
    errors = recipe.reward_scale * rollout.rewards + recipe.discount * ~rollout.terminated * next_values - values
    for t in reversed(range(len(errors) - 1)):
        errors[t] += recipe.discount * recipe.gae_lambda * ~rollout.ended[t] * errors[t + 1]
    return errors


def improve(model: ActorCritic, optimiser: torch.optim.Optimizer, rollout: Rollout, recipe: Recipe) -> None:
    with torch.no_grad():
        inputs = model.standardised(rollout.inputs)
        values = model.critic(inputs).squeeze(-1)
        next_values = model.critic(model.standardised(rollout.next_inputs)).squeeze(-1)
        advantage = advantages(rollout, values, next_values, recipe)
        value_targets = (advantage + values).flatten()
        advantage = ((advantage - advantage.mean()) / (advantage.std() + 1e-8)).flatten()
        inputs, actions = inputs.flatten(0, 1), rollout.actions.flatten(0, 1)
        old_log_density = model.log_density(model.actor(inputs), actions)

    for _ in range(recipe.epochs):
        for rows in torch.randperm(len(inputs)).chunk(recipe.minibatches):
            x = inputs[rows]
            means = model.actor(x)
            ratio = (model.log_density(means, actions[rows]) - old_log_density[rows]).exp()
            clipped = ratio.clamp(1 - recipe.clip, 1 + recipe.clip)
            policy_loss = -torch.minimum(ratio * advantage[rows], clipped * advantage[rows]).mean()
            value_loss = (model.critic(x).squeeze(-1) - value_targets[rows]).square().mean()
            overshoot = (means.abs() - MEAN_LIMIT).relu().square().sum(-1).mean()
            refuse_divergence(policy_loss=policy_loss, value_loss=value_loss)
            optimiser.zero_grad()
            (policy_loss + value_loss + 0.01 * overshoot).backward()
            refuse_divergence(gradient=nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True))
            optimiser.step()
    model.track_inputs(rollout.inputs.flatten(0, 1))


def _network(inputs: int, width: int, outputs: int, last_gain: float) -> nn.Sequential:
    first, second, last = nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, outputs)
    for layer, gain in ((first, math.sqrt(2)), (second, math.sqrt(2)), (last, last_gain)):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(first, nn.SiLU(), second, nn.SiLU(), last)
