"""DreamerV3 (Hafner et al., 2025) on the pooled datasets, as the C-DCWM paper ran it: offline, with no pessimism."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from cdcwm_agent.data.batches import Batch, InnerWindows, Tasks
from cdcwm_agent.data.store import Transitions, Windows
from cdcwm_agent.methods.base import Belief, Inference, Method, MethodSettings, Preset
from cdcwm_agent.methods.budgets import CPU_BUDGET, SMOKE_BUDGET, SMOKE_STEPS
from cdcwm_agent.methods.shipped.dreamer.rssm import RSSM, State, TwoHot, categorical_divergence, symlog
from cdcwm_agent.networks.heads import Head
from cdcwm_agent.networks.mlp import LayerType
from cdcwm_agent.networks.optimising import Optimiser, follow, frozen_copy
from cdcwm_agent.settings import Count, CountOrZero, Positive, Share, Weight, Widths
from cdcwm_agent.updates import Metrics, Update

DYNAMICS_WEIGHT, REPRESENTATION_WEIGHT, FREE_NATS = 0.5, 0.1, 1.0
SLOW_CRITIC_RATE, PERCENTILE_RATE = 0.02, 0.01


@dataclass(frozen=True)
class DreamerSettings(MethodSettings):
    layers: LayerType = "norm-silu"
    coder_hidden: Widths = (1024,) * 5
    """Hidden widths of the encoder and of the decoder."""
    head_hidden: Widths = (512, 512)
    """Hidden widths of the actor, the critic, and the heads for rewards and endings."""
    memory_size: Count = 512
    """How many numbers the recurrent memory has."""
    variables: Count = 32
    """How many discrete variables the random part of the state has."""
    classes: Count = 32
    """How many values each of those can take."""
    bins: Count = 255
    """How many bins a predicted reward or value is spread over."""
    sequence_length: Count = 64
    """The most steps in a training sequence."""
    imagination_steps: Count = 15
    """How many steps an imagined rollout has."""
    imagination_starts: CountOrZero = 0
    """Posterior states to imagine from in an update; 0 takes all."""
    discount: Share = 0.997
    """The weight of a reward is multiplied by this for each step that it lies ahead."""
    return_lambda: Share = 0.95
    """The λ of λ-returns. Near 1, they rely on rewards more than on the critic."""
    entropy_weight: Weight = 3e-4
    """The weight of the policy's entropy, which keeps its actions varied."""
    learning_rate: Positive = 1e-4
    """The learning rate of the world model."""
    behaviour_rate: Positive = 3e-5
    """The learning rate of the actor and of the critic."""


class Dreamer(Method):
    presets: ClassVar = {
        "paper": Preset(125_000, DreamerSettings()),
        "cpu": Preset(
            4_400,
            DreamerSettings(
                **CPU_BUDGET,
                coder_hidden=(128, 128),
                head_hidden=(128,),
                memory_size=128,
                variables=8,
                classes=8,
                bins=127,
                sequence_length=24,
                imagination_steps=8,
                imagination_starts=96,
                discount=0.97,
                learning_rate=2e-3,
                behaviour_rate=5e-4,
            ),
        ),
        "smoke": Preset(
            SMOKE_STEPS,
            DreamerSettings(
                **SMOKE_BUDGET,
                coder_hidden=(32,),
                head_hidden=(32,),
                memory_size=32,
                variables=4,
                classes=4,
                bins=63,
                sequence_length=6,
                imagination_steps=3,
                discount=0.9,
                learning_rate=2e-3,
                behaviour_rate=5e-4,
            ),
        ),
    }
    default_learner = None
    minds_what_varies = False
    settings: DreamerSettings
    return_percentiles: Tensor
    percentile_levels: Tensor

    def build(self) -> None:
        problem, settings, architecture = self.problem, self.settings, self.architecture
        self.encoder = architecture.trunk(problem.observation_size, settings.coder_hidden)
        embedding_size = (
            architecture.scaled(settings.coder_hidden[-1]) if settings.coder_hidden else problem.observation_size
        )
        self.rssm = RSSM(
            architecture,
            problem.action_size,
            embedding_size,
            settings.memory_size,
            settings.variables,
            settings.classes,
        )
        features = self.rssm.feature_size
        self.decoder = architecture.mlp(features, settings.coder_hidden, problem.observation_size)
        self.reward = TwoHot(architecture, features, settings.head_hidden, settings.bins)
        self.continuation = architecture.mlp(features, settings.head_hidden, 1)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, clip=1000)

        self.action_head = Head(problem.action_size, problem.action_levels)
        self.actor = architecture.mlp(features, settings.head_hidden, self.action_head.output_size(2))
        self.critic = TwoHot(architecture, features, settings.head_hidden, settings.bins)
        self.slow_critic = frozen_copy(self.critic)
        self.actor_optimiser = Optimiser(self.actor.parameters(), settings.behaviour_rate, clip=100, epsilon=1e-5)
        self.critic_optimiser = Optimiser(self.critic.parameters(), settings.behaviour_rate, clip=100, epsilon=1e-5)
        self.register_buffer("return_percentiles", torch.zeros(2))
        self.register_buffer("percentile_levels", torch.tensor([0.05, 0.95]), persistent=False)

    def schedule(self, step: int, steps: int) -> list[Update]:
        sequences = InnerWindows(1, min(self.settings.sequence_length, self.problem.horizon))
        tasks = Tasks(self.settings.tasks_per_batch)
        return [Update(self.fit_world_model, tasks=tasks, sequences=sequences), Update(self.fit_behaviour)]

    def belief(self, copies: int, inference: Inference) -> Belief:
        return FilteredState(self, copies)

    def policy(self, features: Tensor, sample: bool = True) -> tuple[Tensor, Tensor]:
        """Actions, and the entropy of the distribution that they come from."""
        outputs, choices = self.action_head.split(self.actor(features))
        mean, spread = outputs.chunk(2, -1)
        sigma = 0.1 + 0.9 * (spread + 2).sigmoid()
        actions = mean.tanh() + sigma * torch.randn_like(mean) if sample else mean.tanh()
        entropy = (sigma.log() + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)
        limited = actions / actions.detach().abs().clamp(min=1)  # to ±1, but still differentiable
        return choices.joined(limited, sample), entropy + choices.entropy()

    def model_losses(self, sequences: Windows) -> tuple[Metrics, State]:
        """For (step, batch) sequences. Also returns the posterior states, (step + 1, batch)."""
        steps, rssm = sequences.steps, self.rssm
        observations = symlog(torch.cat([steps.observations[:1], steps.next_observations]))
        actions = torch.cat([torch.zeros_like(steps.actions[:1]), steps.actions])
        state, filtered = rssm.initial(actions.shape[1]), []
        for action, embedding in zip(actions, self.encoder(observations), strict=True):
            memory = rssm.advance(state, action)
            posterior = rssm.posterior(memory, embedding)
            state = State(memory, rssm.draw(posterior))
            filtered.append((*state, posterior))
        memories, codes, posteriors = map(torch.stack, zip(*filtered, strict=True))
        states = State(memories, codes)
        features, priors = states.features(), rssm.prior(memories)

        def mean(errors: Tensor) -> Tensor:
            """Over real steps. Errors with one more row also cover the first observation."""
            valid = torch.cat([sequences.valid[:1], sequences.valid])[-len(errors) :]
            return (errors * valid).sum() / valid.sum()

        continuing, continued = self.continuation(features[1:]).squeeze(-1), (~sequences.terminated).float()
        surprise = functional.binary_cross_entropy_with_logits(continuing, continued, reduction="none")
        dynamics = categorical_divergence(posteriors.detach(), priors).clamp(min=FREE_NATS)
        representation = categorical_divergence(posteriors, priors.detach()).clamp(min=FREE_NATS)
        losses = {
            "decoder_loss": mean((self.decoder(features) - observations).square().sum(-1)),
            "reward_loss": mean(self.reward.loss(features[1:], steps.rewards)),
            "continuation_loss": mean(surprise),
            "dynamics_loss": DYNAMICS_WEIGHT * mean(dynamics),
            "representation_loss": REPRESENTATION_WEIGHT * mean(representation),
        }
        return losses, states

    def behaviour_losses(self, state: State) -> Metrics:
        """Imagine from (batch,) states. The actor's gradient runs back through the dynamics. Levels need REINFORCE."""
        settings, imagined, taken, entropies = self.settings, [state.features()], [], []
        for _ in range(settings.imagination_steps):
            actions, entropy = self.policy(imagined[-1].detach())
            memory = self.rssm.advance(state, actions)
            state = State(memory, self.rssm.draw(self.rssm.prior(memory)))
            imagined.append(state.features())
            taken.append(actions)
            entropies.append(entropy)
        features = torch.stack(imagined)  # (step + 1, batch, feature)
        discounts = settings.discount * self.continuation(features[1:]).squeeze(-1).sigmoid()
        values = self.critic(features)
        returns = lambda_returns(self.reward(features[1:]), discounts, values[1:], settings.return_lambda)

        with torch.no_grad():
            weights = torch.cat([torch.ones_like(discounts[:1]), discounts[:-1]]).cumprod(0)
            self.return_percentiles.lerp_(returns.quantile(self.percentile_levels), PERCENTILE_RATE)
            scale = self.return_percentiles.diff().clamp(min=1)
            targets = torch.stack([returns, self.slow_critic(features[:-1])])
        advantages = (returns - values[:-1]) / scale
        gains = advantages + settings.entropy_weight * torch.stack(entropies)
        if self.action_head.levels:
            _, choices = self.action_head.split(self.actor(features[:-1].detach()))
            gains = gains - advantages.detach() * choices.surprise(torch.stack(taken).detach())
        return {
            "policy_loss": -(weights * gains).mean(),
            "critic_loss": (weights * self.critic.loss(features[:-1].detach(), targets).sum(0)).mean(),
        }

    def fit_world_model(self, batch: Batch) -> Metrics:
        losses, batch.states = self.model_losses(batch.sequences.map(lambda part: part[:, :, 0]))
        self.optimiser.minimise(torch.stack(list(losses.values())).sum())
        return losses

    def starts(self, batch: Batch) -> State:
        """States from which the data went on; the one after a termination has no future to imagine."""
        valid, wanted = batch.sequences.valid.flatten(), self.settings.imagination_starts
        # With fixed shapes, the valid states are repeated evenly to stand in for the padding.
        size = len(valid) if batch.fixed_shapes else int(valid.sum())
        order = torch.randperm(size, device=self.device)[:wanted] if wanted else torch.arange(size, device=self.device)
        chosen = (~valid).long().argsort(stable=True)[order * valid.sum() // size]
        return State(*(part.detach()[:-1].flatten(0, 1)[chosen] for part in batch.states))

    def fit_behaviour(self, batch: Batch) -> Metrics:
        losses = self.behaviour_losses(self.starts(batch))
        self.actor_optimiser.minimise(losses["policy_loss"])
        self.critic_optimiser.minimise(losses["critic_loss"])
        follow(self.slow_critic, self.critic, SLOW_CRITIC_RATE)
        return losses


def lambda_returns(rewards: Tensor, discounts: Tensor, next_values: Tensor, mix: float) -> Tensor:
    """All are (step, batch), and describe the arrival at the next state."""
    returns = [next_values[-1]]
    for t in reversed(range(len(rewards))):
        returns.append(rewards[t] + discounts[t] * torch.lerp(next_values[t], returns[-1], mix))
    return torch.stack(returns[:0:-1])


class FilteredState(Belief):
    """The model's recurrent state. It restarts with every episode, so context from earlier ones goes unused."""

    sequential = True

    def __init__(self, method: Dreamer, copies: int) -> None:
        self.method = method
        no_action = torch.zeros(copies, method.problem.action_size, device=method.device)
        self._memory = self._first_memory = method.rssm.advance(method.rssm.initial(copies), no_action)

    @property
    def z(self) -> Tensor:
        return self._memory

    def start_episode(self, which: Tensor) -> None:
        self._memory = torch.where(which[:, None], self._first_memory, self._memory)

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        memory = self.method.rssm.advance(self._state(transitions.observations), transitions.actions)
        self._memory = torch.where(which[:, None], memory, self._memory)

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        return self.method.policy(self._state(observations).features(), sample)[0]

    def _state(self, observations: Tensor) -> State:
        rssm = self.method.rssm
        posterior = rssm.posterior(self._memory, self.method.encoder(symlog(observations)))
        return State(self._memory, rssm.draw(posterior, sample=False))
