"""The frame for a method whose z comes from a whole set or sequence of transitions, as with attention or a GRU."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from cdcwm_agent.data.batches import Batch, Histories, Request
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Inference
from cdcwm_agent.methods.baseline import baseline_presets
from cdcwm_agent.methods.beliefs.window import SequenceBelief, WindowBelief
from cdcwm_agent.methods.context import ContextMethod, ContextSettings
from cdcwm_agent.networks.context import focal_loss
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.settings import CountOrZero
from cdcwm_agent.updates import Metrics, Update


@dataclass(frozen=True)
class WholeContextSettings(ContextSettings):
    """The settings of a `WholeContext`."""

    context_window: CountOrZero = 0
    """At test time, z comes from this many of the latest transitions; 0 is as many as in a training context."""


class WholeContext(ContextMethod):
    """Give it `build_encoder` and `encode`. Every parameter that `build_encoder` makes trains on `encoder_loss`."""

    presets: ClassVar = baseline_presets(WholeContextSettings)
    ordered: ClassVar[bool] = False
    """Whether a context is consecutive steps, oldest first, rather than a set."""
    settings: WholeContextSettings

    @abstractmethod
    def build_encoder(self) -> None:
        """Make the networks that `encode` and `encoder_loss` use."""

    @abstractmethod
    def encode(self, context: Transitions) -> Tensor:
        """(task, transition) to (task, z). At test time a context has from one to `context_window` transitions."""

    def encoder_loss(self, context: Transitions, z: Tensor, tasks: Tensor) -> Tensor:
        """FOCAL's, unless you replace it."""
        return focal_loss(z, tasks)

    @property
    def token_size(self) -> int:
        """How many numbers `tokens` gives for a transition."""
        return self.settings.tokens_for(self.problem).size

    def tokens(self, context: Transitions) -> Tensor:
        """(…, token_size): s, a and r, with s′ where dynamics vary, and with rewards scaled as for other methods."""
        return self.settings.tokens_for(self.problem)(context)

    def build(self) -> None:
        settings = self.settings
        self.build_encoder()
        trained = [each for each in self.parameters() if each.requires_grad]
        self.optimiser = Optimiser(trained, settings.learning_rate, span=settings.encoder_until)
        self.learner = self.make_learner(self.problem.observation_size + settings.z_size)

    def contexts(self, trains_encoder: bool) -> Request:
        return self._draw_sequences if self.ordered else super().contexts(trains_encoder)

    def _draw_sequences(self, data: Store, batch: Batch) -> Transitions:
        """(task, step). Like a belief's window, they run on across the ends of episodes."""
        return Histories(self.settings.context_size)(data, batch).windows.steps.map(lambda part: part.transpose(0, 1))

    def schedule(self, step: int, steps: int) -> list[Update]:
        if step >= self.settings.encoder_until * steps:
            return self.learner_alone(step)
        return [Update(self.fit_encoder, **self.tasks_and_contexts(trains_encoder=True)), *self.policy_updates(step)]

    def fit_encoder(self, batch: Batch) -> Metrics:
        batch.z = self.z_of(batch.context)
        self.optimiser.minimise(loss := self.encoder_loss(batch.context, batch.z, batch.tasks))
        return {"encoder_loss": loss}

    def z_of(self, context: Transitions) -> Tensor:
        z, wanted = self.encode(context), (len(context.rewards), self.settings.z_size)
        if z.shape != wanted:
            raise UsageError(f"encode() gave the shape {tuple(z.shape)}. Give (task, z_size), which is {wanted} here.")
        return z

    def belief(self, copies: int, inference: Inference) -> Belief:
        settings, kind = self.settings, SequenceBelief if self.ordered else WindowBelief
        return kind(self, copies, settings.context_window or settings.context_size, settings.z_size)
