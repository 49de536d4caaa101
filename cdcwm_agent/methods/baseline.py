"""The frame of the C-DCWM paper's baselines: a loss trains the context encoder, and the learner sees raw states."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from cdcwm_agent.data.batches import Batch, Request
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.budgets import BASELINE_LEARNER, BASELINE_NETWORKS, SMOKE_STEPS
from cdcwm_agent.methods.context import CPU_CONTEXT, SMOKE_CONTEXT, ContextMethod, ContextSettings
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.updates import Metrics, Update


def baseline_presets(
    settings: type[ContextSettings], paper: Mapping[str, Any] | None = None, **small: Any
) -> dict[str, Preset]:
    """The defaults are `paper-1`. The method's own changes are in `paper`, and in `small` for `cpu` and `smoke`."""
    own_defaults = ContextSettings().changes_from(settings())
    shared: dict[str, Any] = BASELINE_NETWORKS | {"always_sees_next": True}
    shared = {name: value for name, value in shared.items() if name not in own_defaults}
    at_paper = Preset(500_000, settings(**shared | dict(paper or {})), BASELINE_LEARNER)
    at_cpu = Preset(27_000, settings(**CPU_CONTEXT | small))
    first_cpu = Preset(44_000, at_cpu.settings.but(fills_contexts=small.get("fills_contexts", False)))
    return {
        "paper": replace(at_paper, history=(Preset(500_000, settings()), at_paper)),
        "cpu": replace(at_cpu, history=(first_cpu, at_cpu)),
        "smoke": Preset(SMOKE_STEPS, settings(**SMOKE_CONTEXT | small)),
    }


class Baseline(ContextMethod):
    """Give it `encoder_loss`. z is the mean embedding of a context, and the learner sees observations and z."""

    def build(self) -> None:
        settings = self.settings
        self.context_encoder = self.make_context_encoder()
        trained = [*self.context_encoder.parameters(), *self.build_extras()]
        self.optimiser = Optimiser(trained, settings.learning_rate, span=settings.encoder_until)
        self.learner = self.make_learner(self.problem.observation_size + settings.z_size)

    def build_extras(self) -> Iterable[Tensor]:
        """Make any further networks; return the parameters that train together with the encoder."""
        return ()

    @abstractmethod
    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        """For a (task, transition) context and its embeddings, (task, transition, z)."""

    def schedule(self, step: int, steps: int) -> list[Update]:
        if step >= self.settings.encoder_until * steps:
            return self.learner_alone(step)
        return [Update(self.fit_encoder, **self.encoder_wants()), *self.policy_updates(step)]

    def encoder_wants(self) -> dict[str, Request]:
        return self.tasks_and_contexts(trains_encoder=True)

    def judged_on(self, batch: Batch) -> Transitions:
        """What `encoder_loss` gets as its context."""
        return batch.context

    def fit_encoder(self, batch: Batch) -> Metrics:
        embeddings = self.context_encoder.embed(batch.context)
        self.optimiser.minimise(loss := self.encoder_loss(self.judged_on(batch), embeddings, batch.tasks))
        batch.z = (self.z_of(batch.context) if self.pools_otherwise else embeddings.mean(1)).detach()
        return {"encoder_loss": loss}
