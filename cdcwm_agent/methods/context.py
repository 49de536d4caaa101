"""Methods whose z is the mean embedding of a context of transitions."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from cdcwm_agent.data.batches import Batch, Contexts, Request, Tasks
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Belief, Method, MethodSettings, ZBelief, declared, is_replaced
from cdcwm_agent.methods.beliefs.window import SlidingSum, WindowBelief
from cdcwm_agent.methods.budgets import CPU_BUDGET, SMOKE_BUDGET
from cdcwm_agent.networks.context import Bound, ContextEncoder, Tokens, is_plain_encoder
from cdcwm_agent.settings import Count, CountOrZero, Positive, Rate, Share, Weight, Widths
from cdcwm_agent.updates import Update


@dataclass(frozen=True)
class ContextSettings(MethodSettings):
    """The settings of a method that has a context encoder."""

    z_size: Count = 5
    """How many numbers z has."""
    context_hidden: Widths = (256, 256)
    """Hidden widths of the context encoder."""
    context_size: Count = 64
    """Transitions in a training context."""
    context_episodes: CountOrZero = 0
    """Draw each training context from this many episodes; 0 draws from all of the task's data."""
    poor_contexts: Share = 0.0
    """Share of contexts that come from one of a task's worst episodes, where behaviour says little about the task."""
    reward_gain: Weight = 0.0
    """Above 0, the context encoder sees standardised rewards times this."""
    learning_rate: Positive = 1e-4
    """The learning rate of the context encoder and whatever trains with it."""
    encoder_until: Rate = 1.0
    """Share of training after which the context encoder is frozen, with whatever trains with it."""
    always_sees_next: bool = field(default=False, kw_only=True)
    """The context holds s′ even where only the reward varies."""
    fills_contexts: bool = field(default=False, kw_only=True)
    """Where an episode is shorter than a context, draw that from at least as many episodes as would fill it."""

    def tokens_for(self, problem: Problem) -> Tokens:
        return Tokens(problem, self.reward_gain, problem.dynamics_vary or self.always_sees_next)


CPU_CONTEXT: dict[str, Any] = CPU_BUDGET | {
    "context_hidden": (128, 128),
    "context_size": 32,
    "context_episodes": 1,
    "fills_contexts": True,
    "poor_contexts": 0.25,
    "reward_gain": 4.0,
    "encoder_until": 0.6,
    "learning_rate": 2e-3,
}
SMOKE_CONTEXT: dict[str, Any] = SMOKE_BUDGET | {"context_hidden": (32,), "context_size": 8, "learning_rate": 1e-3}


class ContextMethod(Method):
    """In each step, its updates leave `batch.z`, (task, z), and then `policy_updates` follow."""

    settings: ContextSettings
    context_encoder: ContextEncoder
    critic_trains_z: ClassVar[bool] = False
    """Whether the learner's critic sends gradients into z."""
    pooling: ClassVar[Literal["mean", "other"]]
    """Whether z is the `mean` of embeddings that are made one by one. Say it if you replace `z_of` or the encoder."""
    takes_window = True

    def make_context_encoder(self, bound: Bound = "tanh") -> ContextEncoder:
        """A network that embeds each transition. Keep it as `context_encoder`."""
        tokens, hidden = self.settings.tokens_for(self.problem), self.settings.context_hidden
        return ContextEncoder(tokens, self.architecture, hidden, self.settings.z_size, bound)

    def z_of(self, context: Transitions) -> Tensor:
        """The z of each task's context: (task, transition) to (task, z)."""
        return self.context_encoder(context)

    def features(self, observations: Tensor) -> Tensor:
        """What the learner sees of an observation."""
        return observations

    def act_with(self, observations: Tensor, z: Tensor, sample: bool) -> Tensor:
        return self.learner.act(torch.cat([self.features(observations), z], -1), sample)

    @property
    def pools_otherwise(self) -> bool:
        return is_replaced(self, ContextMethod, "z_of") or is_replaced(self.context_encoder, ContextEncoder, "forward")

    @property
    def known_pooling(self) -> str | None:
        """None if `z_of` or the encoder has been replaced, and the class has not said how z pools now."""
        said = declared(self, "pooling", "z_of", "make_context_encoder")
        if isinstance(said, str) and said in ("mean", "other"):  # a method may have a part of that name
            return said
        return None if self.pools_otherwise or not is_plain_encoder(self.context_encoder) else "mean"

    def belief(self, copies: int, inference: Any) -> Belief:
        if (pooling := self.known_pooling) == "mean":
            return RunningMean(self, copies, window=inference.window)
        size = inference.window or self.settings.context_size
        if pooling is None:
            warnings.warn(
                f"The z of {type(self).__name__} comes from the latest {size} transitions, since it has its own `z_of` "
                'or encoder. Say `pooling = "mean"` if z is a mean of separate embeddings, and otherwise "other".',
                stacklevel=1,
            )
        return WindowBelief(self, copies, size, self.context_encoder.z_size)

    def contexts(self, trains_encoder: bool) -> Request:
        settings = self.settings
        poor_share = settings.poor_contexts if trains_encoder else 0.0
        fewest = math.ceil(settings.context_size / self.problem.horizon) if settings.fills_contexts else 1
        episodes = settings.context_episodes and max(settings.context_episodes, fewest)
        return Contexts(settings.context_size, episodes, poor_share, fewest)

    def tasks_and_contexts(self, trains_encoder: bool) -> dict[str, Request]:
        """What an update that infers z wants."""
        return {"tasks": Tasks(self.settings.tasks_per_batch), "context": self.contexts(trains_encoder)}

    @torch.no_grad()
    def infer_frozen(self, batch: Batch) -> None:
        batch.z = self.z_of(batch.context)

    def learner_alone(self, step: int) -> list[Update]:
        """A step once the context encoder is frozen."""
        return [Update(self.infer_frozen, **self.tasks_and_contexts(trains_encoder=False)), *self.policy_updates(step)]

    def policy_updates(self, step: int) -> list[Update]:
        """The learner's updates, on the `batch.z` that an earlier update has left."""
        return [Update(self.join_z, learner_windows=self.learner.wanted_windows()), *self.learner.updates(step)]

    def join_z(self, batch: Batch) -> None:
        z = batch.z if self.critic_trains_z else batch.z.detach()
        batch.experience = self.learner.experience(batch.learner_windows, z, self.features)


class RunningMean(ZBelief):
    """The mean embedding so far, or of the latest `window` transitions.

    `log_weights` maps embeddings (copy, z) to (copy, 1), for a weighted mean.
    """

    is_a_mean: ClassVar[bool] = True
    """Whether z is the mean of what `weighed` gives, as `export` needs. Replacing `observe` or `z` ends that."""

    def __init__(
        self, method: ContextMethod, copies: int, log_weights: Callable[[Tensor], Tensor] | None = None, window: int = 0
    ) -> None:
        self.method, self._log_weights = method, log_weights
        self._mean = torch.zeros(copies, method.context_encoder.z_size, device=method.device)
        self._total_weight = torch.zeros(copies, 1, device=method.device)
        self._latest = SlidingSum(window) if window else None

    @property
    def z(self) -> Tensor:
        return self._mean

    def weighed(self, transitions: Transitions) -> tuple[Tensor, Tensor]:
        """Each transition's embedding, (copy, z), and its weight in the mean, (copy, 1)."""
        # As in training, the encoder sees (task, transition): each transition is a context of its own.
        embeddings = self.method.context_encoder.embed(transitions.map(lambda part: part[:, None]))[:, 0]
        if self._log_weights is None:
            return embeddings, torch.ones_like(transitions.rewards[:, None])
        return embeddings, self._log_weights(embeddings).exp()

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        if self.frozen:
            return
        embeddings, weights = self.weighed(transitions)
        weights = which[:, None] * weights
        if self._latest is not None:
            sums = self._latest.add(torch.cat([weights * embeddings, weights], -1), which)
            self._mean = sums[:, :-1] / sums[:, -1:].clamp(min=1e-30)
            return
        self._total_weight += weights
        self._mean = self._mean + weights * (embeddings - self._mean) / self._total_weight.clamp(min=1e-30)
