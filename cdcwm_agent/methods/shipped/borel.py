"""BOReL (Dorfman et al., 2021): a recurrent Gaussian belief, and a policy on states joined with that belief."""

from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, nn

from cdcwm_agent.data.batches import Batch, Tasks, WholeEpisodes
from cdcwm_agent.data.store import Store, Transitions, Windows
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, Inference, Method, MethodSettings, Phase, Preset
from cdcwm_agent.methods.budgets import CPU_BUDGET, SMOKE_BUDGET, SMOKE_STEPS
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.settings import Count, CountOrZero, Positive, Weight, Widths
from cdcwm_agent.updates import Chore, Metrics, Schedule, Update

EPISODES_PER_TRAJECTORY = 2
FIXED_COST = 45  # an update of the belief takes a time in proportion to this plus the episodes' length


@dataclass(frozen=True)
class BOReLSettings(MethodSettings):
    z_size: Count = 5
    """How many numbers z has."""
    memory_size: Count = 128
    """How many numbers the recurrent memory has."""
    decoder_hidden: Widths = (32, 32)
    """Hidden widths of the networks that predict rewards and motion from z."""
    learning_rate: Positive = 3e-4
    """The learning rate of the belief and its decoders."""
    kl_weight: Weight = 0.05
    """The weight of the divergence between one step's belief and the next."""
    trajectories: Count = 32
    """How many trajectories an update of the belief draws."""
    loss_samples: CountOrZero = 0
    """Estimate the quadratic loss from this many beliefs and as many targets; 0 takes all."""
    belief_share: Positive = 0.02
    """The belief's phase, as a share of --steps."""
    reward_relabelling: bool = False
    """Start the belief's trajectories with another task's episode, under true rewards. It needs an oracle."""
    pool_trajectories: Count = 64
    """How many trajectories of each task form the pool from which the learner draws."""
    pool_every: Count = 1000
    """Updates after which that pool is drawn again."""
    timed_horizon: CountOrZero = field(default=0, kw_only=True)
    """Above 0, belief-share and pool-every are for episodes of this length, and others scale them to take as long."""


class BOReL(Method):
    presets: ClassVar = {
        "paper": Preset(1_000_000, BOReLSettings(), {"batch": 256}),
        "cpu": Preset(
            9_000,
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
                timed_horizon=500,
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
    pool: Tensor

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
        # Their beliefs, (step, task, trajectory, 2 z). They follow from the rest, so checkpoints leave them out.
        self.register_buffer("pool", torch.zeros(0), persistent=False)

    def phases(self, steps: int) -> list[Phase]:
        settings, tasks = self.settings, Tasks(self.settings.trajectories)
        if settings.reward_relabelling:
            fit = Schedule.always(Chore(self.borrow_episodes, tasks=tasks), Update(self.fit_belief))
        else:
            trajectories = WholeEpisodes(EPISODES_PER_TRAJECTORY)
            fit = Schedule.always(Update(self.fit_belief, tasks=tasks, trajectories=trajectories))
        share = settings.belief_share / self._relative_time(FIXED_COST)
        return [Phase("belief", max(round(share * steps), 1), fit), *super().phases(steps)]

    def _relative_time(self, fixed_cost: int = 0) -> float:
        """Of a pass over whole episodes, against one over episodes of the timed horizon."""
        timed = self.settings.timed_horizon
        return (fixed_cost + self.problem.horizon) / (fixed_cost + timed) if timed else 1.0

    def schedule(self, step: int, steps: int) -> list[Update]:
        settings = self.settings
        join = Update(self.join_beliefs, tasks=Tasks(settings.tasks_per_batch), pooled=self.pool_windows)
        updates = [join, *self.learner.updates(step)]
        pool_every = max(round(settings.pool_every * self._relative_time()), 1)
        return updates if step % pool_every else [Chore(self.renew_pool), *updates]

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

    def borrow_episodes(self, data: Store, batch: Batch) -> None:
        """Trajectories that start with another task's episode, under this task's rewards."""
        episodes = data.draw_episodes(batch.tasks, EPISODES_PER_TRAJECTORY).T
        episodes[0] = data.draw_episodes(data.draw_tasks(len(batch.tasks)), 1)[:, 0]
        batch.trajectories = data.consecutive(episodes)
        observations, actions, rewards, _ = batch.trajectories.steps
        for column, task in enumerate(batch.tasks.tolist()):
            borrowed = slice(int(data.lengths[episodes[0, column]])), column
            _, rewards[borrowed] = self.oracles[task](observations[borrowed], actions[borrowed])

    def fit_belief(self, batch: Batch) -> Metrics:
        losses = self.belief_losses(batch.trajectories)
        self.optimiser.minimise(losses["reconstruction_loss"] + self.settings.kl_weight * losses["kl_loss"])
        return losses

    def prepare(self, data: Store) -> None:
        if not self.pool.numel():
            self.pool = self._pooled_beliefs(data)

    def renew_pool(self, data: Store, batch: Batch) -> None:
        episodes, every_task = self.scratch.get_buffer("episodes"), torch.arange(data.tasks, device=self.device)
        drawn = data.draw_episodes(every_task, episodes[:, 0].numel(), self.learner.settings.favour_returns)
        episodes.copy_(drawn.unflatten(1, (EPISODES_PER_TRAJECTORY, -1)).transpose(0, 1))
        self.pool.copy_(self._pooled_beliefs(data))

    @torch.no_grad()
    def _pooled_beliefs(self, data: Store) -> Tensor:
        pairs, longest = self.scratch.get_buffer("episodes").unbind(1), EPISODES_PER_TRAJECTORY * self.problem.horizon
        return torch.stack([self.beliefs(data.consecutive(pair, longest).steps) for pair in pairs], 1)

    def pool_windows(self, data: Store, batch: Batch) -> tuple[Windows, Tensor, Tensor]:
        """(horizon, task, count) windows of the pool, with the step and the trajectory at which each starts."""
        episodes, tasks, wanted = self.scratch.get_buffer("episodes"), batch.tasks[:, None], self.learner.settings
        columns = torch.randint(episodes.shape[-1], (len(tasks), wanted.batch), device=tasks.device)
        first, second = episodes[:, tasks, columns]
        times = (torch.rand(columns.shape, device=tasks.device) * (data.lengths[first] + data.lengths[second])).long()
        in_second = times >= data.lengths[first]
        offsets = times - in_second * data.lengths[first]
        return data.windows_at(torch.where(in_second, second, first), offsets, wanted.td_steps), times, columns

    def join_beliefs(self, batch: Batch) -> None:
        """Each window gets the beliefs from before it and from after the rewards that the learner sums."""
        (windows, times, columns), tasks = batch.pooled, batch.tasks[:, None]
        before, after = self.pool[times, tasks, columns], self.pool[times + windows.valid.sum(0), tasks, columns]
        states = torch.cat([windows.steps.observations[0], before], -1)
        next_states = torch.cat([windows.steps.next_observations[-1], after], -1)
        batch.experience = self.learner.between(states, next_states, windows)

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
