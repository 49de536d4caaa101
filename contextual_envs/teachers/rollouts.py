"""Rolling out planned episodes. An episode depends on its plan alone, not on its neighbours."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from contextual_envs.actions import actions_of
from contextual_envs.env import ContextualEnv
from contextual_envs.episodes import PRIVILEGED_LABELS, Episode
from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation
from contextual_envs.task_family import Family
from contextual_envs.teachers.teacher import Policy, Teacher

# A teacher's level, uniformly random actions, actions that do nothing, or those that a learner took.
Level = int | Literal["random", "still", "learner"]


@dataclass(frozen=True)
class Plan:
    context: Context
    seed: int
    level: Level
    told: Context | None = None  # the task that the teacher believes it is in, if not the true one
    sampled: bool = True  # False takes the teacher's mean action
    notes: dict[str, int] = field(default_factory=dict)  # joins the episode's metadata
    epsilon: float | None = None  # the weight of a uniformly random action, which is blended with the teacher's
    actions: Sequence[int] = ()  # the learner's, whose `epsilon` is the chance that it acted at random


class Roller:
    """A batch of one family's environments, and the teacher that acts in them."""

    def __init__(self, family: Family, teacher: Teacher, **options: Any) -> None:
        self.family, self.teacher = family, teacher
        self._envs = [
            ContextualEnv(family.address, env_name=family.env_name, **options) for _ in range(teacher.batch_size)
        ]
        self._actions = actions_of(self._envs[0].simulation)

    def for_split(self, split: str) -> "Roller":
        """The same environments, with the teacher that makes this split's data."""
        roller = copy.copy(self)
        roller.teacher = self.teacher.for_split(split)
        return roller

    def run(self, plans: Iterable[Plan], labels: bool = False) -> Iterator[Episode]:
        """The plans' episodes, in order. Neighbours of one level share a batch. `labels` adds the privileged ones."""
        for _, same_level in itertools.groupby(plans, key=lambda plan: plan.level):
            while batch := list(itertools.islice(same_level, len(self._envs))):
                yield from self._run_batch(batch, labels)

    def _run_batch(self, plans: Sequence[Plan], labels: bool) -> Iterator[Episode]:
        # Unused rows are kept, because a matrix product's rounding can depend on its shape.
        rows, horizon, level = len(self._envs), self.family.horizon, plans[0].level
        simulations = [env.simulation for env in self._envs]
        first = simulations[0]
        observations = np.zeros((horizon + 1, rows, first.observation_size), np.float32)
        actions = np.full((horizon, rows, *self._actions.shape), self._actions.still, self._actions.dtype)
        noise = np.zeros((horizon, rows, first.action_size), np.float32)
        rewards = np.zeros((horizon, rows), np.float32)
        reports: dict[str, np.ndarray] = {name: np.zeros((horizon + 1, rows), np.float32) for name in first.reports}

        for row, plan in enumerate(plans):
            observations[0, row], info = self._envs[row].reset(seed=plan.seed, options={"context": plan.context})
            for name, values in reports.items():
                values[0, row] = info[name]
            rng = np.random.default_rng([plan.seed, 2])
            if level == "random":
                actions[:, row] = self._actions.uniform(rng, horizon)
            elif level == "learner":
                actions[:, row] = plan.actions
            elif level != "still" and plan.sampled:
                noise[:, row] = rng.standard_normal((horizon, first.action_size))
        starts = [simulation.position() for simulation in simulations[: len(plans)]]
        told = [plan.told or plan.context for plan in plans] + [plans[0].context] * (rows - len(plans))
        policy = None if isinstance(level, str) else self.teacher.policy(level, told, simulations)
        if policy is not None and any(plan.epsilon for plan in plans):
            policy = _blended(policy, plans, actions.shape)
        labeller = self._labeller(plans, simulations) if labels else None
        if labeller is not None:
            privileged = np.zeros((horizon + 1, *actions.shape[1:]), actions.dtype)
            privileged[0] = labeller(observations[0])

        terminated_after: dict[int, int] = {}
        running = list(range(len(plans)))
        for t in range(horizon):
            if policy is not None:
                actions[t] = self._actions.clipped(policy(observations[t], noise[t]))
            step_actions, step_rewards, next_observations = actions[t], rewards[t], observations[t + 1]
            for row in running:
                simulation = simulations[row]
                step_rewards[row], terminated = simulation.step(step_actions[row])
                simulation.observe(next_observations[row])
                for name in reports:
                    reports[name][t + 1, row] = getattr(simulation, name)
                if terminated:
                    terminated_after[row] = t + 1
            if labeller is not None:
                privileged[t + 1] = labeller(next_observations)
            if terminated_after and not (running := [row for row in running if row not in terminated_after]):
                break

        if labeller is not None:
            reports[PRIVILEGED_LABELS] = privileged
        for row, (plan, start) in enumerate(zip(plans, starts, strict=True)):
            length = terminated_after.get(row, horizon)
            metadata: dict[str, Any] = {"seed": plan.seed, "level": str(level), **plan.notes}
            if plan.epsilon is not None:
                metadata["epsilon"] = plan.epsilon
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

    def _labeller(self, plans: Sequence[Plan], simulations: list[Simulation]) -> Callable[[np.ndarray], np.ndarray]:
        true_tasks = [plan.context for plan in plans] + [plans[0].context] * (len(simulations) - len(plans))
        expert = self.teacher.policy(self.teacher.levels - 1, true_tasks, simulations)
        no_noise = np.zeros((len(simulations), simulations[0].action_size), np.float32)
        return lambda observations: self._actions.clipped(expert(observations, no_noise))

    def mean_return(self, plans: Iterable[Plan]) -> float:
        return float(np.mean([episode.total_reward for episode in self.run(plans)]))


def _blended(policy: Policy, plans: Sequence[Plan], shape: tuple[int, ...]) -> Policy:
    """(1 − ε) · the policy's action + ε · a uniformly random one. `shape` is (step, row, action)."""
    horizon, rows, action_size = shape
    epsilons, uniform = np.zeros((rows, 1), np.float32), np.zeros(shape, np.float32)
    for row, plan in enumerate(plans):
        epsilons[row] = plan.epsilon or 0.0
        uniform[:, row] = np.random.default_rng([plan.seed, 3]).uniform(-1, 1, (horizon, action_size))
    steps = iter(uniform)
    return lambda observations, noise: (1 - epsilons) * policy(observations, noise).clip(-1, 1) + epsilons * next(steps)
