"""MACAW's inner and outer losses, and a belief that is its adapted policy."""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.batches import Batch, Tasks
from cdcwm_agent.data.sequences import Returns, WithReturns
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Inference, Method, MethodSettings, Preset
from cdcwm_agent.methods.beliefs.reservoir import Reservoir
from cdcwm_agent.methods.budgets import CPU_BUDGET, SMOKE_BUDGET, SMOKE_STEPS
from cdcwm_agent.methods.shipped.macaw.network import Adaptable, Weights, inverse_softplus, linear
from cdcwm_agent.networks.heads import Head
from cdcwm_agent.networks.optimising import Optimiser, minimise_together
from cdcwm_agent.settings import Count, CountOrZero, Positive, Share, Weight, Widths
from cdcwm_agent.updates import Metrics, Update


@dataclass(frozen=True)
class MACAWSettings(MethodSettings):
    hidden: Widths = (100, 100, 100)
    """Hidden widths of the policy."""
    value_hidden: Widths = (100, 100, 100)
    """Hidden widths of the value function."""
    advantage_hidden: Count = 32
    """The hidden width of the policy's second head, which predicts the advantage."""
    embedding: Count = 100
    """The size of the vector from which each layer's weights are computed."""
    support: Count = 256
    """Transitions to adapt on."""
    support_episodes: CountOrZero = 2
    """In training, they come from this many episodes; 0 draws from all of the task's data."""
    poor_contexts: Share = 0.0
    """Share of support sets that come from one of a task's worst episodes."""
    short_supports: Share = 0.0
    """Share of support sets that are cut to a random size from 0, as at the start of a first episode."""
    queries: Count = 256
    """Transitions per task on which the adapted networks are judged."""
    favour_returns: Weight = 0.0
    """Draw those from an episode in proportion to exp(−this × the share of its task's episodes that earned more)."""
    discount: Share = 0.99
    """The weight of a reward is multiplied by this for each step that it lies ahead."""
    standardise_returns: bool = False
    """Standardise values, times 1 − discount, as if they were rewards, so that they lie near ±1 in any benchmark."""
    sigma: Positive = 0.2
    """The policy's standard deviation."""
    inverse_temperature: Weight = 1.0
    """The outer loss imitates an action with weight exp(this × standardised advantage). The inner one uses 1."""
    max_weight: Positive = 20.0
    """The largest weight with which an action is imitated."""
    inner_rate: Positive = 1e-3
    """The size of the adapting step at the start. Each tensor then learns its own."""
    advantage_weight: Positive = 0.01
    """The weight of the second head's error in the inner loss, at the start."""
    learning_rate: Positive = 1e-4
    """The learning rate of the policy."""
    value_learning_rate: Positive = 1e-5
    """The learning rate of the value function."""
    rate_learning_rate: Positive = 1e-3
    """The learning rate of the inner rates and the second head's weight."""
    adapt_every: Count = 10
    """Steps between adaptations within an episode. It also adapts as each episode starts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.standardise_returns and self.discount == 1:
            raise UsageError("Standardised returns are all 0 at a discount of 1. Give a lower discount.")


CPU = MACAWSettings(**CPU_BUDGET).but(
    layers="relu",  # LayerNorm's second derivative would double the time
    hidden=(128, 128),
    value_hidden=(),  # linear, so that what it cannot explain still tells the policy of the task
    embedding=8,
    support=48,
    poor_contexts=0.5,
    short_supports=0.25,
    queries=32,
    favour_returns=8.0,
    discount=0.7,
    standardise_returns=True,
    inverse_temperature=0.15,
    inner_rate=1e-3,
    advantage_weight=50.0,
    learning_rate=1e-3,
    value_learning_rate=1e-3,
    rate_learning_rate=1e-2,
)
SMOKE = CPU.but(**SMOKE_BUDGET, hidden=(16,), value_hidden=(16,), embedding=4, support=8, queries=8)


class MACAW(Method):
    presets: ClassVar = {
        "paper": Preset(500_000, MACAWSettings(tasks_per_batch=5)),
        "cpu": Preset(21_000, CPU),
        "smoke": Preset(SMOKE_STEPS, SMOKE),
    }
    settings: MACAWSettings
    default_learner = None
    minds_what_varies = False

    def build(self) -> None:
        settings, scaled = self.settings, self.architecture.scaled
        observation, action = self.problem.observation_size, self.problem.action_size
        self.action_head = Head(action, self.problem.action_levels)
        rest = settings.embedding, settings.inner_rate, settings.layers
        self.value = Adaptable([observation, *map(scaled, settings.value_hidden), 1], *rest)
        trunk = [observation, *map(scaled, settings.hidden)]
        self.policy = Adaptable([*trunk, action], *rest)
        plain = dataclasses.replace(self.architecture, fast=False)
        self.advantage_head = plain.mlp(trunk[-1] + action, (settings.advantage_hidden,), 1)
        self.advantage_weight = nn.Parameter(torch.tensor(inverse_softplus(settings.advantage_weight)))

        def of(network: nn.Module, rates: bool) -> list[Tensor]:
            return [each for name, each in network.named_parameters() if name.endswith("rates") == rates]

        self.value_optimiser = Optimiser(of(self.value, False), settings.value_learning_rate)
        self.policy_optimiser = Optimiser(
            [*of(self.policy, False), *self.advantage_head.parameters()], settings.learning_rate
        )
        self.rate_optimiser = Optimiser([*of(self, True), self.advantage_weight], settings.rate_learning_rate)

    def values(self, observations: Tensor, weights: Weights) -> Tensor:
        """(task, sample, observation) to (task, sample)."""
        return linear(self.value.hidden(observations, weights[:-1]), weights[-1])[..., 0]

    def means(self, observations: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        """The policy's mean actions, with logits for any discrete entries, and its last hidden layer."""
        features = self.policy.hidden(observations, weights[:-1])
        outputs = linear(features, weights[-1])
        return self.action_head.with_continuous(outputs, self.action_head.continuous(outputs).tanh()), features

    @torch.no_grad()
    def returns(self, batch: Returns, weights: Weights) -> Tensor:
        """(task, sample) returns-to-go, which bootstrap from their episodes' last observations."""
        to_go, problem = batch.to_go, self.problem
        if self.settings.standardise_returns:
            # The last observation's value brings its own share of the mean. After a termination, nothing does.
            mean = problem.reward_mean * (1 - batch.discounts)
            to_go = ((1 - self.settings.discount) * to_go - mean) / problem.reward_std
        return to_go + batch.discounts * self.values(batch.last_observations, weights)

    def imitation_errors(
        self, means: Tensor, actions: Tensor, advantages: Tensor, shares: Tensor, beta: float
    ) -> Tensor:
        """(task, sample): −w·log π, less its constant. `shares` are the samples' in their task's mean."""
        centred = advantages - (shares * advantages).sum(1, keepdim=True)
        standardised = centred * ((shares * centred.square()).sum(1, keepdim=True) + 1e-12).rsqrt()
        weights = (beta * standardised).clamp(max=math.log(self.settings.max_weight)).exp()
        means, choices = self.action_head.split(means)
        misses = (self.action_head.continuous(actions) - means) / self.settings.sigma
        return weights * (0.5 * misses.square().sum(-1) + choices.surprise(actions))

    def adapted_value(self, observations: Tensor, returns: Tensor, shares: Tensor) -> Weights:
        weights = self.value.weights(len(shares))
        return self.value.stepped((shares * (self.values(observations, weights) - returns).square()).sum(), weights)

    def adapted_policy(self, steps: Transitions, advantages: Tensor, shares: Tensor) -> Weights:
        weights = self.policy.weights(len(shares))
        means, features = self.means(steps.observations, weights)
        guesses = self.advantage_head(torch.cat([features, steps.actions], -1))
        errors = self.imitation_errors(means, steps.actions, advantages, shares, 1.0)
        errors = errors + functional.softplus(self.advantage_weight) * (guesses[..., 0] - advantages).square()
        return self.policy.stepped((shares * errors).sum(), weights)

    @torch.no_grad()
    def advantages(self, batch: Returns, value: Weights) -> Tensor:
        return self.returns(batch, value) - self.values(batch.steps.observations, value)

    def adapted(self, support: Returns, present: Tensor) -> tuple[Weights, Weights]:
        """The inner loop, on the samples that are `present`: a step on the value function, then one on the policy."""
        shares = present.to(support.to_go.dtype) / present.sum(1, keepdim=True).clamp(min=1)
        returns = self.returns(support, self.value.weights(len(shares)))
        value = self.adapted_value(support.steps.observations, returns, shares)
        return value, self.adapted_policy(support.steps, self.advantages(support, value), shares)

    def losses(self, support: Returns, present: Tensor, queries: Returns) -> Metrics:
        """The outer loop. Neither loss reaches the other's network."""
        value, policy = self.adapted(support, present)
        steps, shares = queries.steps, torch.full_like(queries.to_go, 1 / self.settings.queries)
        advantages = self.returns(queries, value) - self.values(steps.observations, value)
        means, beta = self.means(steps.observations, policy)[0], self.settings.inverse_temperature
        errors = self.imitation_errors(means, steps.actions, advantages.detach(), shares, beta)
        return {"value_loss": advantages.square().mean(), "policy_loss": errors.mean()}

    def schedule(self, step: int, steps: int) -> list[Update]:
        settings = self.settings
        support = WithReturns(
            settings.support,
            settings.discount,
            settings.support_episodes,
            poor_share=settings.poor_contexts,
            sees_terminations=False,
        )
        queries = WithReturns(settings.queries, settings.discount, favour=settings.favour_returns)
        return [Update(self.meta_step, tasks=Tasks(settings.tasks_per_batch), support=support, queries=queries)]

    def meta_step(self, batch: Batch) -> Metrics:
        size, (cuts, lots) = self.settings.support, torch.rand(2, len(batch.tasks), 1, device=self.device)
        sizes = (cuts.square() * size).long().where(lots < self.settings.short_supports, size)
        losses = self.losses(batch.support, torch.arange(size, device=self.device) < sizes, batch.queries)
        minimise_together(self.optimisers(), losses["value_loss"] + losses["policy_loss"])
        return losses

    def belief(self, copies: int, inference: Inference) -> Belief:
        return AdaptedPolicy(self, copies)


class AdaptedPolicy(Belief):
    """Keeps a support set that is spread over the context, with returns-to-go that grow until their episodes end."""

    sequential = True

    def __init__(self, method: MACAW, copies: int) -> None:
        self.method, self._context = method, Reservoir(method.problem, copies, method.settings.support, method.device)
        kept = self._context.kept
        self._to_go, self._discounts = torch.zeros_like(kept.rewards), torch.zeros_like(kept.rewards)
        self._last, self._open = torch.zeros_like(kept.observations), self._context.filled
        self._policy = [each.detach() for each in method.policy.weights(copies)]
        self._stale = torch.zeros_like(self._context.seen, dtype=torch.bool)

    @property
    def support(self) -> Returns:
        return Returns(self._context.kept, self._to_go, self._last, self._discounts)

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        if self.frozen:
            return
        new = self._context.add(transitions, which)
        self._open = self._open | new
        growing, discounts = self._open & which[:, None], self._discounts.masked_fill(new, 1.0)
        self._to_go = self._to_go.masked_fill(new, 0.0) + (discounts * transitions.rewards[:, None]).where(growing, 0.0)
        self._discounts = (self.method.settings.discount * discounts).where(growing, discounts)
        self._last = transitions.next_observations[:, None].where(growing[..., None], self._last)
        self._stale = self._stale | (which & (self._context.seen % self.method.settings.adapt_every == 0))

    def start_episode(self, which: Tensor) -> None:
        self._open = self._open & ~which[:, None]
        self._stale = self._stale | which

    def freeze(self) -> None:
        super().freeze()
        self._stale = torch.ones_like(self._stale)

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        if self._stale.any():  # only now, so that reading a long log costs one adaptation
            self._adapt()
        method = self.method
        means, choices = method.action_head.split(method.means(observations[:, None], self._policy)[0][:, 0])
        continuous = (means + method.settings.sigma * torch.randn_like(means)).clamp(-1, 1) if sample else means
        return choices.joined(continuous, sample)

    def _adapt(self) -> None:
        with torch.enable_grad():
            policy = self.method.adapted(self.support, self._context.filled)[1]
        stale = self._stale[:, None, None]
        self._policy = [new.detach().where(stale, old) for new, old in zip(policy, self._policy, strict=True)]
        self._stale = torch.zeros_like(self._stale)
