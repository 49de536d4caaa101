"""An ensemble of agents, each learning one task in its copy of a vector environment, and recording episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from contextual_envs.datasets import tiers
from contextual_envs.datasets.replays import STEPS_BEFORE_DRIFT, TOLERANCE
from contextual_envs.episodes import Episode
from contextual_envs.parameters import Context
from contextual_envs.plumbing import graphs, room
from contextual_envs.plumbing.checkpoints import Checkpoints
from contextual_envs.plumbing.errors import UsageError
from contextual_envs.task_family import Family
from contextual_envs.teachers.checkpoints import load_progress, refuse_divergence, save_state
from contextual_envs.teachers.collector_recipe import CollectorRecipe
from contextual_envs.teachers.rollouts import Plan, Roller
from contextual_envs.teachers.soft_actor_critic import LOSSES, CurrentPolicy, Draws, SoftActorCritics, act
from contextual_envs.vector import NO_LIMIT, ContextualVectorEnv


@dataclass
class Collector:
    """What one agent has of its own. Its seeds follow from its task, whichever agents learn beside it."""

    dataset: str
    split: str
    task: int
    context: Context
    recipe: CollectorRecipe
    checkpoints: Checkpoints
    joins_at: int = 0  # the step of its checkpoint
    recorded: list[Episode] = field(default_factory=list)

    def seeds(self, count: int, purpose: str) -> list[int]:
        return tiers.episode_seeds(count, self.split, self.task, f"{self.recipe.seed} {purpose}")

    def seed(self, purpose: str) -> int:
        return self.seeds(1, purpose)[0]


class Ensemble:
    """All agents take each step together, and each has a checkpoint of its own.

    After a kill, some checkpoints may be ahead of others. The ensemble resumes from the earliest, and until it reaches
    an agent's checkpoint, a stand-in fills that agent's place. So every tensor has its usual shape and rounding.
    """

    def __init__(self, family: Family, collectors: Sequence[Collector], device: torch.device) -> None:
        self.collectors, self.recipe, self.horizon, self.steps = collectors, collectors[0].recipe, family.horizon, 0
        count, contexts = len(collectors), [each.context for each in collectors]
        self.env = ContextualVectorEnv(
            family.address, count, NO_LIMIT, AutoresetMode.DISABLED, context=contexts, env_name=family.env_name
        )
        simulation = self.env.envs[0].simulation
        observation_size, action_size = simulation.observation_size, simulation.action_size
        seeds = [each.seed("networks") for each in collectors]
        self.agents = SoftActorCritics(seeds, observation_size, action_size, self.recipe, device)
        self.replay = torch.zeros(count, self.recipe.steps, sum(self.agents.columns), device=device)
        self._draws = Draws(count, action_size, self.recipe, device)
        self._update_seeds = [each.seed("updates") for each in collectors]
        self._update = graphs.graphed(self.update) if device.type == "cuda" else self.update
        self._policy = CurrentPolicy(self.agents.actors, self.recipe.episodes)
        self._roller = Roller(family, self._policy)

        # Of each agent's episode in progress.
        self._observations = np.zeros((count, observation_size), np.float32)
        self._starts, self._totals = np.zeros(count, int), np.zeros(count)
        self._random_actions, self._noise = np.zeros((2, count, self.horizon, action_size), np.float32)

    def train(self, report: Callable[[str], None]) -> None:
        others = len(self.collectors) - 1
        title = self.collectors[0].dataset + (f" and {others} more" if others else "")
        room.keep_freed_memory()
        self._resume()
        if self.steps:
            report(f"{title}: resuming after step {self.steps:,}")
        recordings, returns = set(self.recipe.recordings()), []
        earliest = min(self.collectors, key=lambda each: each.joins_at)
        while self.steps < self.recipe.steps:
            returns += self.step()
            joined = {agent: each for agent, each in enumerate(self.collectors) if each.joins_at < self.steps}
            if self.steps in recordings:
                for agent in joined:
                    self._record(agent)
            if earliest.checkpoints.is_due(self.steps - 1, self.steps, self.recipe.steps):
                for agent in joined:
                    self._save(agent)
                earned = f", training return {np.mean(returns):.1f}" if returns else ""
                report(f"{title}: {self.steps:,} of {self.recipe.steps:,} steps{earned}")
                returns.clear()
            self._restore_those_due()

    def step(self) -> list[float]:
        """Every agent acts once and is updated once. Gives the returns of the episodes that this ends."""
        now = np.arange(len(self.collectors)), self.steps - self._starts
        if self.steps < self.recipe.random_steps:
            actions = self._random_actions[now]
        else:
            actions = act(self.agents.actors, self._observations[:, None], self._noise[now][:, None])[:, 0]
            self._refuse_divergence(action=torch.from_numpy(actions).sum(1))
        next_observations, rewards, terminated, _, _ = self.env.step(actions)
        transitions = np.column_stack([self._observations, actions, rewards, next_observations, terminated])
        self.replay[:, self.steps] = torch.from_numpy(transitions.astype(np.float32))
        self._observations, self._totals, self.steps = next_observations, self._totals + rewards, self.steps + 1

        if self.steps > self.recipe.random_steps:
            self._draws.renew([seed + self.steps for seed in self._update_seeds], self.steps)
            self._refuse_divergence(**dict(zip(LOSSES, self._update().cpu(), strict=True)))

        ended = np.flatnonzero(terminated | (self.steps - self._starts == self.horizon)).tolist()
        returns = [self._totals[agent] for agent in ended if self.collectors[agent].joins_at < self.steps]
        if ended:
            self.start_episodes(ended, self.steps)
        return returns

    def update(self) -> Tensor:
        rows = self._draws.rows[..., None].expand(-1, -1, self.replay.shape[-1])
        return self.agents.update(self.replay.gather(1, rows), self._draws)

    def start_episodes(self, agents: Sequence[int], step: int) -> None:
        """An episode's randomness follows from its first step, so a checkpoint need not hold any."""
        seeds: list[int | None] = [None] * len(self.collectors)
        for agent in agents:
            seeds[agent] = seed = self.collectors[agent].seed(f"episode at {step}")
            rng, shape = np.random.default_rng([seed, 2]), self._noise.shape[1:]
            self._random_actions[agent], self._noise[agent] = rng.uniform(-1, 1, shape), rng.standard_normal(shape)
        mask = np.array([seed is not None for seed in seeds])
        observations, _ = self.env.reset(seed=seeds, options={"reset_mask": mask})
        self._observations[mask], self._starts[mask], self._totals[mask] = observations[mask], step, 0

    def roller(self, agent: int) -> Roller:
        """It acts as that agent does now, until the next call."""
        self._policy.follow(agent)
        return self._roller

    def close(self) -> None:
        self.env.close()
        del self._update  # it refers back to the ensemble, whose memory would then wait for the garbage collector

    def _record(self, agent: int) -> None:
        collector = self.collectors[agent]
        seeds = collector.seeds(self.recipe.episodes, f"recording at {self.steps}")
        plans = (Plan(collector.context, seed, 0, notes={"agent_steps": self.steps}) for seed in seeds)
        collector.recorded = self.recipe.kept([*collector.recorded, *self.roller(agent).run(plans)])

    def _refuse_divergence(self, **terms: Tensor) -> None:
        for name, values in terms.items():
            for agent in np.flatnonzero(~np.isfinite(values.numpy())).tolist():
                refuse_divergence(**{f"{name} of {self.collectors[agent].dataset}": values[agent]})

    def _save(self, agent: int) -> None:
        collector = self.collectors[agent]
        replay, recorded = self.replay[agent, : self.steps], [vars(each) for each in collector.recorded]
        save_state(collector.checkpoints, *self.agents.state_of(agent), replay=replay, recorded=recorded)

    def _resume(self) -> None:
        """Checkpoints are read again when they are due, so that only one is in memory at a time."""
        for agent, collector in enumerate(self.collectors):
            if saved := load_progress(collector.checkpoints):
                collector.joins_at = len(saved["replay"])
                if not self._replays(agent, saved["replay"].numpy()):
                    raise UsageError(
                        f"The family's reward or physics has changed since {collector.checkpoints.latest} was saved. "
                        "Undo the change, give another --namespace, or move this one's folder out of the store."
                    )
        self.steps = min(each.joins_at for each in self.collectors)
        self.start_episodes(range(len(self.collectors)), self.steps)
        if self.steps:
            self._restore_those_due()

    def _restore_those_due(self) -> None:
        for agent, collector in enumerate(self.collectors):
            if collector.joins_at == self.steps:
                saved = load_progress(collector.checkpoints)
                assert saved is not None
                self._restore(agent, saved)

    def _restore(self, agent: int, saved: dict[str, Any]) -> None:
        self.agents.restore(agent, saved["model"], saved["optimiser"])
        self.collectors[agent].recorded = [Episode(**fields) for fields in saved["recorded"]]
        self.replay[agent, : self.steps] = saved["replay"]
        # The environment's state is not saved, so the episode in progress is played again.
        _, actions, rewards, _, terminated = (each.numpy() for each in saved["replay"].split(self.agents.columns, -1))
        since_termination = self.steps - 1 - np.flatnonzero(terminated).max(initial=-1)
        start = self.steps - since_termination % self.horizon
        self.start_episodes([agent], start)
        self._totals[agent] = rewards[start:].sum()
        for action in actions[start:]:
            self._observations[agent] = self.env.envs[agent].step(action)[0]

    def _replays(self, agent: int, replay: np.ndarray) -> bool:
        """Whether the environment still gives the first episode, for as long as rounding leaves that comparable."""
        env = self.env.envs[agent]
        observation, _ = env.reset(seed=self.collectors[agent].seed("episode at 0"))
        size = len(observation)
        for step, stored in enumerate(replay[: self.horizon]):
            action = stored[size : size + self.agents.action_size]
            next_observation, reward, terminated, _, _ = env.step(action)
            row = np.hstack([observation, action, float(reward), next_observation, terminated])
            if not np.allclose(row, stored, TOLERANCE, TOLERANCE):
                return False
            observation = next_observation
            if terminated or (step >= STEPS_BEFORE_DRIFT and (observation != stored[-size - 1 : -1]).any()):
                break
        return True
