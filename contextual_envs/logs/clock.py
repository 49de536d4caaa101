"""Where a unit's clock shows that an episode starts, or that rows are missing."""

from dataclasses import replace

import numpy as np

from contextual_envs.logs.names import plain
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import End, Table, after, before

JITTER = 0.5  # of the usual time between rows
TICKS = (60, 1, 0.1, 0.01, 0.001)  # what stamps are rounded to
COUNTERS = ("step", "timestep", "time step", "frame index")  # which are never rounded


def timed(rows: Table, notes: Notes) -> Table:
    """Marks where a counter of steps starts again, and where the time from one row to the next is not the usual one."""
    if rows.times is None:
        return rows
    passed, is_inner = np.append(np.diff(rows.times), 0), rows.ends == 0
    restarts = is_inner & (passed < 0) & before(rows.times == rows.times.min())
    is_inner &= ~restarts
    if (is_uneven := _gaps_among_rounded_stamps(rows, passed)) is not None:
        notes.say(rows.source, f"The rows come at a steady rate, and {rows.column('time')} is read as rounded.")
    else:
        is_uneven = _gaps(rows, passed, is_inner, restarts)
    if restarts.any() and not set(rows.times[after(restarts)]) <= {0, 1}:
        restarts[:] = False  # a clock that goes back has made a gap
    rows = rows.marked(restarts, End.RESTART).marked(is_uneven, End.GAP)
    return replace(rows, shows_ends=rows.shows_ends or bool(restarts.any()))


def _gaps(rows: Table, passed: np.ndarray, is_inner: np.ndarray, restarts: np.ndarray) -> np.ndarray:
    stalls = is_inner & (passed <= 0)
    usual = np.median(passed[is_inner & ~stalls]) if (is_inner & ~stalls).any() else 0
    is_uneven = np.abs(passed - usual) > JITTER * usual
    is_mixed = 4 * stalls.sum() > is_inner.sum() or (restarts.any() and not is_inner.any())
    if is_mixed or 2 * (is_uneven & is_inner).sum() > max(is_inner.sum(), 10):
        first = (stalls | restarts if is_mixed else is_uneven & is_inner).argmax()
        raise rows.error(
            f"{rows.column('time')} has no usual step, as after {rows.row(first)}. If rows of several units or copies "
            "are mixed, give --task, --episode or --copies. If rows come faster than it ticks, give --copies 1. "
            "If they come unevenly, resample them. If it is no clock, --ignore it."
        )
    # One stamp that is late or early lengthens one step by as much as it shortens the other.
    is_forward, following = is_inner & (passed > 0), np.append(passed[1:], 0)
    is_made_up = is_uneven & is_forward & before(is_forward) & (np.abs(passed + following - 2 * usual) < JITTER * usual)
    return is_uneven & ~is_made_up & ~after(is_made_up)


def _gaps_among_rounded_stamps(rows: Table, passed: np.ndarray) -> np.ndarray | None:
    """Stamps in whole seconds turn steps of 1.05 s into 1 s, with 2 s at even intervals. Missing rows are not so even.

    None unless the stamps show that pattern.
    """
    passed, is_within = passed.round(5), ~rows.has(End.FILE)
    values, counts = np.unique(passed[is_within], return_counts=True)
    if len(values) < 2 or plain(rows.columns["time"][0]) in COUNTERS:
        return None
    rare, common = values[np.argsort(counts)[-2:]]
    tick = round(abs(rare - common), 5)
    if tick not in TICKS[0 if rows.is_dated else 1 :] or min(rare, common) not in (0, tick):
        return None
    is_usual = is_within & np.isin(passed, (rare, common))
    places = np.flatnonzero(is_within & (passed == rare))
    is_paired = np.diff((~is_usual).cumsum()[places]) == 0
    if len(spacings := np.diff(places)[is_paired]) < 4:
        return None
    mean = spacings.mean()
    is_even = (np.abs(spacings - mean) < max(1, 0.3 * mean)).mean() > 0.7 and len(places) * mean > 0.7 * is_usual.sum()
    may_be_mixed = (common == 0 or (rare == 0 and mean < 2.5)) and rows.options.copies is None
    if not is_even or may_be_mixed:
        return None
    is_gap = ~is_usual
    if rare > common:  # a missing row looks like one of the long steps, so both of two that come too close are gaps
        close = np.flatnonzero(is_paired & (np.diff(places) <= mean / 2))
        is_gap[places[close]] = is_gap[places[close + 1]] = True
    return is_gap
