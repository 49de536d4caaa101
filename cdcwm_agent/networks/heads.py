"""The end of a policy: continuous entries, then a categorical distribution for each discrete one.

A discrete entry is one-hot over its *levels*, and a network gives a logit for each level.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

import torch
from torch import Tensor

_shows_chances = ContextVar("shows_chances", default=False)


class Choices:
    """The distribution of an action's discrete entries. This one is for actions that have none, and changes nothing."""

    def joined(self, continuous: Tensor, sample: bool) -> Tensor:
        """Whole actions: those continuous entries, and then the likeliest levels, or with `sample` drawn ones."""
        return continuous

    def averaged(self, continuous: Tensor) -> Tensor:
        """As `joined`, with each level's chance in place of the one-hot codes."""
        return continuous

    def surprise(self, actions: Tensor) -> Tensor | float:
        """The cross-entropy of those actions' levels, (…)."""
        return 0.0

    def entropy(self) -> Tensor | float:
        """(…)"""
        return 0.0

    def mean_of(self, scores: Tensor) -> Tensor | float:
        """The expected sum of the chosen levels' scores, which are laid out as actions are: (…, action) to (…)."""
        return 0.0

    def expected(self, value: Callable[[Tensor], Tensor], drawn: Tensor) -> Tensor:
        """An unbiased estimate of the mean of `value` and of its gradient, from actions that the policy drew.

        It sums over the levels of one entry at a time, and so is exact where an action is one discrete entry.
        """
        return value(drawn)


NO_CHOICES = Choices()


class Categorical(Choices):
    """The entries are independent, given the logits."""

    def __init__(self, head: "Head", logits: Tensor) -> None:
        self.head, self.logits = head, logits

    def log_chances(self) -> Tensor:
        return torch.cat([each.log_softmax(-1) for each in self.logits.split(self.head.levels, -1)], -1)

    def joined(self, continuous: Tensor, sample: bool) -> Tensor:
        if _shows_chances.get():
            return self.averaged(continuous)
        logits = self.logits.detach()
        scores = logits - (-torch.rand_like(logits).log()).log() if sample else logits  # Gumbel's trick
        # The sum keeps a NaN, which an argmax would hide.
        return self._after(continuous, self.head.one_hots(scores) + 0 * logits)

    def averaged(self, continuous: Tensor) -> Tensor:
        return self._after(continuous, self.log_chances().exp())

    def _after(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        return torch.cat([continuous, discrete], -1) if self.head.continuous_size else discrete

    def surprise(self, actions: Tensor) -> Tensor:
        return -(self.log_chances() * self.head.discrete(actions)).sum(-1)

    def entropy(self) -> Tensor:
        log_chances = self.log_chances()
        return -(log_chances.exp() * log_chances).sum(-1)

    def mean_of(self, scores: Tensor) -> Tensor:
        return (self.log_chances().exp() * self.head.discrete(scores)).sum(-1)

    def expected(self, value: Callable[[Tensor], Tensor], drawn: Tensor) -> Tensor:
        values, chances = value(self.head.alternatives(drawn)).movedim(0, -1), self.log_chances().exp()
        # Every entry gives an estimate of the whole mean, but only its own part of the logits' gradient.
        estimate = (chances.detach() * values).sum(-1) / len(self.head.levels)
        return estimate + ((chances - chances.detach()) * values.detach()).sum(-1)


class Head:
    """For actions of `size` numbers, the last of which are the one-hot codes of entries with so many `levels`."""

    def __init__(self, size: int, levels: Sequence[int] = ()) -> None:
        self.levels, self.discrete_size = list(levels), sum(levels)
        self.continuous_size = size - self.discrete_size

    def output_size(self, per_continuous: int = 1) -> int:
        """Of a network that gives so many numbers for each continuous entry, and then the logits."""
        return per_continuous * self.continuous_size + self.discrete_size

    def split(self, outputs: Tensor) -> tuple[Tensor, Choices]:
        """Such a network's outputs for the continuous entries, and the distribution of the discrete ones."""
        if not self.levels:
            return outputs, NO_CHOICES
        return self.continuous(outputs), Categorical(self, self.discrete(outputs))

    def continuous(self, actions: Tensor) -> Tensor:
        return actions[..., : -self.discrete_size] if self.levels else actions

    def discrete(self, actions: Tensor) -> Tensor:
        return actions[..., -self.discrete_size :] if self.levels else actions[..., :0]

    def with_continuous(self, actions: Tensor, continuous: Tensor) -> Tensor:
        """Those actions' levels after other continuous entries, which may have further leading axes."""
        if not self.levels:
            return continuous
        return torch.cat([continuous, self.discrete(actions).expand(*continuous.shape[:-1], -1)], -1)

    def nearest(self, vectors: Tensor) -> Tensor:
        """The actions that are nearest to any vectors of their size."""
        continuous, choices = self.split(vectors)
        return choices.joined(continuous.clamp(-1, 1), sample=False)

    def one_hots(self, scores: Tensor) -> Tensor:
        """Of each entry's best level: (…, level) to the same."""
        parts = zip(scores.split(self.levels, -1), self.levels, strict=True)
        best = [part.argmax(-1, keepdim=True) == torch.arange(count, device=part.device) for part, count in parts]
        return torch.cat(best, -1).to(scores.dtype)

    def alternatives(self, actions: Tensor) -> Tensor:
        """(level, …, action): for each level of each discrete entry, the actions with that entry set to it."""
        found, first = [], self.continuous_size
        for count in self.levels:
            changed = actions.expand(count, *actions.shape).clone()
            codes = torch.eye(count, dtype=actions.dtype, device=actions.device)
            changed[..., first : first + count] = codes.view(count, *[1] * (actions.ndim - 1), count)
            found.append(changed)
            first += count
        return torch.cat(found)


@contextlib.contextmanager
def showing_chances() -> Iterator[None]:
    """For checks: policies give chances in place of one-hot codes, which would hide a small change."""
    token = _shows_chances.set(True)
    try:
        yield
    finally:
        _shows_chances.reset(token)
