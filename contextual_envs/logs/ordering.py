"""Putting rows in the order in which they happened, and marking the ends that their labels and times show."""

from dataclasses import replace

import numpy as np

from contextual_envs.logs import motion
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options
from contextual_envs.logs.rows import FLAGGED, End, Rows, after, before, changes, firsts

MOST_COPIES = 1024
JITTER = 0.5  # of the usual time between rows


def ordered(rows: Rows, options: Options, notes: Notes) -> Rows:
    if rows.copies is None and (copies := options.copies or _copies_shown(rows, notes)):
        rows = replace(rows, copies=np.arange(len(rows)) % copies)
    copy = np.zeros(len(rows), int) if rows.copies is None else rows.copies
    rows = _sorted(replace(rows, copies=copy), copy)
    assert rows.copies is not None
    rows = _by_time(rows, changes(rows.copies), notes)
    if rows.labels is not None:
        rows = _by_label(rows, notes)
    assert rows.copies is not None
    is_last = np.append(changes(rows.copies)[:-1], True)
    rows = rows.marked(is_last, End.FILE).marked(before(rows.has(End.START)) & ~is_last, End.LABEL).cleared(End.START)
    if rows.times is not None:
        rows = _timed(rows)
    rows = _unpadded(rows, notes)
    if rows.next_observations is not None:
        return _forwards(rows, notes)
    is_unexplained = options.copies is None and not rows.grid and not copy.any() and rows.times is None
    if is_unexplained and (copies := motion.interleaving(rows, rows.ends > 0)):
        raise rows.error(
            f"Each row resembles the one {copies} rows on, and not the next. If {copies} copies take turns, give "
            f"--copies {copies}, or --task if they are different units. If they do not, give --copies 1."
        )
    return rows


def _sorted(rows: Rows, key: np.ndarray) -> Rows:
    return rows if (key[1:] >= key[:-1]).all() else rows.take(np.argsort(key, kind="stable"))


def _by_time(rows: Rows, is_last: np.ndarray, notes: Notes) -> Rows:
    """Sorted within each stretch, unless a time comes twice in one."""
    if rows.times is None or ((np.diff(rows.times) > 0) | is_last[:-1]).all():
        return rows
    stretch, falls = after(is_last).cumsum(), (np.diff(rows.times) < 0) & ~is_last[:-1]
    order, mostly_falls = np.lexsort((rows.times, stretch)), 2 * falls.sum() >= (~is_last[:-1]).sum()
    if not ((np.diff(rows.times[order]) > 0) | is_last[:-1]).all():
        if not (rows.is_dated and mostly_falls):
            return rows
        # Sorting would mix the two hours that share their times when summer time ends.
        notes.say(rows.source, f"The newest rows come first in {rows.column('times')}, so their order is reversed.")
        return rows.take(np.lexsort((-np.arange(len(rows)), stretch)))
    # A time of day that passes midnight is in order already.
    is_greatest = np.append(is_last[:-1], True)[np.argsort(order)]
    if is_greatest[:-1][falls].all() and not (mostly_falls or rows.is_dated):
        return rows
    notes.say(rows.source, f"The rows are sorted by {rows.column('times')}.")
    return rows.take(order)


def _by_label(rows: Rows, notes: Notes) -> Rows:
    """A label that returns later, as a weekday does, starts another episode, unless episodes take turns."""
    assert rows.labels is not None and rows.copies is not None
    labels = rows.copies * (int(rows.labels.max()) + 1) + rows.labels
    rows, run_labels = replace(rows, labels=labels), labels[firsts(changes(labels))]
    if len(np.unique(run_labels)) < len(run_labels):
        if 2 * len(run_labels) > len(rows):
            _, first, code = np.unique(labels, return_index=True, return_inverse=True)
            rows = _sorted(rows, first[code])
            notes.say(rows.source, f"The rows of different episodes are mixed, and are grouped by {_label(rows)}.")
        else:
            notes.say(rows.source, f"A value of {_label(rows)} that returns later starts another episode.")
    assert rows.labels is not None
    is_last = changes(rows.labels)
    return _by_time(rows, is_last, notes).marked(is_last, End.LABEL)


def _label(rows: Rows) -> str:
    return rows.column("labels") if "labels" in rows.columns else "--episode"


def _timed(rows: Rows) -> Rows:
    """Marks where a counter of steps starts again, and where the time from one row to the next is not the usual one."""
    assert rows.times is not None
    passed, is_inner = np.append(np.diff(rows.times), 0), rows.ends == 0
    restarts = is_inner & (passed < 0) & before(rows.times == rows.times.min())
    is_inner &= ~restarts
    if 4 * (stalls := is_inner & (passed <= 0)).sum() > is_inner.sum() or (restarts.any() and not is_inner.any()):
        first = (stalls | restarts).argmax()
        raise rows.error(
            f"{rows.column('times')} often repeats or runs backwards, first after {rows.row(first)}. If rows of "
            "several units or copies are mixed, give --task, --episode or --copies. If it is no clock, --ignore it."
        )
    if restarts.any() and not set(rows.times[after(restarts)]) <= {0, 1}:
        restarts[:] = False  # a clock that goes back has made a gap
    usual = np.median(passed[is_inner & ~stalls]) if is_inner.any() else 0
    is_uneven = np.abs(passed - usual) > JITTER * usual
    if 2 * (is_uneven & is_inner).sum() > max(is_inner.sum(), 10):
        raise rows.error(
            f"{rows.column('times')} has no usual step. Resample the log at even times, or --ignore that column."
        )
    rows = rows.marked(restarts, End.RESTART).marked(is_uneven, End.GAP)
    return replace(rows, shows_ends=rows.shows_ends or bool(restarts.any()))


def _unpadded(rows: Rows, notes: Notes) -> Rows:
    """Without the rows of zeros that fill a buffer, or an episode, up to a fixed length."""
    if rows.observations[rows.has(End.FILE)].any(axis=1).all() or rows.times is not None:
        return rows
    is_used = rows.rewards != 0
    for values in (rows.observations, rows.actions, rows.next_observations):
        is_used = is_used if values is None else is_used | values.any(axis=1)
    places, stretch = np.arange(len(rows)), after(rows.has(End.FILE)).cumsum()
    last_used = np.maximum.reduceat(np.where(is_used, places, -1), np.flatnonzero(firsts(changes(stretch))))
    kept = places <= last_used[stretch]
    # A system may also come to rest at zero, but then it does not get there in one step from the end of an episode.
    edges = last_used[(last_used >= 0) & ~rows.has(End.FILE)[last_used]]
    if rows.next_observations is None:
        is_rest = ~rows.has(FLAGGED)[edges] & rows.has(FLAGGED)[np.flatnonzero(rows.has(End.FILE))[stretch[edges]]]
    else:
        is_rest = ~rows.next_observations[edges].any(axis=1) & ~rows.has(FLAGGED)[edges]
    kept |= np.isin(stretch, stretch[edges[is_rest]])
    if kept.all() or not kept.any():
        return rows
    notes.say(rows.source, "Trailing rows of zeros are taken for padding, and dropped ({} in all).", (~kept).sum())
    notes.is_reread = True
    return rows.marked(before(~kept), End.FILE).take(kept)


def _share_continued(rows: Rows, lags: np.ndarray) -> np.ndarray:
    """For each lag, the share of rows whose next observation is the observation that many rows on."""
    assert rows.next_observations is not None
    some = motion.sampled(np.arange(len(rows)), 1024)
    some = motion.sampled(some[(rows.observations[some] != rows.next_observations[some]).any(axis=1)], 128)
    later = some + lags[:, None]
    found = motion.continues(rows, some, later % len(rows)) & (later >= 0) & (later < len(rows))
    return found.sum(axis=1) / max(len(some), 1)


def _copies_shown(rows: Rows, notes: Notes) -> int | None:
    if rows.next_observations is None or rows.labels is not None or _share_continued(rows, np.array([1]))[0] > 0.25:
        return None
    lags = np.arange(1, min(MOST_COPIES, len(rows) // 2) + 1)
    if not len(lags) or (shares := _share_continued(rows, lags)).max() < 0.4:
        return None
    copies = int(lags[shares.argmax()])
    notes.say(rows.source, f"Each row is continued {copies} rows on, so it is read as {copies} copies that take turns.")
    notes.is_reread = True
    return copies


def _forwards(rows: Rows, notes: Notes) -> Rows:
    """Episodes that are stored last step first are turned round, each in its place."""
    forwards, backwards = _share_continued(rows, np.array([1, -1]))
    if backwards <= max(2 * forwards, 0.2) or rows.times is not None:
        return rows
    is_last = np.append(~motion.continues(rows, slice(1, None), slice(-1)), True) | rows.has(End.LABEL | End.FILE)
    is_first = firsts(is_last)
    if (misplaced := rows.has(FLAGGED) & is_last & ~is_first).any():
        raise rows.error(
            f"Its episodes run backwards, yet {rows.row(misplaced.argmax())}, a first step, is flagged as a last one. "
            "Store the flags with their steps, or --ignore them."
        )
    block = is_first.cumsum() - 1
    turned = rows.take((np.flatnonzero(is_first) + np.flatnonzero(is_last))[block] - np.arange(len(rows)))
    notes.say(rows.source, "Its episodes are stored last step first, and are turned round.")
    notes.is_reread = True
    return replace(turned, ends=turned.ends & FLAGGED | rows.cleared(FLAGGED).ends)
