"""CORRO (Yuan and Lu, 2022): contrast each transition with outcomes that other tasks might have given it."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.batches import Batch, Contexts, Tasks
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Inference, Phase, Preset
from cdcwm_agent.methods.budgets import SMOKE_STEPS
from cdcwm_agent.methods.context import CPU_CONTEXT, SMOKE_CONTEXT, ContextMethod, ContextSettings, RunningMean
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.settings import Count, CountOrZero, Positive, Widths
from cdcwm_agent.updates import Metrics, Schedule, Update

KL_WEIGHT = 0.2
GENERATOR_BATCH = 128


@dataclass(frozen=True)
class CORROSettings(ContextSettings):
    context_hidden: Widths = (64, 64)
    context_size: Count = 200
    context_episodes: CountOrZero = 1
    learning_rate: Positive = 3e-4
    negatives: Literal["generated", "reward-noise"] = "generated"
    """How transitions of other tasks are made up: by a generator, or by adding noise to rewards."""
    negative_count: Count = 16
    """How many such negatives each transition is set against."""
    reward_noise: Positive = 0.5
    """The standard deviation of that noise."""
    anchors: Count = 64
    """How many transitions are set against negatives in an update."""
    temperature: Positive = 0.1
    """The temperature of the InfoNCE loss. A lower one pushes tasks apart harder."""
    generator_hidden: Widths = (128,)
    """Hidden widths of the generator."""
    generator_latent: Count = 64
    """How many random numbers the generator takes."""
    generator_share: Positive = 0.25
    """The generator's phase, as a share of --steps."""
    contrast_share: Positive = 1.0
    """The transition encoder's phase, as a share of --steps."""

    def unused(self) -> dict[str, str]:
        names = (
            ["reward_noise"]
            if self.negatives == "generated"
            else ["generator_hidden", "generator_latent", "generator_share"]
        )
        unused = dict.fromkeys(["poor_contexts", "encoder_until"], "in CORRO, whose encoder has a phase of its own")
        return unused | dict.fromkeys(names, f"with {self.negatives} negatives")


class CORRO(ContextMethod):
    presets: ClassVar = {
        "paper": Preset(200_000, CORROSettings(), {"batch": 256}),
        "cpu": Preset(23_000, CORROSettings(**CPU_CONTEXT, generator_latent=16, contrast_share=0.25)),
        "smoke": Preset(
            SMOKE_STEPS,
            CORROSettings(**SMOKE_CONTEXT, anchors=16, generator_hidden=(32,), generator_latent=4, contrast_share=0.25),
        ),
    }
    default_learner = "sac"
    critic_trains_z = True  # which is how the attention learns
    takes_window = True
    pooling = "other"
    settings: CORROSettings

    def build(self) -> None:
        problem, settings, mlp = self.problem, self.settings, self.architecture.mlp
        if settings.negatives == "reward-noise" and problem.dynamics_vary:
            raise UsageError(
                "Reward noise cannot stand for other dynamics. Use generated negatives, or give --varies reward."
            )
        self.context_encoder = self.make_context_encoder("l2")
        self.optimiser = Optimiser(self.context_encoder.parameters(), settings.learning_rate)
        self.attention = nn.Linear(settings.z_size, 1, bias=False)  # a bias would cancel in the softmax
        self.learner = self.make_learner(
            problem.observation_size + settings.z_size, trained_by_critic=self.attention.parameters()
        )
        if settings.negatives == "generated":
            inputs, outcomes = problem.observation_size + problem.action_size, 1 + problem.observation_size
            self.posterior = mlp(inputs + outcomes, settings.generator_hidden, 2 * settings.generator_latent)
            self.generator = mlp(inputs + settings.generator_latent, settings.generator_hidden, outcomes)
            self.generator_optimiser = Optimiser(
                [*self.posterior.parameters(), *self.generator.parameters()], settings.learning_rate
            )

    def phases(self, steps: int) -> list[Phase]:
        settings = self.settings
        generate = Update(self.fit_generator, tasks=Tasks(GENERATOR_BATCH), transitions=Contexts(1))
        contrast = Update(self.fit_encoder, tasks=Tasks(settings.anchors), pairs=Contexts(2))
        phases = [
            Phase("generator", max(round(settings.generator_share * steps), 1), Schedule.always(generate)),
            Phase("contrast", max(round(settings.contrast_share * steps), 1), Schedule.always(contrast)),
            *super().phases(steps),
        ]
        return phases if settings.negatives == "generated" else phases[1:]

    def schedule(self, step: int, steps: int) -> list[Update]:
        return [Update(self.attend, **self.tasks_and_contexts(trains_encoder=False)), *self.policy_updates(step)]

    def generator_loss(self, batch: Transitions) -> Tensor:
        """A conditional VAE of (r, s′ − s) given (s, a), over all tasks at once."""
        inputs, outcomes = torch.cat([batch.observations, batch.actions], -1), batch.outcomes(with_motion=True)
        mean, log_variance = self.posterior(torch.cat([inputs, outcomes], -1)).chunk(2, -1)
        latent = mean + (0.5 * log_variance).exp() * torch.randn_like(mean)
        errors = (self.generator(torch.cat([inputs, latent], -1)) - outcomes).square()
        divergence = 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).mean()
        return errors[..., 0].mean() + errors[..., 1:].mean() + KL_WEIGHT * divergence

    def fit_generator(self, batch: Batch) -> Metrics:
        self.generator_optimiser.minimise(loss := self.generator_loss(batch.transitions))
        return {"generator_loss": loss}

    @torch.no_grad()
    def negatives(self, anchors: Transitions) -> Transitions:
        """(anchor, 1) transitions to (anchor, negative) ones with the same state and action."""
        kept = anchors.map(lambda part: part.repeat_interleave(self.settings.negative_count, 1))
        if self.settings.negatives == "reward-noise":
            return kept._replace(rewards=kept.rewards + self.settings.reward_noise * torch.randn_like(kept.rewards))
        latent = torch.randn(*kept.rewards.shape, self.settings.generator_latent, device=self.device)
        outcomes = self.generator(torch.cat([kept.observations, kept.actions, latent], -1))
        return kept._replace(rewards=outcomes[..., 0], next_observations=kept.observations + outcomes[..., 1:])

    def contrastive_loss(self, pairs: Transitions, negatives: Transitions) -> Tensor:
        """`pairs` is (anchor, 2): the anchor, and another transition of its task."""
        anchors, positives = self.context_encoder.embed(pairs).chunk(2, 1)
        candidates = torch.cat([positives, self.context_encoder.embed(negatives)], 1)
        return -functional.log_softmax((anchors * candidates).sum(-1) / self.settings.temperature, -1)[:, 0].mean()

    def fit_encoder(self, batch: Batch) -> Metrics:
        negatives = self.negatives(batch.pairs.map(lambda part: part[:, :1]))
        self.optimiser.minimise(loss := self.contrastive_loss(batch.pairs, negatives))
        return {"contrastive_loss": loss}

    def aggregate(self, embeddings: Tensor) -> Tensor:
        """(task, transition, z) to (task, z)."""
        return (self.attention(embeddings).softmax(1) * embeddings).sum(1)

    def z_of(self, context: Transitions) -> Tensor:
        return self.aggregate(self.context_encoder.embed(context))

    def attend(self, batch: Batch) -> None:
        with torch.no_grad():
            embeddings = self.context_encoder.embed(batch.context)
        batch.z = self.aggregate(embeddings)

    def belief(self, copies: int, inference: Inference) -> Belief:
        return RunningMean(self, copies, log_weights=self.attention, window=inference.window)
