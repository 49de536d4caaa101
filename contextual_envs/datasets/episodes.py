"""Rolling out planned episodes. An episode depends on its plan alone, not on its neighbours."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from contextual_envs.datasets.teacher import Teacher
from contextual_envs.env import ContextualEnv
from contextual_envs.parameters import Context
from contextual_envs.registry import Family

# A teacher's level, uniformly random actions, or zero actions.
Level = int | Literal["random", "still"]


@dataclass(frozen=True)
class Plan:
    context: Context
    seed: int
    level: Level
    told: Context | None = None  # the task that the teacher believes it is in, if not the true one
    sampled: bool = True  # False takes the teacher's mean action
    notes: dict[str, int] = field(default_factory=dict)  # joins the episode's metadata


@dataclass(frozen=True)
class Episode:
    observations: np.ndarray  # (T + 1, observation)
    actions: np.ndarray  # (T, action)
    rewards: np.ndarray  # (T,)
    terminated: bool  # otherwise it was cut short
    metadata: dict[str, Any] = field(default_factory=dict)
    reports: dict[str, np.ndarray] = field(default_factory=dict)  # (T + 1,) each

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum(dtype=np.float64))


class Roller:
    """A batch of one family's environments, and the teacher that acts in them."""

    def __init__(self, family: Family, teacher: Teacher, **options: Any) -> None:
        self.family, self.teacher = family, teacher
        self._envs = [
            ContextualEnv(family.address, env_name=family.env_name, **options) for _ in range(teacher.batch_size)
        ]

    def run(self, plans: Iterable[Plan]) -> Iterator[Episode]:
        """The plans' episodes, in order. Neighbours of one level share a batch."""
        for _, same_level in itertools.groupby(plans, key=lambda plan: plan.level):
            while batch := list(itertools.islice(same_level, len(self._envs))):
                yield from self._run_batch(batch)

    def _run_batch(self, plans: Sequence[Plan]) -> Iterator[Episode]:
        # Unused rows are kept, because a matrix product's rounding can depend on its shape.
        rows, horizon, level = len(self._envs), self.family.horizon, plans[0].level
        simulations = [env.simulation for env in self._envs]
        first = simulations[0]
        observations = np.zeros((horizon + 1, rows, first.observation_size), np.float32)
        actions = np.zeros((horizon, rows, first.action_size), np.float32)  # holds noise until a step is taken
        rewards = np.zeros((horizon, rows), np.float32)
        reports = {name: np.zeros((horizon + 1, rows), np.float32) for name in first.reports}

        for row, plan in enumerate(plans):
            observations[0, row], info = self._envs[row].reset(seed=plan.seed, options={"context": plan.context})
            for name, values in reports.items():
                values[0, row] = info[name]
            rng = np.random.default_rng([plan.seed, 2])
            if level == "random":
                actions[:, row] = rng.uniform(-1, 1, (horizon, first.action_size))
            elif level != "still" and plan.sampled:
                actions[:, row] = rng.standard_normal((horizon, first.action_size))
        starts = [simulation.position() for simulation in simulations[: len(plans)]]
        told = [plan.told or plan.context for plan in plans] + [plans[0].context] * (rows - len(plans))
        policy = None if isinstance(level, str) else self.teacher.policy(level, told, simulations)

        terminated_after: dict[int, int] = {}
        running = list(range(len(plans)))
        for t in range(horizon):
            if policy is not None:
                actions[t] = policy(observations[t], actions[t]).clip(-1, 1)
            step_actions, step_rewards, next_observations = actions[t], rewards[t], observations[t + 1]
            for row in running:
                simulation = simulations[row]
                step_rewards[row], terminated = simulation.step(step_actions[row])
                simulation.observe(next_observations[row])
                for name in reports:
                    reports[name][t + 1, row] = getattr(simulation, name)
                if terminated:
                    terminated_after[row] = t + 1
            if terminated_after and not (running := [row for row in running if row not in terminated_after]):
                break

        for row, (plan, start) in enumerate(zip(plans, starts, strict=True)):
            length = terminated_after.get(row, horizon)
            metadata: dict[str, Any] = {"seed": plan.seed, "level": str(level), **plan.notes}
            if start is not None:
                metadata["distance"] = float(np.linalg.norm(simulations[row].position() - start))
            yield Episode(
                observations[: length + 1, row].copy(),
                actions[:length, row].copy(),
                rewards[:length, row].copy(),
                terminated=row in terminated_after,
                metadata=metadata,
                reports={name: values[: length + 1, row].copy() for name, values in reports.items()},
            )

    def mean_return(self, plans: Iterable[Plan]) -> float:
        return float(np.mean([episode.total_reward for episode in self.run(plans)]))
