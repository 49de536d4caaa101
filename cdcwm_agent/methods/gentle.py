"""GENTLE (Zhou et al., 2024): a task auto-encoder, trained on contexts that learned models have relabelled."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.methods.base import SMOKE_STEPS, Phase, Preset
from cdcwm_agent.methods.context import CPU_CONTEXT, SMOKE_CONTEXT, ContextMethod, ContextSettings
from cdcwm_agent.networks.ensembles import BestMembers, TaskEnsembles
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.policies.base import Metrics
from cdcwm_agent.settings import Count, Positive, Rate, Share, Widths

RECONSTRUCTION_WEIGHT = 10.0
HOLDOUT_SHARE, HOLDOUT_LIMIT = 0.2, 1000
ENSEMBLE_CHECKS = 100  # at most; the authors check once an epoch


@dataclass(frozen=True)
class GENTLESettings(ContextSettings):
    standardise: bool = True
    tasks_per_batch: Count = 10
    context_hidden: Widths = (256, 256, 256)
    context_size: Count = 256
    learning_rate: Positive = 3e-4
    relabelling: Literal["both", "policy", "dynamics", "none"] = "both"
    """policy: a task's own states get the current policy's actions. dynamics: other tasks receive them too."""
    models: Literal["deterministic", "probabilistic", "oracle"] = "deterministic"
    """What labels pseudo-transitions. oracle is the paper's variant with the true models."""
    pseudo_share: Share = 0.95
    """Of each training context."""
    relabel_every: Count = 400
    relabel_size: Count = 2560
    """States drawn from each task at each relabelling."""
    recipients: Count = 3
    """Other tasks that receive each task's states, if there are that many."""
    members: Count = 7
    ensemble_width: Count = 256
    ensemble_batch: Count = 256
    ensemble_rate: Positive = 1e-3
    ensemble_share: Rate = 0.05
    """The ensembles' phase is at most this share of --steps."""

    def unused(self) -> dict[str, str]:
        ensemble = ["members", "ensemble_width", "ensemble_batch", "ensemble_rate", "ensemble_share"]
        if self.relabelling == "none":
            relabelling = ["models", "pseudo_share", "relabel_every", "relabel_size", "recipients"]
            return dict.fromkeys(ensemble + relabelling, "without relabelling")
        unused = dict.fromkeys(ensemble if self.models == "oracle" else [], "with oracle models")
        return unused | dict.fromkeys(
            ["recipients"] if self.relabelling == "policy" else [], "without dynamics relabelling"
        )


class GENTLE(ContextMethod):
    presets: ClassVar = {
        "paper": Preset(200_000, GENTLESettings(), {"hidden": (256, 256, 256), "batch": 256, "reward_scale": 5.0}),
        "cpu": Preset(
            31_000,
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
        self.learns_models = bool(rows) and not self.needs_oracles
        if self.learns_models:
            hidden = [self.architecture.scaled(settings.ensemble_width)] * (3 if problem.dynamics_vary else 2)
            ensembles = TaskEnsembles(
                problem.tasks, settings.members, [inputs, *hidden, labels], settings.models == "probabilistic"
            )
            self.scratch.learning, self.scratch.best = ensembles, BestMembers(ensembles)
            self.scratch.register_buffer("split_seed", torch.randint(2**31, ()))
            self.ensemble_optimiser = Optimiser(ensembles.parameters(), settings.ensemble_rate)
            self._rows: tuple[Tensor, Tensor] | None = None

    def phases(self, steps: int) -> list[Phase]:
        ensembles = Phase("ensembles", max(round(self.settings.ensemble_share * steps), 1), self.fit_ensembles)
        return [ensembles] * self.learns_models + super().phases(steps)

    def inputs_and_labels(self, transitions: Transitions) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([transitions.observations, transitions.actions], -1)
        return inputs, transitions.outcomes(self.problem.dynamics_vary)

    def fit_ensembles(self, data: Store, step: int, steps: int) -> Metrics:
        learning: TaskEnsembles = self.scratch.learning  # type: ignore[assignment]
        best: BestMembers = self.scratch.best  # type: ignore[assignment]
        if best.done:
            return {}
        if self._rows is None:
            self._rows = bootstrap_and_holdout(data, self.settings.members, int(self.scratch.get_buffer("split_seed")))
        training, holdout = self._rows
        drawn = torch.randint(
            training.shape[-1], (*training.shape[:2], self.settings.ensemble_batch), device=self.device
        )
        loss = learning.loss(*self.inputs_and_labels(data.at(training.gather(-1, drawn))))
        self.ensemble_optimiser.minimise(loss)

        epoch = -(-training.shape[-1] // self.settings.ensemble_batch)
        if (step + 1) % min(max(epoch, steps // ENSEMBLE_CHECKS), max(steps // 10, 1)) == 0 or step + 1 == steps:
            with torch.no_grad():
                inputs, labels = self.inputs_and_labels(data.at(holdout[:, None]))
                best.consider(learning, (learning(inputs)[0] - labels).square().mean((-2, -1)))
        return {"ensemble_loss": loss / training.shape[0] / training.shape[1]}

    def label(self, task: int, observations: Tensor, actions: Tensor) -> Tensor:
        """Rows of observation, action, reward and next observation, as that task's model would have them."""
        if self.needs_oracles:
            following, rewards = self.oracles[task](observations, actions)
            return torch.cat([observations, actions, rewards[:, None], following], -1)
        inputs = torch.cat([observations, actions], -1)
        labels = self.scratch.get_submodule("best.ensembles")(inputs, task)[0].mean(0)
        following = observations + labels[:, 1:] if self.problem.dynamics_vary else observations  # otherwise unread
        return torch.cat([inputs, labels[:, :1], following], -1)

    @torch.no_grad()
    def relabel(self, data: Store) -> None:
        """Refill every task's pseudo-transitions. Actions always come from the donor's z."""
        tasks = self.problem.tasks
        real = data.transitions(torch.arange(tasks, device=self.device), self.settings.relabel_size)
        z = self.context_encoder(real)[:, None].expand(-1, self.settings.relabel_size, -1)
        actions = self.learner.steady_action(torch.cat([real.observations, z], -1))
        # Shifts around a shuffled ring give each task distinct recipients, and equally many donors.
        ring = torch.randperm(tasks).tolist()
        shifts = [0] * self.own_blocks + (1 + torch.randperm(tasks - 1))[: self.foreign_blocks].tolist()
        for place, task in enumerate(ring):
            donors = [ring[(place + shift) % tasks] for shift in shifts]
            self.scratch.get_buffer("pseudo")[task] = self.label(
                task, real.observations[donors].flatten(0, 1), actions[donors].flatten(0, 1)
            )

    def draw_context(self, data: Store, tasks: Tensor, trains_encoder: bool = True) -> Transitions:
        pseudo, settings = self.scratch.get_buffer("pseudo"), self.settings
        count = round(settings.pseudo_share * settings.context_size) if pseudo.shape[1] else 0
        real = super().draw_context(data, tasks, trains_encoder).map(lambda part: part[:, count:])
        if not count:
            return real
        rows = pseudo[tasks[:, None], torch.randint(pseudo.shape[1], (len(tasks), count), device=self.device)]
        size = self.problem.observation_size
        made = Transitions(rows[..., :size], rows[..., size : -size - 1], rows[..., -size - 1], rows[..., -size:])
        return real.joined(made, axis=1)

    def reconstruction_loss(self, context: Transitions, z: Tensor) -> Tensor:
        inputs, labels = self.inputs_and_labels(context)
        predicted = self.decoder(torch.cat([inputs, z[:, None].expand(-1, inputs.shape[1], -1)], -1))
        return RECONSTRUCTION_WEIGHT * (predicted - labels).square().mean()

    def update(self, data: Store, step: int, steps: int) -> Metrics:
        tasks = data.draw_tasks(self.settings.tasks_per_batch, distinct=True)
        if step >= self.settings.encoder_until * steps:
            return self.update_learner_alone(data, tasks, step)
        if step % self.settings.relabel_every == 0 and self.own_blocks + self.foreign_blocks:
            self.relabel(data)
        context = self.draw_context(data, tasks)
        z = self.context_encoder(context)
        self.optimiser.minimise(loss := self.reconstruction_loss(context, z))
        return {"reconstruction_loss": loss} | self.learner.update(self.learner.draw(data, tasks, z.detach()), step)


def bootstrap_and_holdout(data: Store, members: int, seed: int) -> tuple[Tensor, Tensor]:
    """Rows of the table: a resample for each member, (task, member, n), and those held out, (task, m)."""
    generator = torch.Generator().manual_seed(seed)
    per_task = [data.rows_of(task) for task in range(data.tasks)]
    longest = max(map(len, per_task))
    most_held = max(min(int(HOLDOUT_SHARE * longest), HOLDOUT_LIMIT), 1)
    training, holdout = [], []
    for rows in per_task:
        rows = rows[torch.randperm(len(rows), generator=generator)]
        held = min(int(HOLDOUT_SHARE * len(rows)), HOLDOUT_LIMIT)
        holdout.append(rows[torch.arange(most_held) % max(held, 1)])
        training.append(rows[held:][torch.randint(len(rows) - held, (members, longest), generator=generator)])
    return torch.stack(training), torch.stack(holdout)
