"""A world model and each training task's z are fitted together, and then a policy learns on observations and z."""

import functools
import math
import warnings
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from cdcwm_agent.data.batches import Batch, OnwardWindows, Tasks
from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Method, MethodSettings, Phase, Preset
from cdcwm_agent.methods.budgets import CPU_BUDGET, SMOKE_BUDGET, SMOKE_STEPS
from cdcwm_agent.methods.shipped.cdcwm_plus.anchors import Anchors, imagined_tasks
from cdcwm_agent.methods.shipped.cdcwm_plus.ensemble import Ensemble, PlacedSteps
from cdcwm_agent.methods.shipped.cdcwm_plus.filters import FilterBank
from cdcwm_agent.methods.shipped.cdcwm_plus.free_model import FreeModel
from cdcwm_agent.methods.shipped.cdcwm_plus.imagination import Imagination, ImaginationSettings
from cdcwm_agent.methods.shipped.cdcwm_plus.improvement import Improvement, ImprovementSettings, is_narrow
from cdcwm_agent.methods.shipped.cdcwm_plus.inference import FilterInference
from cdcwm_agent.methods.shipped.cdcwm_plus.linear_model import LinearModel
from cdcwm_agent.methods.shipped.cdcwm_plus.mixture import Mixture
from cdcwm_agent.methods.shipped.cdcwm_plus.starts import Starts
from cdcwm_agent.methods.shipped.cdcwm_plus.world_model import LEAST_ERROR
from cdcwm_agent.methods.stepping import SteppedBelief
from cdcwm_agent.networks.optimising import Optimiser, minimise_together
from cdcwm_agent.policies.iql import IQL
from cdcwm_agent.settings import Count, Positive, Share, Weight, Widths
from cdcwm_agent.updates import Metrics, Schedule, Update

POLICY_GAIN = 0.4  # on z, whose spread over tasks is then about 1
ERROR_RATE = 0.02  # at which the usual errors follow those of training
ENSEMBLE_SHARE, IMPROVEMENT_SHARE = 0.3, 0.1  # the lengths of those phases, as shares of --steps
MEMBER_BATCH, MEMBER_RATE, MEMBER_DECAY = 8, 5e-3, 0.05  # the batch is per task
OF_THE_OTHER_FORM = {"linear": {"filter_retention", "filter_memory"}, "free": {"filter_hazard"}}


@dataclass(frozen=True)
class CDCWMPlusSettings(ImprovementSettings, MethodSettings):
    form: Literal["linear", "free"] = "linear"
    """How z enters the world model. `linear` reaches beyond the training tasks; `free` makes z one more input."""
    imagined_share: Share = 0.67
    """The share of the rollouts that happen in imagined tasks, between the training tasks and beyond them."""
    z_size: Count = 4
    """How many numbers z has."""
    z_noise: Weight = 0.1
    """Added to z while the model trains, so that nearby z come to mean similar tasks."""
    z_decay: Weight = 0.01
    """The weight of ‖z‖² in the model's loss, so that z uses no more directions than it needs."""
    z_rate: Positive = 1e-2
    """The learning rate of the training tasks' z."""
    model_hidden: Widths = (128, 128)
    """Hidden widths of the world model's networks."""
    model_batch: Count = 32
    """Transitions per task in an update of the world model."""
    model_share: Positive = 0.5
    """The world model's phase, as a share of --steps."""
    learning_rate: Positive = 3e-3
    """The learning rate of the world model."""

    def unused(self) -> dict[str, str]:
        names = [name for name in (*vars(ImprovementSettings()), "imagined_share") if name != "boldness"]
        if not self.boldness:
            return dict.fromkeys(names, "with --model.boldness 0")
        of_linear = [name for name in names if name not in vars(ImaginationSettings())]
        return dict.fromkeys(of_linear * (self.form == "free"), "with --model.form free")


CPU = CDCWMPlusSettings(**CPU_BUDGET)
SMOKE = CDCWMPlusSettings(**SMOKE_BUDGET, model_hidden=(32,), value_hidden=(16,), model_batch=8, rollout_steps=3)


class CDCWMPlus(Method):
    presets: ClassVar = {
        "paper": Preset(500_000, CPU.but(model_hidden=(512, 512), model_batch=256, learning_rate=3e-4, z_rate=1e-3)),
        "cpu": Preset(13_000, CPU),
        "smoke": Preset(SMOKE_STEPS, SMOKE),
    }
    inference_type = FilterInference
    fixed_learner = True  # imagination pushes the mean of IQL's Gaussian
    task_weights = ("keys", "starts")
    settings: CDCWMPlusSettings
    learner: IQL

    def build(self) -> None:
        problem, settings = self.problem, self.settings
        self.keys = nn.Parameter(0.01 * torch.randn(problem.tasks, settings.z_size))  # each training task's z
        kind = LinearModel if settings.form == "linear" else FreeModel
        self.world_model = kind(problem, self.architecture, settings.z_size, settings.model_hidden)
        self.anchors = Anchors(settings.z_size) if settings.form == "linear" else None
        self.starts = Starts(problem.tasks, problem.observation_size)
        self.optimiser = Optimiser(self.world_model.parameters(), settings.learning_rate)
        self.key_optimiser = Optimiser([self.keys], settings.z_rate)
        self.learner = self.make_learner(problem.observation_size + settings.z_size)  # type: ignore[assignment]
        inputs, self.ensemble = problem.observation_size + settings.z_size, None
        if settings.boldness and self.anchors and is_narrow(problem, settings):
            hidden = tuple(map(self.architecture.scaled, settings.member_hidden))
            self.ensemble = Ensemble(problem, settings.members, settings.z_size, hidden)
            self.ensemble_optimiser = Optimiser(self.ensemble.parameters(), MEMBER_RATE, MEMBER_DECAY)
            self.improvement = Improvement(inputs, self.learner, problem.dithers, self.architecture, settings)
        elif settings.boldness:
            if settings.rollouts > (batch := self.learner.settings.batch):
                raise UsageError(f"Rollouts start from the learner's batch. Give --model.rollouts {batch} or fewer.")
            self.imagination = Imagination(inputs, self.learner.action_head, self.architecture, settings)

    def phases(self, steps: int) -> list[Phase]:
        settings = self.settings
        tasks, windows = Tasks(settings.tasks_per_batch, distinct=True), OnwardWindows(settings.model_batch, 1)
        fit = Update(self.fit_world_model, tasks=tasks, windows=windows)
        schedule = Schedule(lambda step, steps: [fit], self.prepare_model)
        first = Phase("model", math.ceil(settings.model_share * steps), schedule)
        if self.ensemble is None:
            return [first, *super().phases(steps)]
        members = Update(self.fit_ensemble, tasks=tasks, placed=PlacedSteps(settings.members * MEMBER_BATCH))
        join = Update(self.join_z, tasks=tasks, windows=self.learner.wanted_windows())
        keep = Update(self.improvement.keep_imitation)
        imitating = Schedule(
            lambda step, steps: [members, join, *self.learner.updates(step), *[keep] * (step == steps - 1)],
            self.ensemble.measure,
        )
        improve = Update(self.improve, tasks=tasks, windows=OnwardWindows(settings.replays, settings.replay_steps))
        return [
            first,
            Phase("ensemble", math.ceil(ENSEMBLE_SHARE * steps), imitating),
            Phase("improve", math.ceil(IMPROVEMENT_SHARE * steps), Schedule(lambda *_: [improve], self.prepare)),
        ]

    def prepare_model(self, data: Store) -> None:
        if isinstance(self.world_model, LinearModel) and not self.key_optimiser.memory:
            self.keys.data.copy_(self.world_model.first_keys(data))
        self.world_model.measure_motion(data)

    def prepare(self, data: Store) -> None:
        self.starts.measure(data, sorted(set(range(data.observation_size)) - set(self.world_model.predicted)))
        if self.anchors and isinstance(self.world_model, LinearModel):
            self.anchors.measure(self.world_model, self.keys.detach(), data)
        if data.tasks == 1:
            warnings.warn(
                "cdcwm-plus learns how tasks differ from its training tasks. With one, this agent will not adapt. "
                "Train it on two or more.",
                stacklevel=1,
            )

    def fit_world_model(self, batch: Batch) -> Metrics:
        """The log of each output's error is a Gaussian likelihood with its own variance, so units do not matter."""
        settings, model = self.settings, self.world_model
        steps, terminated, _ = batch.windows.map(lambda part: part[0])
        z = self.keys[batch.tasks][:, None].expand(-1, settings.model_batch, -1)
        errors, termination_loss, *penalties = model.losses(steps, terminated, self._noisy(z))
        fits = (errors + LEAST_ERROR).log()
        loss = fits[0] + fits[1:].mean() + termination_loss + settings.z_decay * self.keys.square().sum(-1).mean()
        minimise_together([self.optimiser, self.key_optimiser], sum(penalties, loss))
        model.usual_errors.lerp_(errors.detach(), ERROR_RATE)
        return {"reward_loss": errors[0], "motion_loss": errors[1:].mean(), "termination_loss": termination_loss}

    def fit_ensemble(self, batch: Batch) -> Metrics:
        """Each member gets its own share of every task's steps."""

        def dealt(part: Tensor) -> Tensor:
            return part.unflatten(1, (self.settings.members, -1)).transpose(0, 1).flatten(1, 2)

        assert self.ensemble is not None
        windows, rows = batch.placed
        z = dealt(self.keys.detach()[batch.tasks][:, None].expand(-1, rows.shape[1], -1))
        errors, termination_loss = self.ensemble.weighted_losses(windows.map(dealt), dealt(rows), self._noisy(z))
        self.ensemble.usual_errors.lerp_(errors.detach(), ERROR_RATE)
        fits = errors / (self.ensemble.usual_errors + LEAST_ERROR)
        self.ensemble_optimiser.minimise(fits[0] + fits[1:].mean() + termination_loss)
        return {"ensemble_reward_loss": errors[0], "ensemble_motion_loss": errors[1:].mean()}

    def improve(self, batch: Batch) -> Metrics:
        """The policy's z is a little off the plant's, as an inferred one will be."""
        assert self.ensemble is not None
        keys = self.keys.detach()
        own = keys[batch.tasks].repeat_interleave(self.settings.replays, 0)
        z = imagined_tasks(keys, own, self.settings.imagined_share, swaps=False)[1]
        logged = batch.windows.map(lambda part: part.flatten(1, 2))
        return self.improvement.step(self.ensemble, logged, own, z, POLICY_GAIN * self._noisy(z))

    def _noisy(self, z: Tensor) -> Tensor:
        return z + self.settings.z_noise * torch.randn_like(z)

    def schedule(self, step: int, steps: int) -> list[Update]:
        settings = self.settings
        join = Update(self.join_z, tasks=Tasks(settings.tasks_per_batch), windows=self.learner.wanted_windows())
        imagines = settings.boldness and step % settings.imagine_every == 0 and step >= settings.imagine_from * steps
        wants = (
            {"replayed": OnwardWindows(settings.rollouts, settings.rollout_steps)} if self.problem.recent.known else {}
        )
        return [join, *([Update(self.imagine, **wants)] if imagines else []), *self.learner.updates(step)]

    def join_z(self, batch: Batch) -> None:
        batch.z = self.keys.detach()[batch.tasks]
        batch.experience = self.learner.experience(batch.windows, POLICY_GAIN * batch.z, lambda states: states)

    def imagine(self, batch: Batch) -> Metrics:
        """Imitation is a spring of stiffness 1/σ², so this push moves the mean by boldness × trust × σ × advice.

        Of a discrete entry, it makes the levels likelier that earn more. An imagined task has nothing to imitate, so
        a weaker spring ties it to the action for the key that it came from.
        """
        settings, replays, keys = self.settings, bool(self.problem.recent.known), self.keys.detach()
        steps = (batch.replayed if replays else batch.windows).steps
        starts = steps.observations[0, :, : settings.rollouts]
        logged = steps.next_observations.flatten(1, 2) if replays else None
        start, z = starts.flatten(0, 1), batch.z[:, None].expand(-1, starts.shape[1], -1).flatten(0, 1)
        if imagines_tasks := self.anchors is not None and settings.imagined_share > 0:
            origins, z = imagined_tasks(keys, z, settings.imagined_share, swaps=not self.problem.dynamics_vary)
        mean, log_sigma, choices = self.learner.distribution(self._states(start, z))
        policy, actions = functools.partial(self.act_with, sample=False), choices.joined(mean, False)
        advice, value_loss = self.imagination.advice(self.world_model, policy, start, actions, z, logged)
        trust = (1 - self.world_model.usual_errors[1:].mean()).clamp(min=0) ** settings.caution
        along = self.learner.action_head.continuous(advice) * mean / (sigma := log_sigma.detach().exp())
        loss = -settings.boldness * settings.imagine_every * (trust * (along.sum(-1) + choices.mean_of(advice)).mean())
        if imagines_tasks:
            with torch.no_grad():
                usual = self.learner.distribution(self._states(start, origins))[0]
            stretch = ((mean - usual) / sigma).square().sum(-1).mean() / 2
            loss = loss + settings.imagine_every * trust * (1 - trust) * stretch
        self.learner.critic_optimiser.penalise(loss)
        return {"imagined_value_loss": value_loss, "trust": trust}

    def act_with(self, observations: Tensor, z: Tensor, sample: bool) -> Tensor:
        return self.learner.act(self._states(observations, z), sample)

    def _states(self, observations: Tensor, z: Tensor) -> Tensor:
        return torch.cat([observations, POLICY_GAIN * z], -1)

    def belief(self, copies: int, inference: FilterInference) -> Belief:
        if unused := sorted(inference.changes.keys() & OF_THE_OTHER_FORM[self.settings.form]):
            other = "filter-hazard" if self.anchors else "filter-retention or filter-memory"
            raise UsageError(
                f"--inference.{unused[0].replace('_', '-')} has no effect on a run of the form {self.settings.form}. "
                f"To say how soon it gives up an earlier task, give {other}."
            )
        model, keys, starts = self.world_model, self.keys, self.starts
        if self.anchors:
            return SteppedBelief(self, Mixture(model, keys, self.anchors, starts, inference), copies)
        return SteppedBelief(self, FilterBank(model, keys, starts, inference), copies)
