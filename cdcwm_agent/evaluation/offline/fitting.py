"""Fitting the model to logs, and asking it what a context tells of a unit."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.evaluation.offline.logs import Log, joined, time_limit
from cdcwm_agent.evaluation.offline.model import CODE_SIZE, MEMBERS, Encoded, Model

BATCH, LEARNING_RATE, WARM_UP = 128, 1e-2, 30
MOST_SHAKING = 0.25  # standard deviations of s′ − s
CODE_BATCH, CODE_RATE, COMPARED_STEPS = 32, 0.1, 500


def fitted(judged: Sequence[Log], others: Sequence[Log], updates: int) -> Model:
    """The judged units have the first codes, and half of each batch. Each member weighs the episodes in its own way."""
    logs = [*judged, *others]
    episodes = [episode for log in logs for episode in log]
    steps, lengths = joined(episodes), torch.tensor([len(episode) for episode in episodes])
    units = torch.tensor([unit for unit, log in enumerate(logs) for _ in log]).repeat_interleave(lengths)
    limits = torch.tensor([time_limit(log, otherwise=int(lengths.max())) for log in logs])
    # No observation need foretell a termination at the time limit.
    ends_early = torch.tensor([episode.terminated for episode in episodes])
    ends_early &= lengths < limits[units[lengths.cumsum(0) - 1]]
    terminated = torch.zeros(len(units)).index_put((lengths.cumsum(0) - 1,), ends_early.float())
    model = Model(limits, steps, bool(ends_early.any()))
    table, usual_errors = model.encoded(steps), torch.ones_like(model.motions.std)

    shares = torch.where(units < len(judged), 1 / len(judged), 1 / max(len(others), 1)) / units.bincount()[units]
    weights = torch.empty(MEMBERS, len(episodes)).exponential_().repeat_interleave(lengths, 1)
    totals = (weights * shares).double().cumsum(1)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, (0.9, 0.99), weight_decay=0.01, fused=True)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((update + 1) / WARM_UP, 1) * (1 - update / updates)
        rows = torch.searchsorted(totals, totals[:, -1:] * torch.rand(MEMBERS, BATCH, dtype=torch.float64))
        batch, codes = table.at(rows), model.codes.gather(1, units[rows, None].expand(-1, -1, CODE_SIZE))
        shaking = (2 * usual_errors.sqrt()).clamp(max=MOST_SHAKING)
        loss, errors = _motion_loss(model, batch, codes, steps.observations[rows[:, : BATCH // 2]], shaking)
        usual_errors.lerp_(errors.square().mean((0, 1)), 0.02)
        reward, log_sigma, ending = model.predicted_outcome(batch, codes)
        loss = loss + _surprise(reward - batch.rewards, log_sigma)
        if model.can_terminate:
            loss = loss + functional.binary_cross_entropy_with_logits(ending, terminated[rows])
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimiser.step()
    return model.requires_grad_(False)


def _motion_loss(model: Model, batch: Encoded, codes: Tensor, shaken: Tensor, shaking: Tensor) -> tuple[Tensor, Tensor]:
    """The batch's first observations, `shaken`, are moved by about the model's own error and must still reach s′.

    That teaches it to steer back to states that can exist (Sanchez-Gonzalez et al., 2020). σ is learned from the other
    steps alone, whose errors are also returned.
    """
    count, shifts = shaken.shape[1], shaking * torch.rand(*shaken.shape[:2], 1) * torch.randn_like(shaken)
    features = torch.cat([model.features(shaken + shifts * model.motions.std), batch.features[:, count:]], 1)
    mean, log_sigma = model.predicted_motion(features, batch.actions, codes)
    errors = mean - batch.motions
    widened = 0.5 * ((2 * log_sigma[:, :count].detach()).exp() + shaking.square() / 3).log()
    loss = _surprise(errors[:, :count] + shifts, widened) + _surprise(errors[:, count:], log_sigma[:, count:])
    return loss / 2, errors[:, count:].detach()


def _surprise(errors: Tensor, log_sigma: Tensor) -> Tensor:
    """Weighting by σ keeps the steps that are hard to predict from being written off (Seitzer et al., 2022)."""
    sigma = log_sigma.exp()
    return (sigma.detach() * (0.5 * (errors / sigma).square() + log_sigma)).sum(-1).mean()


def inferred_codes(model: Model, contexts: Sequence[Log], updates: int) -> Tensor:
    """(member, context, code): what best explains each context, with the networks held still."""
    table = model.encoded(joined([episode for context in contexts for episode in context]))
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
    table = model.encoded(joined(log))
    batch = table.at(torch.randperm(len(table.rewards))[:COMPARED_STEPS].expand(MEMBERS, -1))
    repeated = (code[:, None].expand(-1, batch.rewards.shape[1], -1) for code in codes.unbind(1))
    return [float(_weighted_squares(_errors(model, batch, each).mean(0))) for each in repeated]


def _errors(model: Model, batch: Encoded, codes: Tensor) -> Tensor:
    motions = model.predicted_motion(batch.features, batch.actions, codes)[0] - batch.motions
    return torch.cat([motions, model.predicted_outcome(batch, codes)[0] - batch.rewards], -1)


def _weighted_squares(errors: Tensor) -> Tensor:
    """The reward counts as much as all of the observation."""
    return (errors[..., :-1].square().mean() + errors[..., -1].square().mean()) / 2
