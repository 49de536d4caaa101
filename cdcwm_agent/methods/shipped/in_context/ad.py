"""Algorithm Distillation (Laskin et al., 2023): imitate a learner that improves from one episode to the next."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from cdcwm_agent.data.batches import Batch, Tasks
from cdcwm_agent.data.sequences import ThinnedHistory
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.budgets import SMOKE_STEPS
from cdcwm_agent.methods.shipped.in_context.base import CPU_IMITATION, SMOKE_IMITATION, ImitationSettings, Imitator
from cdcwm_agent.methods.shipped.in_context.histories import HistorySettings, ReadsHistories
from cdcwm_agent.networks.transformer import Memory
from cdcwm_agent.updates import Metrics, Update


@dataclass(frozen=True)
class ADSettings(HistorySettings, ImitationSettings):
    pass


SEARCHED = {"learning_rate": 5.2e-3, "favour_returns": 7.94, "poor_contexts": 0.191, "reward_gain": 1.43, "clip": 1.09}


class AlgorithmDistillation(ReadsHistories, Imitator):
    presets: ClassVar = {
        "paper": Preset(100_000, ADSettings(tasks_per_batch=512)),
        "cpu": Preset(15_000, ADSettings(**CPU_IMITATION).but(**SEARCHED)),
        "smoke": Preset(SMOKE_STEPS, ADSettings(**SMOKE_IMITATION)),
    }
    settings: ADSettings

    def build(self) -> None:
        self.build_transformer(token_extras=1, query_extras=1)
        self.build_head()

    def schedule(self, step: int, steps: int) -> list[Update]:
        histories = self.histories(self.settings.queries, favour=self.settings.favour_returns)
        return [Update(self.imitate, tasks=Tasks(self.settings.tasks_per_batch), history=histories)]

    def loss(self, history: ThinnedHistory) -> Tensor:
        step, queries = history.windows.steps.map(lambda part: part[0]), history.queries
        outputs = self.outputs(step.observations, queries.places, self.memory(history), self.progress(queries.times))
        return self.action_loss(outputs, step.observations, step.actions)

    def imitate(self, batch: Batch) -> Metrics:
        self.optimiser.minimise(loss := self.loss(batch.history))
        return {"action_loss": loss}

    def act_at(self, observations: Tensor, places: Tensor, memory: Memory, progress: Tensor, sample: bool) -> Tensor:
        return self.actions(observations, places, memory, progress, sample=sample)
