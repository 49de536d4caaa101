"""GENTLE's per-task ensembles of one-step models, all evaluated in one batch."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cdcwm_agent.data.store import Store
from cdcwm_agent.networks.optimising import frozen_copy

LAYER_PENALTIES = (2.5e-5, 5e-5, 7.5e-5)  # deeper layers take the last
HOLDOUT_SHARE, HOLDOUT_LIMIT = 0.2, 1000
LOG_VARIANCE_RANGE = (-10.0, 0.5)
PATIENCE = 5  # checks without a 1% gain, after which a task's ensemble is done


class TaskEnsembles(nn.Module):
    """Swish networks, with parameters of shape (task, member, …)."""

    def __init__(self, tasks: int, members: int, sizes: Sequence[int], probabilistic: bool) -> None:
        super().__init__()
        self.probabilistic = probabilistic
        shapes = list(itertools.pairwise([*sizes[:-1], sizes[-1] * (1 + probabilistic)]))
        self.weights = nn.ParameterList(
            torch.randn(tasks, members, before, after) / (2 * before**0.5) for before, after in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(tasks, members, 1, after) for _, after in shapes)

    def forward(self, inputs: Tensor, task: int | slice = slice(None)) -> tuple[Tensor, Tensor | None]:
        """Means and any log variances, (task, member, row, output). For one `task`, that axis is absent."""
        x = inputs
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = (functional.silu(x) if depth else x) @ weight[task] + bias[task]
        if not self.probabilistic:
            return x, None
        mean, raw = x.chunk(2, -1)
        low, high = LOG_VARIANCE_RANGE
        return mean, low + functional.softplus(high - functional.softplus(high - raw) - low)

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Summed over tasks and members, so that each learns as it would alone."""
        mean, log_variance = self(inputs)
        errors = (mean - targets).square()
        if log_variance is not None:
            errors = errors * (-log_variance).exp() + log_variance
        penalties = itertools.chain(LAYER_PENALTIES, itertools.repeat(LAYER_PENALTIES[-1]))
        decay = sum(
            0.5 * penalty * weight.square().sum() for penalty, weight in zip(penalties, self.weights, strict=False)
        )
        return errors.mean((-2, -1)).sum() + decay


class BestMembers(nn.Module):
    """Each member as it was at its lowest holdout error."""

    errors: Tensor
    stalled_checks: Tensor

    def __init__(self, learning: TaskEnsembles) -> None:
        super().__init__()
        self.ensembles = frozen_copy(learning)
        tasks, members = learning.biases[0].shape[:2]
        self.register_buffer("errors", torch.full((tasks, members), torch.inf))
        self.register_buffer("stalled_checks", torch.zeros(tasks, dtype=torch.long))

    @property
    def done(self) -> bool:
        return bool((self.stalled_checks >= PATIENCE).all())

    @torch.no_grad()
    def consider(self, learning: TaskEnsembles, errors: Tensor) -> None:
        """`errors` are the holdout errors of `learning`, (task, member)."""
        improved = (errors < 0.99 * self.errors) & (self.stalled_checks < PATIENCE)[:, None]
        for kept, current in zip(self.ensembles.parameters(), learning.parameters(), strict=True):
            kept[improved] = current[improved]
        self.errors[improved] = errors[improved]
        self.stalled_checks.copy_((self.stalled_checks + 1) * ~improved.any(1))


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
