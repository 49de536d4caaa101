"""Whether each action comes before the change that it causes, in a log with neither clock nor next observations."""

import re

import numpy as np

from contextual_envs.logs import motion
from contextual_envs.logs.episodes import Cut
from contextual_envs.logs.names import plain
from contextual_envs.logs.table import Table, before

CLEAR = 0.1  # of what the observations leave unexplained of a column's changes
LOPSIDED = 10
MOST_COLUMNS = 64  # that are looked at
CLOCK = re.compile(r"(t|time|hours?|minutes?|seconds?|days?|steps?|clock)( of (day|week|year))?")


def check(cut: Cut) -> None:
    rows = cut.rows
    if rows.times is not None or rows.next_observations is not None or rows.options.order:
        return
    _refuse_clocks_that_fall(rows)
    places = np.flatnonzero(cut.is_step & (rows.ends == 0) & before(~cut.is_closing & ~cut.is_gap))
    places = np.unique(motion.sampled(places))
    columns = np.unique(motion.sampled(np.arange(rows.observations.shape[1]), MOST_COLUMNS))
    if len(places) < 20 + 3 * (len(columns) + 2 * rows.actions.shape[1]):
        return
    seen, following = (rows.observations[np.ix_(each, columns)].astype(float) for each in (places, places + 1))
    sizes = (np.abs(following - seen) / (np.abs(following - seen).mean(axis=0) + np.finfo(float).tiny)).max(axis=1)
    kept = sizes <= np.quantile(sizes, 0.9)  # without any resets
    # Midway between two rows, the observations favour neither row's action.
    changes, middle = (following - seen)[kept], (following + seen)[kept]
    own, later = rows.actions[places[kept]], rows.actions[places[kept] + 1]
    neither, with_own, with_later, both = (
        _unexplained(changes, middle, *actions) for actions in ((), (own,), (later,), (own, later))
    )
    if not (is_open := neither > 1e-6 * changes.var(axis=0) + np.finfo(float).tiny).any():
        return
    forwards, backwards = (((each - both)[is_open] / neither[is_open]).max() for each in (with_later, with_own))
    by_chance = 6 * (1 + own.shape[1]) / (len(changes) - middle.shape[1])
    if backwards > max(CLEAR + by_chance, LOPSIDED * forwards):
        raise rows.error(
            "Each action explains the change from the row above, and not that to the row below. If the newest row "
            "comes first, give --order newest-first. If each row holds what led to its observation, give --late "
            "reward actions, or --late actions. If the controller reacts to the last change, give "
            "--order oldest-first."
        )


def _refuse_clocks_that_fall(rows: Table) -> None:
    for name, values in zip(rows.options.observations, rows.observations.T, strict=False):
        if CLOCK.fullmatch(plain(name)) and len(steps := np.diff(values)[rows.ends[:-1] == 0]) > 3:
            usual = np.median(steps)
            if usual < 0 and np.isclose(steps, usual, rtol=0.05).mean() > 0.7:
                raise rows.error(
                    f"{name!r} counts down. If the newest row comes first, give --order newest-first. "
                    "If not, give --order oldest-first."
                )


def _unexplained(changes: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """Each column's variance about a linear fit."""
    known, changes = np.column_stack(inputs), changes - changes.mean(axis=0)
    known = (known - known.mean(axis=0)) / np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), np.inf)
    return (changes - known @ np.linalg.lstsq(known, changes)[0]).var(axis=0)
