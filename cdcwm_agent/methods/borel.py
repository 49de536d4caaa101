"""BOReL (Dorfman et al., 2021): a recurrent Gaussian belief, and a policy on states joined with that belief."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from cdcwm_agent.data.store import Store, Transitions, Windows
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import (
    CPU_BUDGET,
    SMOKE_BUDGET,
    SMOKE_STEPS,
    Belief,
    Inference,
    Method,
    MethodSettings,
    Phase,
    Preset,
)
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.policies.base import Metrics
from cdcwm_agent.settings import Count, CountOrZero, Positive, Weight, Widths

EPISODES_PER_TRAJECTORY = 2


@dataclass(frozen=True)
class BOReLSettings(MethodSettings):
    z_size: Count = 5
    memory_size: Count = 128
    decoder_hidden: Widths = (32, 32)
    learning_rate: Positive = 3e-4
    kl_weight: Weight = 0.05
    trajectories: Count = 32
    """In an update of the belief."""
    loss_samples: CountOrZero = 0
    """Estimate the quadratic loss from this many beliefs and as many targets; 0 takes all."""
    belief_share: Positive = 0.02
    """The belief's phase, as a share of --steps."""
    reward_relabelling: bool = False
    """Start the belief's trajectories with another task's episode, under true rewards. It needs an oracle."""
    pool_trajectories: Count = 64
    """Per task, whose beliefs are computed together for the learner."""
    pool_every: Count = 1000
    """Updates after which that pool is drawn again."""


class BOReL(Method):
    presets: ClassVar = {
        "paper": Preset(1_000_000, BOReLSettings(), {"batch": 256}),
        "cpu": Preset(
            12_000,
            BOReLSettings(
                **CPU_BUDGET,
                memory_size=64,
                decoder_hidden=(64, 64),
                learning_rate=2e-3,
                trajectories=16,
                loss_samples=16,
                belief_share=0.1,
                pool_trajectories=16,
                pool_every=200,
            ),
        ),
        "smoke": Preset(
            SMOKE_STEPS,
            BOReLSettings(
                **SMOKE_BUDGET,
                memory_size=16,
                learning_rate=2e-3,
                trajectories=4,
                loss_samples=8,
                belief_share=0.2,
                pool_trajectories=2,
                pool_every=16,
            ),
        ),
    }
    default_learner = "sac"
    settings: BOReLSettings

    @property
    def needs_oracles(self) -> bool:
        return self.settings.reward_relabelling

    def build(self) -> None:
        problem, settings = self.problem, self.settings
        if settings.reward_relabelling and problem.dynamics_vary:
            raise UsageError("Reward relabelling presumes shared dynamics. Leave it out, or give --varies reward.")
        memory_size = self.architecture.scaled(settings.memory_size)
        self.embeddings = nn.ModuleList(
            [nn.Linear(problem.action_size, 16), nn.Linear(problem.observation_size, 32), nn.Linear(1, 16)]
        )
        self.memory = nn.GRU(64, memory_size)
        self.head = nn.Linear(memory_size, 2 * settings.z_size)
        inputs = settings.z_size + problem.observation_size + problem.action_size
        self.reward_decoder = self.architecture.mlp(inputs + problem.observation_size, settings.decoder_hidden, 1)
        if problem.dynamics_vary:
            self.motion_decoder = self.architecture.mlp(inputs, settings.decoder_hidden, problem.observation_size)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate)
        self.learner = self.make_learner(problem.observation_size + 2 * settings.z_size)

        self.scratch = nn.Module()
        shape = problem.tasks, settings.pool_trajectories
        self.scratch.register_buffer("episodes", torch.zeros(EPISODES_PER_TRAJECTORY, *shape, dtype=torch.long))
        self._pool: Tensor | None = None  # their beliefs, (step, task, trajectory, 2 z)

    def phases(self, steps: int) -> list[Phase]:
        belief_steps = max(round(self.settings.belief_share * steps), 1)
        return [Phase("belief", belief_steps, self.fit_belief), Phase("train", steps, self.update)]

    def remember(self, steps: Transitions, memory: Tensor | None = None) -> Tensor:
        """The memory after each of (step, batch) transitions, (step, batch, memory)."""
        parts = steps.actions, steps.next_observations, steps.rewards[..., None]
        features = torch.cat([embedding(part) for embedding, part in zip(self.embeddings, parts, strict=True)], -1)
        return self.memory(features.relu(), memory)[0]

    def beliefs(self, steps: Transitions) -> Tensor:
        """Means and log variances before and after each step, (step + 1, batch, 2 z). The first is N(0, I)."""
        after = self.head(self.remember(steps))
        return torch.cat([torch.zeros_like(after[:1]), after])

    def belief_losses(self, trajectories: Windows) -> Metrics:
        """Every belief must predict the whole (step, batch) trajectory, its future included."""
        steps, valid = trajectories.steps, trajectories.valid
        lengths = valid.sum(0)
        mean, log_variance = self.beliefs(steps).chunk(2, -1)
        change = (log_variance[1:].exp() + (mean[1:] - mean[:-1]).square()) / log_variance[:-1].exp()
        divergence = (0.5 * (change - 1 + log_variance[:-1] - log_variance[1:]).sum(-1) * valid).sum(0)

        z = (mean + (0.5 * log_variance).exp() * torch.randn_like(mean))[1:]
        weights = valid.float()
        if count := self.settings.loss_samples:
            belief_times, target_times = (torch.rand(2, count, len(lengths), device=self.device) * lengths).long()
            batch = torch.arange(len(lengths), device=self.device)
            z, steps = z[belief_times, batch], steps.map(lambda part: part[target_times, batch])
            weights = (lengths / count).expand(count, -1)

        targets = steps.map(lambda part: part.expand(len(z), *part.shape))  # (belief, target, batch)
        inputs = torch.cat([z[:, None].expand(-1, len(z), -1, -1), targets.observations, targets.actions], -1)
        errors = (
            self.reward_decoder(torch.cat([inputs, targets.next_observations], -1)).squeeze(-1) - targets.rewards
        ).square()
        if self.problem.dynamics_vary:
            errors = errors + (
                self.motion_decoder(inputs) - targets.next_observations + targets.observations
            ).square().mean(-1)
        return {
            "reconstruction_loss": (errors * weights * weights[:, None]).sum((0, 1)).mean(),
            "kl_loss": divergence.mean(),
        }

    def fit_belief(self, data: Store, step: int, steps: int) -> Metrics:
        tasks = data.draw_tasks(self.settings.trajectories)
        episodes = data.draw_episodes(tasks, EPISODES_PER_TRAJECTORY).T
        if self.settings.reward_relabelling:
            episodes[0] = data.draw_episodes(data.draw_tasks(len(tasks)), 1)[:, 0]
        trajectories = data.consecutive(episodes)
        if self.settings.reward_relabelling:
            observations, actions, rewards, _ = trajectories.steps
            for column, task in enumerate(tasks.tolist()):
                borrowed = slice(int(data.lengths[episodes[0, column]])), column
                _, rewards[borrowed] = self.oracles[task](observations[borrowed], actions[borrowed])
        losses = self.belief_losses(trajectories)
        self.optimiser.minimise(losses["reconstruction_loss"] + self.settings.kl_weight * losses["kl_loss"])
        return losses

    def update(self, data: Store, step: int, steps: int) -> Metrics:
        settings, learner, episodes = self.settings, self.learner, self.scratch.get_buffer("episodes")
        if step % settings.pool_every == 0:
            every_task = torch.arange(data.tasks, device=self.device)
            drawn = data.draw_episodes(every_task, episodes[:, 0].numel(), learner.settings.favour_returns)
            episodes.copy_(drawn.unflatten(1, (EPISODES_PER_TRAJECTORY, -1)).transpose(0, 1))
            self._pool = None
        if self._pool is None:
            longest = EPISODES_PER_TRAJECTORY * self.problem.horizon
            with torch.no_grad():
                self._pool = torch.stack(
                    [self.beliefs(data.consecutive(pair, longest).steps) for pair in episodes.unbind(1)], 1
                )

        # A transition of the pool, with the beliefs from before it and from after the rewards that the learner sums.
        tasks = data.draw_tasks(settings.tasks_per_batch)[:, None]
        columns = torch.randint(settings.pool_trajectories, (len(tasks), learner.settings.batch), device=self.device)
        first, second = episodes[:, tasks, columns]
        times = (torch.rand(columns.shape, device=self.device) * (data.lengths[first] + data.lengths[second])).long()
        in_second = times >= data.lengths[first]
        windows = data.windows_at(
            torch.where(in_second, second, first), times - in_second * data.lengths[first], learner.settings.td_steps
        )
        states = torch.cat([windows.steps.observations[0], self._pool[times, tasks, columns]], -1)
        next_states = torch.cat(
            [windows.steps.next_observations[-1], self._pool[times + windows.valid.sum(0), tasks, columns]], -1
        )
        return learner.update(learner.between(states, next_states, windows), step)

    def belief(self, copies: int, inference: Inference) -> Belief:
        return RecurrentBelief(self, copies)


class RecurrentBelief(Belief):
    """Its memory lasts across episodes, as in training."""

    sequential = True

    def __init__(self, method: BOReL, copies: int) -> None:
        self.method = method
        self._memory = torch.zeros(1, copies, method.memory.hidden_size, device=method.device)
        self._gaussian = torch.zeros(copies, 2 * method.settings.z_size, device=method.device)

    @property
    def z(self) -> Tensor:
        return self._gaussian.chunk(2, -1)[0]

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        memory = self.method.remember(transitions.map(lambda part: part[None]), self._memory)
        self._memory = torch.where(which[:, None], memory, self._memory)
        self._gaussian = torch.where(which[:, None], self.method.head(memory[0]), self._gaussian)

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        return self.method.learner.act(torch.cat([observations, self._gaussian], -1), sample)
