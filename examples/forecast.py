"""A method with a schedule of its own, a learner, and a protocol."""

from typing import ClassVar

import torch
from torch import Tensor

from cdcwm_agent.data.batches import Batch, SupportAndQuery, Tasks
from cdcwm_agent.evaluation.protocols import Budget, NewTrial, Scores, Trial
from cdcwm_agent.methods.baseline import baseline_presets
from cdcwm_agent.methods.context import ContextMethod, ContextSettings
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.policies.sac import SAC
from cdcwm_agent.updates import Metrics, Update


class Forecast(ContextMethod):
    """The z of one episode must predict the rewards of another."""

    presets: ClassVar = baseline_presets(ContextSettings)

    def build(self) -> None:
        settings = self.settings
        state_size = self.problem.observation_size + settings.z_size
        self.context_encoder = self.make_context_encoder()
        self.head = self.architecture.mlp(state_size, [128], 1)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, span=settings.encoder_until)
        self.learner = self.make_learner(state_size)

    def schedule(self, step: int, steps: int) -> list[Update]:
        settings = self.settings
        if step >= settings.encoder_until * steps:
            return self.learner_alone(step)
        tasks, sets = Tasks(settings.tasks_per_batch), SupportAndQuery(settings.context_size, 32)
        return [Update(self.forecast, tasks=tasks, sets=sets), *self.policy_updates(step)]

    def forecast(self, batch: Batch) -> Metrics:
        support, query = batch.sets
        batch.z = self.z_of(support)  # (task, z), which the learner's updates use next
        z = batch.z[:, None].expand(*query.rewards.shape, -1)
        predicted = self.head(torch.cat([query.next_observations, z], -1)).squeeze(-1)
        self.optimiser.minimise(loss := (predicted - query.rewards).square().mean())
        return {"forecast_loss": loss}


class SmallActions(SAC):
    """Soft actor-critic, with a cost on large actions."""

    def policy_loss(self, states: Tensor) -> Tensor:
        return super().policy_loss(states) + 0.1 * self.act(states, sample=False).square().mean()


def glance(new_trial: NewTrial, budget: Budget) -> tuple[Scores, Trial]:
    """five random steps"""
    trial = new_trial()
    trial.explore(steps=5, random_steps=5)
    return trial.score_frozen(budget.scored_episodes), trial
