"""Transformers whose tokens are the steps of consecutive episodes. Tokens and queries know when they happen."""

from abc import abstractmethod
from dataclasses import dataclass

from torch import Tensor

from cdcwm_agent.data.sequences import Order, ThinnedHistories, ThinnedHistory
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Belief, Inference
from cdcwm_agent.methods.shipped.in_context.base import CachedBelief, InContextMethod, TransformerSettings
from cdcwm_agent.networks.transformer import Memory
from cdcwm_agent.settings import Count


@dataclass(frozen=True)
class HistorySettings(TransformerSettings):
    history_episodes: Count = 4
    """The most episodes in a training history."""
    order: Order = "auto"
    """The order of those episodes. `auto` is the dataset's on a history tier, and elsewhere by return, worst first."""


class ReadsHistories(InContextMethod):
    settings: HistorySettings

    def histories(self, queries: int, horizon: int = 1, favour: float = 0.0, even_queries: int = 0) -> ThinnedHistories:
        settings = self.settings
        sizes = settings.history_episodes, self.stride, settings.window, queries, horizon
        return ThinnedHistories(*sizes, favour, settings.poor_contexts, settings.order, even_queries)

    def memory(self, history: ThinnedHistory) -> Memory:
        return self.transformer.remember(self.tokens(history.tokens, self.progress(history.kept.times)))

    @abstractmethod
    def act_at(self, observations: Tensor, places: Tensor, memory: Memory, progress: Tensor, sample: bool) -> Tensor:
        """As `outputs`, to (task, query, action)."""

    def belief(self, copies: int, inference: Inference) -> Belief:
        return HistoryBelief(self, copies)


class HistoryBelief(CachedBelief):
    """Once frozen, it still follows the current episode, but each new one starts from the context as it was."""

    method: ReadsHistories
    sequential = True

    def __init__(self, method: ReadsHistories, copies: int) -> None:
        super().__init__(method, copies)
        self._frozen_cache, self._frozen_places = self.cache, self.places

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        self.keep(transitions, which & (self.times % self.method.stride == 0), self.method.progress(self.times))
        self.times = self.times + which

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        progress = self.method.progress(self.times[:, None])
        return self.method.act_at(observations[:, None], self.places[:, None], self.cache, progress, sample)[:, 0]

    def start_episode(self, which: Tensor) -> None:
        self.times = self.times * ~which
        if self.frozen:
            self.cache = self._frozen_cache.where(which, self.cache)
            self.places = self._frozen_places.where(which, self.places)

    def freeze(self) -> None:
        if not self.frozen:
            self._frozen_cache, self._frozen_places = self.cache.clone(), self.places
        super().freeze()
