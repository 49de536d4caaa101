"""Methods that infer nothing. They show what a benchmark gives without adapting, and with the answer in hand."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from cdcwm_agent.data import task_parameters
from cdcwm_agent.data.batches import Batch, Tasks
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Belief, Inference, Method, MethodSettings, Preset, ZBelief
from cdcwm_agent.methods.budgets import BASELINE_LEARNER, BASELINE_NETWORKS, CPU_BUDGET, SMOKE_BUDGET, SMOKE_STEPS
from cdcwm_agent.updates import Update

# The best trial of search-blind. With the values that suit the other methods, it would make too low a floor.
SEARCHED_FOR_BLIND = {
    "learning_rate": 2.25e-3,
    "favour_returns": 22.7,
    "inverse_temperature": 0.041,
    "expectile": 0.633,
    "max_weight": 4.03,
    "discount": 0.93,
    "target_rate": 0.015,
}


def _presets(searched: dict[str, Any] | None = None, **learner_changes: Any) -> dict[str, Preset]:
    return {
        "paper": Preset(500_000, MethodSettings(**BASELINE_NETWORKS), BASELINE_LEARNER | learner_changes),
        "cpu": Preset(37_000, MethodSettings(**CPU_BUDGET), learner_changes, searched),
        "smoke": Preset(SMOKE_STEPS, MethodSettings(**SMOKE_BUDGET), learner_changes),
    }


class Reference(Method):
    """The learner's states are observations joined with a z that is given, and not inferred."""

    presets: ClassVar = _presets()
    minds_what_varies = False
    training_z: Tensor

    def given_z(self) -> Tensor:
        """(training task, z)"""
        return torch.zeros(self.problem.tasks, 0)

    def build(self) -> None:
        self.register_buffer("training_z", self.given_z(), persistent=False)
        self.learner = self.make_learner(self.problem.observation_size + self.training_z.shape[1])

    def schedule(self, step: int, steps: int) -> list[Update]:
        tasks = Tasks(self.settings.tasks_per_batch)
        return [Update(self.join_z, tasks=tasks, windows=self.learner.wanted_windows()), *self.learner.updates(step)]

    def join_z(self, batch: Batch) -> None:
        batch.experience = self.learner.experience(batch.windows, self.training_z[batch.tasks], lambda states: states)

    def belief(self, copies: int, inference: Inference) -> Belief:
        return GivenBelief(self, copies)


class Blind(Reference):
    """One policy for all tasks, which sees the observation alone."""

    presets: ClassVar = _presets(SEARCHED_FOR_BLIND)


class BC(Blind):
    """Behaviour cloning: IQL's policy with the same weight on every action, so that its critics have no say."""

    presets: ClassVar = _presets(inverse_temperature=0.0, favour_returns=0.0)
    fixed_learner = True


class Oracle(Reference):
    """z is the task's true parameters."""

    privileged = is_told_the_task = True

    def given_z(self) -> Tensor:
        table = self.problem.task_parameters
        return torch.from_numpy(task_parameters.features(table, table))


class GivenBelief(ZBelief):
    def __init__(self, method: Reference, copies: int) -> None:
        self.method = method
        self._z = torch.zeros(copies, method.training_z.shape[1], device=method.device)

    @property
    def z(self) -> Tensor | None:
        return self._z if self._z.shape[1] else None

    def tell(self, parameters: Tensor) -> None:
        self._z = parameters

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        """Experience changes nothing."""
