"""An ensemble that learns from logs what follows an action in each unit. It shares nothing with the agent."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.evaluation.offline.logs import Log, joined, time_limit
from cdcwm_agent.networks.heads import Head
from cdcwm_agent.networks.members import Members

MEMBERS, CODE_SIZE, KNOTS = 5, 8, 33
MOTION_HIDDEN, REWARD_HIDDEN = (96, 96, 96), (64, 64, 64)
LEAST_LOG_SIGMA = -7.0
BATCH, LEARNING_RATE, WARM_UP = 128, 1e-2, 30
MOST_SHAKING = 0.25  # standard deviations of s′ − s
SOLVED_STEPS = 30_000
LIGHT_SHARE = 0.1  # of the steps. A member weighs these so little that they can test it.
CODE_BATCH, CODE_RATE, COMPARED_STEPS = 32, 0.1, 500


class Standardiser:
    def __init__(self, values: Tensor) -> None:
        self.mean, self.std = values.mean(0), values.std(0, correction=0)
        self.low, self.high = values.aminmax(dim=0)
        self._divisor = torch.where(self.high > self.low, self.std, torch.inf)

    def __call__(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self._divisor

    def undone(self, standardised: Tensor) -> Tensor:
        """Within the range that was seen."""
        return (standardised * self.std + self.mean).clamp(self.low, self.high)


class Encoded(NamedTuple):
    """Transitions as the networks take and predict them."""

    features: Tensor
    actions: Tensor
    past: Tensor
    next_features: Tensor
    motions: Tensor  # a discrete entry has its next level here
    rewards: Tensor  # (…, 1)

    def at(self, rows: Tensor) -> "Encoded":
        return Encoded(*(part[rows] for part in self))

    def causes(self, codes: Tensor) -> Tensor:
        return torch.cat([self.features, self.actions, self.past, codes], -1)

    def whole(self, codes: Tensor) -> Tensor:
        return torch.cat([self.causes(codes), self.next_features, self.motions], -1)


class Disturbances(NamedTuple):
    """What the model does not explain of logged steps. With them, the logged actions give the logged steps again."""

    motions: Tensor  # in the model's σ. A discrete entry has the logarithms of its levels' waiting times here.
    rewards: Tensor  # in the model's σ
    following: Tensor  # the next observations, whose known inputs are replayed


class Model(nn.Module):
    """Each member learns a code for each unit. One network predicts s′ − s, and another the reward and termination.

    Observations come with their `recent` steps. `levels` are those of an observation's discrete entries, whose next
    level is predicted as a choice.
    """

    def __init__(
        self, time_limits: Tensor, steps: Transitions, can_terminate: bool, levels: Sequence[int], recent: Recent
    ) -> None:
        super().__init__()
        before, after = recent.newest(steps.observations), recent.newest(steps.next_observations)
        self.recent, self.size = recent, before.shape[1]
        self.head = Head(self.size, levels)
        self.is_known = torch.isin(torch.arange(self.size), torch.tensor(recent.known))
        states = torch.cat([before, after])
        self.states, self.rewards = Standardiser(states), Standardiser(steps.rewards)
        self.motions = Standardiser((after - before) * ~self.is_known)
        self._seen = Standardiser(steps.observations)
        places = torch.linspace(0, len(states) - 1, KNOTS).long()
        self._knots = self.states(states).sort(0).values[places].T.contiguous()
        self.time_limits, self.can_terminate = time_limits, can_terminate  # one limit for each unit
        given = 2 * self.size + recent.size + steps.actions.shape[1] + CODE_SIZE
        self.codes = nn.Parameter(0.1 * torch.randn(MEMBERS, len(time_limits), CODE_SIZE))
        self.motion = Members(MEMBERS, given, MOTION_HIDDEN, 2 * self.size)
        self.outcome = Members(MEMBERS, given + 3 * self.size, REWARD_HIDDEN, 3)

    def codes_of(self, units: Tensor) -> Tensor:
        """Each member's own, for (member, batch) units."""
        return self.codes.gather(1, units[..., None].expand(-1, -1, CODE_SIZE))

    def features(self, observations: Tensor) -> Tensor:
        """Of the newest: standardised, and also as ranks in the logs, which give detail where the logs are dense."""
        standardised = self.states(observations[..., : self.size])
        columns = standardised.flatten(0, -2).T.contiguous()
        upper = torch.searchsorted(self._knots, columns).clamp(1, KNOTS - 1)
        below, above = self._knots.gather(1, upper - 1), self._knots.gather(1, upper)
        ranks = (upper - 1 + ((columns - below) / (above - below).clamp(min=1e-9)).clamp(0, 1)) / (KNOTS - 1)
        return torch.cat([standardised, math.sqrt(12) * (ranks.T.reshape(standardised.shape) - 0.5)], -1)

    def encoded(self, steps: Transitions) -> Encoded:
        before, after = self.recent.newest(steps.observations), self.recent.newest(steps.next_observations)
        motions = self.head.with_continuous(after, self.head.continuous(self.motions(after - before)))
        past, rewards = self._seen(steps.observations)[..., self.size :], self.rewards(steps.rewards)[..., None]
        return Encoded(self.features(before), steps.actions, past, self.features(after), motions, rewards)

    def predicted_motion(self, steps: Encoded, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log σ of the standardised s′ − s, or logits. Here and below, inputs are (member, batch, …)."""
        mean, spread = self.motion(steps.causes(codes)).chunk(2, -1)
        return mean, _log_sigma(spread)

    def motion_errors(self, predicted: Tensor, motions: Tensor) -> Tensor:
        """A level's is that of its chance."""
        continuous, choices = self.head.split(predicted)
        return choices.averaged(continuous) - motions

    def predicted_outcome(self, steps: Encoded, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and log σ of the standardised reward, and the logit of termination. `steps.rewards` goes unused."""
        reward, spread, ending = self.outcome(steps.whole(codes)).chunk(3, -1)
        return reward, _log_sigma(spread), ending[..., 0]

    def disturbances(self, logged: Transitions, codes: Tensor) -> Disturbances:
        steps = self.encoded(logged)
        mean, log_sigma = self.predicted_motion(steps, codes)
        continuous, *logits = mean.split([self.head.continuous_size, *self.head.levels], -1)
        taken = steps.motions.split([self.head.continuous_size, *self.head.levels], -1)
        motions = [(taken[0] - continuous) / self.head.continuous(log_sigma).exp(), *map(_waits, logits, taken[1:])]
        reward, sigma, _ = self._outcome(steps, codes)
        following = self.recent.newest(logged.next_observations)
        return Disturbances(torch.cat(motions, -1), (logged.rewards - reward) / sigma, following)

    def step(self, seen: Tensor, actions: Tensor, codes: Tensor, given: Disturbances) -> tuple[Transitions, Tensor]:
        """The step under those disturbances, and the chance that the episode goes on."""
        steps = Transitions(seen, actions, torch.zeros(seen.shape[:-1]), seen)
        mean, log_sigma = self.predicted_motion(self.encoded(steps), codes)
        following = self.recent.newest(seen) + self.motions.undone(mean + log_sigma.exp() * given.motions)
        margin = (self.states.high - self.states.low) / 4
        following = following.clamp(self.states.low - margin, self.states.high + margin)
        following = self.head.split(mean - given.motions)[1].joined(self.head.continuous(following), sample=False)
        following = torch.where(self.is_known, given.following, following)
        steps = steps._replace(next_observations=self.recent.after(seen, actions, following))
        reward, sigma, ending = self._outcome(self.encoded(steps), codes)
        return steps._replace(rewards=reward + sigma * given.rewards), 1 - ending

    def _outcome(self, steps: Encoded, codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The reward's mean and σ in its own units, and the chance of termination."""
        reward, log_sigma, ending = self.predicted_outcome(steps, codes)
        sigma = (log_sigma[..., 0].exp() * self.rewards.std).clamp(min=1e-30)
        return self.rewards.undone(reward[..., 0]), sigma, self.can_terminate * ending.sigmoid()


def _waits(logits: Tensor, taken: Tensor) -> Tensor:
    """Levels race, each taking its waiting time over its chance. These are log times by which the taken level won."""
    first, later = torch.empty_like(logits[..., :1]).exponential_(), torch.empty_like(logits).exponential_()
    return torch.logaddexp(logits.log_softmax(-1) + first.log(), (later * (1 - taken)).log())


def _log_sigma(raw: Tensor) -> Tensor:
    return LEAST_LOG_SIGMA + (1 - LEAST_LOG_SIGMA) * (raw + 2).sigmoid()


class Fit(NamedTuple):
    model: Model
    updates: int
    error: float  # of each member, on the steps that it hardly learned from


def fitted(judged: Sequence[Log], others: Sequence[Log], updates: int, levels: Sequence[int], recent: Recent) -> Fit:
    """The judged units have the first codes, and half of each batch. Each member weighs the episodes in its own way."""
    logs = [*judged, *others]
    episodes = [episode.seen_with(recent) for log in logs for episode in log]
    steps, lengths = joined(episodes), torch.tensor([len(episode) for episode in episodes])
    units = torch.tensor([unit for unit, log in enumerate(logs) for _ in log]).repeat_interleave(lengths)
    limits = torch.tensor([time_limit(log, otherwise=int(lengths.max())) for log in logs])
    # No observation need foretell a termination at the time limit.
    ends_early = torch.tensor([episode.terminated for episode in episodes])
    ends_early &= lengths < limits[units[lengths.cumsum(0) - 1]]
    terminated = torch.zeros(len(units)).index_put((lengths.cumsum(0) - 1,), ends_early.float())
    model = Model(limits, steps, bool(ends_early.any()), levels, recent)
    table, usual_errors = model.encoded(steps), torch.ones_like(model.motions.std)

    shares = torch.where(units < len(judged), 1 / len(judged), 1 / max(len(others), 1)) / units.bincount()[units]
    weights = torch.empty(MEMBERS, len(episodes)).exponential_().repeat_interleave(lengths, 1)
    totals = (weights * shares).double().cumsum(1)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, (0.9, 0.99), weight_decay=0.01, fused=True)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((update + 1) / WARM_UP, 1) * (1 - update / updates)
        rows = torch.searchsorted(totals, totals[:, -1:] * torch.rand(MEMBERS, BATCH, dtype=torch.float64))
        batch, codes = table.at(rows), model.codes_of(units[rows])
        shaking = (2 * usual_errors.sqrt()).clamp(max=0 if recent.length else MOST_SHAKING)
        model.head.discrete(shaking).zero_()
        shaken = recent.newest(steps.observations[rows[:, : BATCH // 2]])
        loss, errors = _motion_loss(model, batch, codes, shaken, shaking * ~model.is_known)
        usual_errors.lerp_(errors.square().mean((0, 1)), 0.02)
        reward, log_sigma, ending = model.predicted_outcome(batch, codes)
        loss = loss + _surprise(reward - batch.rewards, log_sigma)
        if model.can_terminate:
            loss = loss + functional.binary_cross_entropy_with_logits(ending, terminated[rows])
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
    model.requires_grad_(False)
    rows = torch.randperm(len(units))[:SOLVED_STEPS]
    batch, codes = table.at(rows.expand(MEMBERS, -1)), model.codes[:, units[rows]]
    model.motion.solve(batch.causes(codes), model.head.continuous(batch.motions), (weights * shares)[:, rows])
    model.outcome.solve(batch.whole(codes), batch.rewards, (weights * shares)[:, rows])
    rows = rows[weights[:, rows].argsort(dim=1, stable=True)[:, : math.ceil(LIGHT_SHARE * len(rows))]]
    errors = _errors(model, table.at(rows), model.codes_of(units[rows]))
    return Fit(model, updates, float(_weighted_squares(errors)))


def _motion_loss(model: Model, batch: Encoded, codes: Tensor, shaken: Tensor, shaking: Tensor) -> tuple[Tensor, Tensor]:
    """The batch's first observations, `shaken`, are moved by about the model's own error and must still reach s′.

    That teaches it to steer back to states that can exist (Sanchez-Gonzalez et al., 2020). σ is learned from the other
    steps alone, whose errors are also returned. Recent steps would give the move away, so with them there is none.
    """
    count, shifts = shaken.shape[1], shaking * torch.rand(*shaken.shape[:2], 1) * torch.randn_like(shaken)
    features = torch.cat([model.features(shaken + shifts * model.motions.std), batch.features[:, count:]], 1)
    mean, log_sigma = model.predicted_motion(batch._replace(features=features), codes)
    errors = model.motion_errors(mean, batch.motions)
    widened = 0.5 * ((2 * log_sigma[:, :count].detach()).exp() + shaking.square() / 3).log()
    halves = (errors[:, :count] + shifts, widened), (errors[:, count:], log_sigma[:, count:])
    first, second = (_surprise(*map(model.head.continuous, half)) for half in halves)
    of_levels = torch.as_tensor(model.head.split(mean)[1].surprise(batch.motions)).mean()
    return (first + second) / 2 + of_levels, errors[:, count:].detach()


def _surprise(errors: Tensor, log_sigma: Tensor) -> Tensor:
    """Weighting by σ keeps the steps that are hard to predict from being written off (Seitzer et al., 2022)."""
    sigma = log_sigma.exp()
    return (sigma.detach() * (0.5 * (errors / sigma).square() + log_sigma)).sum(-1).mean()


def inferred_codes(model: Model, contexts: Sequence[Log], updates: int) -> Tensor:
    """(member, context, code): what best explains each context, with the networks held still."""
    table = model.encoded(joined([episode.seen_with(model.recent) for context in contexts for episode in context]))
    sizes = torch.tensor([sum(map(len, context)) for context in contexts]).repeat_interleave(CODE_BATCH)
    firsts = sizes[::CODE_BATCH].cumsum(0).repeat_interleave(CODE_BATCH) - sizes
    codes = model.codes.mean(1, keepdim=True).repeat(1, len(contexts), 1).requires_grad_()
    optimiser = torch.optim.Adam([codes], CODE_RATE)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = CODE_RATE * (1 - update / updates)
        batch = table.at(firsts + torch.randint(2**62, (MEMBERS, len(sizes))) % sizes)
        optimiser.zero_grad()
        _weighted_squares(_errors(model, batch, codes.repeat_interleave(CODE_BATCH, 1))).backward()
        optimiser.step()
    return codes.detach()


def prediction_errors(model: Model, log: Log, codes: Tensor) -> list[float]:
    """For each of the (member, n) codes: the ensemble's mean squared error over one step of that log."""
    table = model.encoded(joined([episode.seen_with(model.recent) for episode in log]))
    batch = table.at(torch.randperm(len(table.rewards))[:COMPARED_STEPS].expand(MEMBERS, -1))
    repeated = (code[:, None].expand(-1, batch.rewards.shape[1], -1) for code in codes.unbind(1))
    return [float(_weighted_squares(_errors(model, batch, each).mean(0))) for each in repeated]


def _errors(model: Model, batch: Encoded, codes: Tensor) -> Tensor:
    motions = model.motion_errors(model.predicted_motion(batch, codes)[0], batch.motions)
    return torch.cat([motions, model.predicted_outcome(batch, codes)[0] - batch.rewards], -1)


def _weighted_squares(errors: Tensor) -> Tensor:
    """The reward counts as much as all of the observation."""
    return (errors[..., :-1].square().mean() + errors[..., -1].square().mean()) / 2
