"""What the in-context methods share: a transition is one token, and the observation to act on is a query."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Method, MethodSettings
from cdcwm_agent.methods.budgets import CPU_BUDGET, SMOKE_BUDGET
from cdcwm_agent.networks.heads import Choices, Head
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.networks.transformer import Memory, Transformer
from cdcwm_agent.settings import Count, CountOrZero, Positive, Share, Weight, Widths


@dataclass(frozen=True)
class TransformerSettings(MethodSettings):
    width: Count = 512
    """How many numbers a token has."""
    heads: Count = 4
    """How many attention heads each block has."""
    depth: Count = 4
    """How many blocks the transformer has."""
    feed_forward: Count = 2048
    """The hidden width of each block."""
    dropout: Share = 0.1
    """The share of numbers that are dropped in training."""
    embedding_hidden: Widths = ()
    """Hidden widths of the network that makes a token from a transition."""
    window: Count = 100
    """Earlier tokens that a token or a query attends to."""
    tokens_per_episode: CountOrZero = 0
    """Keep evenly spaced steps, so that the longest episode has at most this many tokens; 0 keeps every step."""
    poor_contexts: Share = 0.0
    """Share of contexts that come from a task's worst episodes, where behaviour says little about the task."""
    reward_gain: Positive = 1.0
    """Tokens hold standardised rewards times this."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise UsageError(f"The heads share the width equally. Give a width that is a multiple of {self.heads}.")


@dataclass(frozen=True)
class ImitationSettings(TransformerSettings):
    queries: Count = 100
    """Actions to imitate per task, in an update."""
    head_hidden: Widths = ()
    """Hidden widths of the network that gives the action. If there are any, it also sees the observation."""
    learning_rate: Positive = 3e-4
    """The learning rate of all networks."""
    weight_decay: Weight = 0.0
    """How strongly AdamW pulls the weights towards zero."""
    clip: Positive = 1.0
    """The largest norm of a gradient."""
    favour_returns: Weight = 0.0
    """Learn from an episode in proportion to exp(−this × the share of its task's episodes that earned more)."""


CPU_TRANSFORMER: dict[str, Any] = CPU_BUDGET | {
    "width": 64,
    "depth": 2,
    "feed_forward": 128,
    "dropout": 0.0,
    "embedding_hidden": (128,),
    "window": 48,
    "tokens_per_episode": 16,
    "poor_contexts": 0.25,
    "reward_gain": 4.0,
}
SMOKE_TRANSFORMER: dict[str, Any] = SMOKE_BUDGET | {
    "width": 16,
    "heads": 2,
    "depth": 2,
    "feed_forward": 32,
    "window": 12,
    "tokens_per_episode": 7,
}
CPU_IMITATION: dict[str, Any] = CPU_TRANSFORMER | {
    "queries": 32,
    "head_hidden": (256, 256),
    "learning_rate": 2e-3,
    "favour_returns": 8.0,
}
SMOKE_IMITATION: dict[str, Any] = SMOKE_TRANSFORMER | {"queries": 8}


class InContextMethod(Method):
    settings: TransformerSettings

    def build_transformer(self, token_extras: int, query_extras: int, pinned: int = 0) -> None:
        """The extras are the numbers that a method adds to each transition, and to each observation."""
        settings, problem, architecture = self.settings, self.problem, self.architecture
        self.stride = math.ceil(problem.time_scale / (settings.tokens_per_episode or problem.time_scale))
        sizes = settings.width, settings.heads, settings.depth, settings.feed_forward
        self.transformer = Transformer(architecture, *sizes, settings.window, pinned, settings.dropout)
        transition = problem.observation_size * (1 + problem.dynamics_vary) + problem.action_size + 1
        width = self.transformer.width
        self.token_embedding = architecture.mlp(transition + token_extras, settings.embedding_hidden, width)
        self.query_embedding = architecture.mlp(problem.observation_size + query_extras, (), width)

    def tokens(self, transitions: Transitions, *extras: Tensor) -> Tensor:
        """(…) transitions and extras to (…, width). s′ is left out unless dynamics vary."""
        observations, actions, rewards, following = transitions
        rewards = (rewards - self.problem.reward_mean) * (self.settings.reward_gain / self.problem.reward_std)
        parts = [observations, actions, *[following] * self.problem.dynamics_vary, torch.stack([rewards, *extras], -1)]
        return self.token_embedding(torch.cat(parts, -1))

    def outputs(self, observations: Tensor, places: Tensor, memory: Memory, *extras: Tensor) -> Tensor:
        """(task, query) observations, places and extras to (task, query, width)."""
        return self.transformer.answer(self.queries(observations, *extras), places, memory)

    def queries(self, observations: Tensor, *extras: Tensor) -> Tensor:
        return self.query_embedding(torch.cat([observations, *(each[..., None] for each in extras)], -1))

    def progress(self, times: Tensor) -> Tensor:
        """Steps within an episode, as a share of the longest."""
        return (times / self.problem.time_scale).clamp(max=1)


class Imitator(InContextMethod):
    """Continuous actions are deterministic, and are fitted by their squared error. Levels have a cross-entropy."""

    settings: ImitationSettings
    default_learner = None

    def build_head(self) -> None:
        """Last, since the optimiser takes every parameter."""
        settings = self.settings
        inputs = self.transformer.width + self.problem.observation_size * bool(settings.head_hidden)
        self.action_head = Head(self.problem.action_size, self.problem.action_levels)
        self.head = self.architecture.mlp(inputs, settings.head_hidden, self.problem.action_size)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.weight_decay, settings.clip)

    def actions(
        self, observations: Tensor, places: Tensor, memory: Memory, *extras: Tensor, sample: bool = False
    ) -> Tensor:
        """As `outputs`, to (task, query, action)."""
        continuous, choices = self.predicted(self.outputs(observations, places, memory, *extras), observations)
        return choices.joined(continuous, sample)

    def predicted(self, outputs: Tensor, observations: Tensor) -> tuple[Tensor, Choices]:
        inputs = torch.cat([outputs, observations], -1) if self.settings.head_hidden else outputs
        continuous, choices = self.action_head.split(self.head(inputs))
        return continuous.tanh(), choices

    def action_loss(self, outputs: Tensor, observations: Tensor, wanted: Tensor) -> Tensor:
        """The mean over an action's entries."""
        (continuous, choices), head = self.predicted(outputs, observations), self.action_head
        if not head.levels:
            return functional.mse_loss(continuous, wanted)
        errors = (continuous - head.continuous(wanted)).square().sum(-1) + choices.surprise(wanted)
        return errors.mean() / (head.continuous_size + len(head.levels))


class CachedBelief(Belief):
    """A transformer's cache, so a step costs the same however many came before. `places` counts each copy's tokens."""

    def __init__(self, method: InContextMethod, copies: int) -> None:
        self.method, self.cache = method, method.transformer.cache(copies)
        self.times = torch.zeros(copies, dtype=torch.long, device=method.device)
        self.places = self.times + method.transformer.pinned

    def keep(self, transitions: Transitions, which: Tensor, *extras: Tensor) -> None:
        if which.any():
            self.method.transformer.append(self.cache, self.method.tokens(transitions, *extras), self.places, which)
            self.places = self.places + which
