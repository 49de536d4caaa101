"""GENTLE (Zhou et al., 2024): a task auto-encoder, trained on contexts that learned models have relabelled."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from cdcwm_agent.data.batches import Batch, Request, Tasks
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.methods.base import Phase, Preset
from cdcwm_agent.methods.budgets import SMOKE_STEPS
from cdcwm_agent.methods.context import CPU_CONTEXT, SMOKE_CONTEXT, ContextMethod, ContextSettings
from cdcwm_agent.methods.shipped.gentle.ensembles import BestMembers, TaskEnsembles, bootstrap_and_holdout
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.settings import Count, Positive, Rate, Share, Widths
from cdcwm_agent.updates import Chore, Metrics, Schedule, Update

RECONSTRUCTION_WEIGHT = 10.0
ENSEMBLE_CHECKS = 100  # at most; the authors check once an epoch


@dataclass(frozen=True)
class GENTLESettings(ContextSettings):
    standardise: bool = True
    tasks_per_batch: Count = 10
    context_hidden: Widths = (256, 256, 256)
    context_size: Count = 256
    learning_rate: Positive = 3e-4
    relabelling: Literal["both", "policy", "dynamics", "none"] = "both"
    """Who gets a task's states with the current policy's actions: itself (policy), other tasks (dynamics), or both."""
    models: Literal["deterministic", "probabilistic", "oracle"] = "deterministic"
    """What labels pseudo-transitions. oracle is the paper's variant with the true models."""
    pseudo_share: Share = 0.95
    """The share of each training context that is made of relabelled transitions."""
    relabel_every: Count = 400
    """Transitions are relabelled once in this many updates."""
    relabel_size: Count = 2560
    """States drawn from each task at each relabelling."""
    recipients: Count = 3
    """Other tasks that receive each task's states, if there are that many."""
    members: Count = 7
    """How many models each task's ensemble has."""
    ensemble_width: Count = 256
    """The hidden width of those models."""
    ensemble_batch: Count = 256
    """How many transitions each of those models gets in an update."""
    ensemble_rate: Positive = 1e-3
    """The learning rate of those models."""
    ensemble_share: Rate = 0.05
    """The ensembles' phase is at most this share of --steps."""

    def unused(self) -> dict[str, str]:
        unused = {"always_sees_next": "in GENTLE, whose models predict s′ only where dynamics vary"}
        ensemble = ["members", "ensemble_width", "ensemble_batch", "ensemble_rate", "ensemble_share"]
        if self.relabelling == "none":
            relabelling = ["models", "pseudo_share", "relabel_every", "relabel_size", "recipients"]
            return unused | dict.fromkeys(ensemble + relabelling, "without relabelling")
        if self.relabelling == "policy":
            unused["recipients"] = "without dynamics relabelling"
        return unused | dict.fromkeys(ensemble if self.models == "oracle" else [], "with oracle models")


class GENTLE(ContextMethod):
    presets: ClassVar = {
        "paper": Preset(200_000, GENTLESettings(), {"hidden": (256, 256, 256), "batch": 256, "reward_scale": 5.0}),
        "cpu": Preset(
            24_000,
            GENTLESettings(
                **CPU_CONTEXT,
                tasks_per_batch=16,
                relabel_size=512,
                members=3,
                ensemble_width=64,
                ensemble_batch=64,
                ensemble_rate=5e-3,
                ensemble_share=0.15,
            ),
        ),
        "smoke": Preset(
            SMOKE_STEPS,
            GENTLESettings(
                **SMOKE_CONTEXT,
                pseudo_share=0.75,
                relabel_every=16,
                relabel_size=32,
                members=2,
                ensemble_width=16,
                ensemble_batch=16,
                ensemble_share=0.25,
            ),
        ),
    }
    default_learner = "td3bc"
    settings: GENTLESettings
    scratch: Any
    training_rows: Tensor
    holdout_rows: Tensor

    @property
    def needs_oracles(self) -> bool:
        return self.settings.models == "oracle"

    def build(self) -> None:
        problem, settings = self.problem, self.settings
        inputs = problem.observation_size + problem.action_size
        labels = 1 + problem.observation_size * problem.dynamics_vary
        self.context_encoder = self.make_context_encoder()
        self.decoder = self.architecture.mlp(inputs + settings.z_size, settings.context_hidden, labels)
        self.optimiser = Optimiser(
            [*self.context_encoder.parameters(), *self.decoder.parameters()],
            settings.learning_rate,
            span=settings.encoder_until,
        )
        self.learner = self.make_learner(problem.observation_size + settings.z_size)

        self.scratch = nn.Module()
        self.own_blocks = int(settings.relabelling in ("both", "policy"))
        self.foreign_blocks = min(settings.recipients, problem.tasks - 1) * (
            settings.relabelling in ("both", "dynamics")
        )
        rows = (self.own_blocks + self.foreign_blocks) * settings.relabel_size
        self.scratch.register_buffer("pseudo", torch.zeros(problem.tasks, rows, inputs + 1 + problem.observation_size))
        self.relabels = bool(rows)
        self.learns_models = self.relabels and not self.needs_oracles
        if self.learns_models:
            hidden = [self.architecture.scaled(settings.ensemble_width)] * (3 if problem.dynamics_vary else 2)
            ensembles = TaskEnsembles(
                problem.tasks, settings.members, [inputs, *hidden, labels], settings.models == "probabilistic"
            )
            self.scratch.learning, self.scratch.best = ensembles, BestMembers(ensembles)
            self.scratch.register_buffer("split_seed", torch.randint(2**31, ()))
            self.ensemble_optimiser = Optimiser(ensembles.parameters(), settings.ensemble_rate)
            for name in ("training_rows", "holdout_rows"):  # they follow from the seed, so checkpoints leave them out
                self.register_buffer(name, torch.zeros(0), persistent=False)

    def phases(self, steps: int) -> list[Phase]:
        if not self.learns_models:
            return super().phases(steps)
        ensemble_steps = max(round(self.settings.ensemble_share * steps), 1)
        return [
            Phase("ensembles", ensemble_steps, Schedule(self.ensemble_schedule, self.split)),
            *super().phases(steps),
        ]

    def ensemble_schedule(self, step: int, steps: int) -> list[Update]:
        if self.scratch.best.done:
            return []
        fit = Update(self.fit_ensembles, resampled=self.resampled)
        epoch = -(-self.training_rows.shape[-1] // self.settings.ensemble_batch)
        interval = min(max(epoch, steps // ENSEMBLE_CHECKS), max(steps // 10, 1))
        return [fit, Chore(self.keep_best)] if (step + 1) % interval == 0 or step + 1 == steps else [fit]

    def schedule(self, step: int, steps: int) -> list[Update]:
        if step >= self.settings.encoder_until * steps:
            return self.learner_alone(step)
        wants = self.tasks_and_contexts(trains_encoder=True)
        updates = [Update(self.fit_autoencoder, **wants), *self.policy_updates(step)]
        if step % self.settings.relabel_every or not self.relabels:
            return updates
        return [Chore(lambda data, batch: self.relabel(data), tasks=wants["tasks"]), *updates]

    def inputs_and_labels(self, transitions: Transitions) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([transitions.observations, transitions.actions], -1)
        return inputs, transitions.outcomes(self.problem.dynamics_vary)

    def split(self, data: Store) -> None:
        seed = int(self.scratch.split_seed)
        self.training_rows, self.holdout_rows = bootstrap_and_holdout(data, self.settings.members, seed)

    def resampled(self, data: Store, batch: Batch) -> Transitions:
        """(task, member, row), from each member's own resample of its task."""
        *shape, size = self.training_rows.shape
        drawn = torch.randint(size, (*shape, self.settings.ensemble_batch), device=self.device)
        return data.at(self.training_rows.gather(-1, drawn))

    def fit_ensembles(self, batch: Batch) -> Metrics:
        self.ensemble_optimiser.minimise(loss := self.scratch.learning.loss(*self.inputs_and_labels(batch.resampled)))
        return {"ensemble_loss": loss / self.problem.tasks / self.settings.members}

    @torch.no_grad()
    def keep_best(self, data: Store, batch: Batch) -> None:
        inputs, labels = self.inputs_and_labels(data.at(self.holdout_rows[:, None]))
        errors = (self.scratch.learning(inputs)[0] - labels).square().mean((-2, -1))
        self.scratch.best.consider(self.scratch.learning, errors)

    def label(self, task: int, observations: Tensor, actions: Tensor) -> Tensor:
        """Rows of observation, action, reward and next observation, as that task's model would have them."""
        if self.needs_oracles:
            following, rewards = self.oracles[task](observations, actions)
            return torch.cat([observations, actions, rewards[:, None], following], -1)
        inputs = torch.cat([observations, actions], -1)
        labels = self.scratch.best.ensembles(inputs, task)[0].mean(0)
        following = observations + labels[:, 1:] if self.problem.dynamics_vary else observations  # otherwise unread
        return torch.cat([inputs, labels[:, :1], following], -1)

    @torch.no_grad()
    def relabel(self, data: Store) -> None:
        """Refill every task's pseudo-transitions. Actions always come from the donor's z."""
        tasks = self.problem.tasks
        real = data.transitions(torch.arange(tasks, device=self.device), self.settings.relabel_size)
        z = self.z_of(real)[:, None].expand(-1, self.settings.relabel_size, -1)
        actions = self.learner.steady_action(torch.cat([real.observations, z], -1))
        # Shifts around a shuffled ring give each task distinct recipients, and equally many donors.
        ring = torch.randperm(tasks).tolist()
        shifts = [0] * self.own_blocks + (1 + torch.randperm(tasks - 1))[: self.foreign_blocks].tolist()
        for place, task in enumerate(ring):
            donors = [ring[(place + shift) % tasks] for shift in shifts]
            self.scratch.pseudo[task] = self.label(
                task, real.observations[donors].flatten(0, 1), actions[donors].flatten(0, 1)
            )

    def tasks_and_contexts(self, trains_encoder: bool) -> dict[str, Request]:
        return super().tasks_and_contexts(trains_encoder) | {"tasks": Tasks(self.settings.tasks_per_batch, True)}

    def contexts(self, trains_encoder: bool) -> Request:
        real, count = super().contexts(trains_encoder), round(self.settings.pseudo_share * self.settings.context_size)
        return PartlyPseudo(self, real, count) if count and self.relabels else real

    def reconstruction_loss(self, context: Transitions, z: Tensor) -> Tensor:
        inputs, labels = self.inputs_and_labels(context)
        predicted = self.decoder(torch.cat([inputs, z[:, None].expand(-1, inputs.shape[1], -1)], -1))
        return RECONSTRUCTION_WEIGHT * (predicted - labels).square().mean()

    def fit_autoencoder(self, batch: Batch) -> Metrics:
        batch.z = self.z_of(batch.context)
        self.optimiser.minimise(loss := self.reconstruction_loss(batch.context, batch.z))
        return {"reconstruction_loss": loss}


@dataclass(frozen=True)
class PartlyPseudo:
    """Real contexts, with `count` transitions of each replaced by relabelled ones."""

    method: GENTLE
    real: Request
    count: int

    def __call__(self, data: Store, batch: Batch) -> Transitions:
        real = self.real(data, batch).map(lambda part: part[:, self.count :])
        pseudo, tasks, size = self.method.scratch.pseudo, batch.tasks, data.observation_size
        rows = pseudo[tasks[:, None], torch.randint(pseudo.shape[1], (len(tasks), self.count), device=tasks.device)]
        made = Transitions(rows[..., :size], rows[..., size : -size - 1], rows[..., -size - 1], rows[..., -size:])
        return real.joined(made, axis=1)
