"""Evidence in logs that something which no column holds moved both the actions and what followed them.

A *surprise* is the part of an action that the log so far does not foretell. If the controller saw only the columns, a
surprise is mere chance, whatever the controller remembers, and it reaches later steps only through their observations
and actions. So it cannot foretell a step's *residue*, which is what those leave unexplained of its outcome. This is a
test of over-identification, with past surprises as the instruments.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from cdcwm_agent.data.recent import Recent
from cdcwm_agent.evaluation.offline.logs import Log, joined

FALSE_ALARMS = 0.01  # the most that chance alone may raise, over all comparisons
# Regressions fit only roughly, so in a long log a faint link shows nothing.
LEAST_CORRELATION, LEAST_SHARE = 0.125, 0.03  # the share is of the outcome's standard deviation
MEMORIES = (1, 2, 4, 8, 16, np.inf)  # steps over which the past is averaged
AGES = ((0, 1), (1, 2), (2, 4), (4, 8), (8, 32))  # of surprises that are added up
DELAYS = (1, 2)  # the places in AGES at which a late effect peaks, and a lasting cause does not
BLOCK = 64  # steps of an episode that count as one piece of evidence
MOST_HINGES, STEPS_PER_HINGE, DAMPING = 120, 12, 0.003


class Traces(NamedTuple):
    """By step, and on the scale of that step's own unit."""

    surprises: np.ndarray  # (step, age, action). After the AGES comes the surprise that opened the episode.
    causes: np.ndarray  # the observation and the action
    residues: np.ndarray  # of the observation's change, and of the reward
    opens_block: np.ndarray


def unlogged(judged: Sequence[Log], others: Sequence[Log], recent: Recent) -> Literal["cause", "delay"] | None:
    """Each log has consecutive episodes. A late effect is no finding if the `recent` steps account for it.

    They would hide much of a lasting cause too, so they are tried only on links that peak within their reach.
    """
    peak = _peak(judged, others, Recent(known=recent.known))
    if peak and peak < len(AGES) and AGES[peak][0] <= recent.length:
        peak = _peak(judged, others, recent)
    return None if peak is None else "delay" if peak in DELAYS else "cause"


def dithers(logs: Sequence[Log]) -> np.ndarray:
    """The variance of the surprises in each number of an action."""
    variances = [_surprises(log).var(0) * joined(log).actions.numpy().var(0) for log in logs]
    return np.mean(variances, 0)


def _peak(judged: Sequence[Log], others: Sequence[Log], recent: Recent) -> int | None:
    """The place in AGES of the strongest link. All logs are weighed together, the judged also apart and alone."""
    traces = [_traces(log, recent) for log in (*judged, *others)]
    groups = [traces, traces[: len(judged)], *([each] for each in traces[: len(judged)])]
    links = [_links(Traces(*map(np.concatenate, zip(*group, strict=True))), len(groups)) for group in groups]
    by_age = np.max(links, (0, 2, 3))
    return int(by_age.argmax()) if by_age.any() else None


def _times(log: Log) -> np.ndarray:
    return np.concatenate([np.arange(len(episode)) for episode in log])


def _surprises(log: Log) -> np.ndarray:
    seen, actions = (_standardised(part.double().numpy()) for part in joined(log)[:2])
    causes, times = np.c_[seen, actions], _times(log)
    past = [_sums(causes, times, 1, 1 + steps) / np.minimum(times, steps).clip(1)[:, None] for steps in MEMORIES]
    memory = np.column_stack([*past[1:], _sums(seen, times, 1, np.inf), times])
    opens, surprises = times == 0, np.zeros_like(actions)
    # A controller may carry on from the episode before.
    surprises[opens] = _unexplained(actions[opens], seen[opens], np.roll(np.c_[causes, past[2]], 1, 0)[opens])
    if not opens.all():
        surprises[~opens] = _unexplained(actions[~opens], np.c_[seen, past[0]][~opens], memory[~opens])
    return surprises


def _traces(log: Log, recent: Recent) -> Traces:
    seen, actions, rewards, following = (part.double().numpy() for part in joined(log))
    causes, changes = _standardised(np.c_[seen, actions]), _standardised(following - seen)
    surprises, times = _surprises(log), _times(log)
    opens = times == 0
    by_age = [_sums(surprises, times, *ages) for ages in AGES] + [_sums(surprises * opens[:, None], times, 0, np.inf)]
    earlier = _standardised(
        joined([each.seen_with(recent) for each in log]).observations[:, seen.shape[1] :].double().numpy()
    )
    residues = [
        _unexplained(np.delete(changes, recent.known, 1), causes, earlier),
        _unexplained(_standardised(rewards[:, None]), np.c_[causes, changes], earlier),
    ]
    return Traces(np.stack(by_age, 1), causes, np.hstack(residues), times % BLOCK == 0)


def _links(traces: Traces, groups: int) -> np.ndarray:
    """(age, action, outcome): how strongly a surprise and a residue correlate, or 0 where that shows nothing."""
    (steps, ages, actions), causes = traces.surprises.shape, traces.causes
    surprises = _standardised(traces.surprises.reshape(steps, -1))
    # A lasting load that the controller never saw biases the residues' slopes. What surprises move gives the true ones.
    moved = surprises[:, :-actions] @ np.linalg.lstsq(surprises[:, :-actions], causes)[0]
    slopes = np.linalg.solve(moved.T @ moved + DAMPING * steps * np.eye(causes.shape[1]), moved.T)
    residues = traces.residues - causes @ (slopes @ traces.residues)
    shares = abs(surprises.T @ residues) / steps
    correlations = shares / residues.std(0).clip(1e-9)
    # The standard errors allow for the chance in those slopes, and for likeness within a block.
    weights, blocks = surprises - slopes.T @ (causes.T @ surprises), np.flatnonzero(traces.opens_block)
    errors = np.array([np.linalg.norm(np.add.reduceat(each[:, None] * residues, blocks), axis=0) for each in weights.T])
    is_sure = shares * steps > -NormalDist().inv_cdf(FALSE_ALARMS / (2 * groups * shares.size)) * errors
    is_shown = is_sure & (shares > LEAST_SHARE) & (correlations > LEAST_CORRELATION)
    return (is_shown * correlations).reshape(ages, actions, -1)


def _unexplained(targets: np.ndarray, curved: np.ndarray, *straight: np.ndarray) -> np.ndarray:
    """What a regression leaves. It bends at random hinges, each in one or two of the `curved` columns."""
    rng, (steps, columns) = np.random.default_rng(0), curved.shape
    count = min(steps // STEPS_PER_HINGE, MOST_HINGES)
    first, second = np.eye(columns)[rng.integers(columns, size=(2, count))]
    along = curved @ (first.T + second.T * rng.choice([-1, 0, 0, 1], count))
    hinges = np.maximum(along - along[rng.integers(steps, size=count), np.arange(count)], 0)
    inputs = np.column_stack([np.ones(steps), curved, *straight, hinges])
    return targets - inputs @ np.linalg.solve(inputs.T @ inputs + 1e-3 * np.eye(inputs.shape[1]), inputs.T @ targets)


def _sums(values: np.ndarray, times: np.ndarray, youngest: int, too_old: float) -> np.ndarray:
    """For each step, over the steps of its episode that have such an age."""
    totals, ends = np.pad(values.cumsum(0), ((1, 0), (0, 0))), np.arange(len(values)) + 1
    last, first = (ends - np.minimum(times + 1, age).astype(int) for age in (youngest, too_old))
    return totals[last] - totals[first]


def _standardised(values: np.ndarray) -> np.ndarray:
    """A column that varies only by rounding becomes 0."""
    spread = values.std(0)
    return (values - values.mean(0)) / np.where(spread > 1e-5 * abs(values).max(0), spread, np.inf)
