"""The order in which rows happened, and the ends that their labels show."""

from dataclasses import replace

import numpy as np

from contextual_envs.logs import motion
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import FLAGGED, End, Table, after, before, changes, firsts


def ordered(rows: Table, notes: Notes) -> Table:
    if rows.options.order == "newest-first":
        rows = rows.take(slice(None, None, -1))
    copies = _copies(rows, notes)
    if copies.any():
        rows = replace(rows, copies=copies).take(np.argsort(copies, kind="stable"))
    is_last = np.append(np.diff(np.sort(copies)) > 0, True)
    rows = _by_time(rows, is_last, notes)
    if rows.labels is not None:
        is_labels_last = _label_ends(rows, rows.labels, is_last, notes)
        rows = _by_time(rows, is_labels_last, notes).marked(is_labels_last, End.LABEL)
    rows = rows.marked(is_last, End.FILE).marked(before(rows.has(End.START)) & ~is_last, End.LABEL).cleared(End.START)
    rows = _unpadded(rows, notes)
    return rows if rows.next_observations is None else _forwards(rows, notes)


def _copies(rows: Table, notes: Notes) -> np.ndarray:
    """Of two leading axes, one is time, and the other holds episodes or the copies of a vector environment."""
    places, options = np.arange(len(rows)), rows.options
    if not rows.grid:
        return places % (options.copies or 1) if rows.copies is None else rows.copies
    if options.copies is not None:
        if options.copies not in rows.grid:
            raise rows.error(f"Its leading axes have the sizes {rows.grid}. Give one of them as --copies.")
        time_axis = 0 if rows.grid[1] == options.copies else 1
    elif 1 in rows.grid:
        time_axis = int(rows.grid[0] == 1)
    else:
        axes = places.reshape(rows.grid), places.reshape(rows.grid).T
        first, second = (motion.kinship(rows, each[:-1].ravel(), each[1:].ravel()) for each in axes)
        if not (first > 2 * second or second > 2 * first):
            raise rows.error(
                f"Either of its leading axes {rows.grid} could be time. Give the size of the other as --copies."
            )
        time_axis = int(second > first)
    notes.say(rows.source, f"Axis {time_axis} is read as time, and axis {1 - time_axis} as episodes or copies.")
    return np.indices(rows.grid)[1 - time_axis].ravel()


def _by_time(rows: Table, is_last: np.ndarray, notes: Notes) -> Table:
    """Sorted within each stretch, unless a time comes twice in one."""
    if rows.times is None or ((np.diff(rows.times) > 0) | is_last[:-1]).all():
        return rows
    stretch, falls = after(is_last).cumsum(), (np.diff(rows.times) < 0) & ~is_last[:-1]
    order, mostly_falls = np.lexsort((rows.times, stretch)), 2 * falls.sum() >= (~is_last[:-1]).sum()
    if not ((np.diff(rows.times[order]) > 0) | is_last[:-1]).all():
        if not (rows.is_dated and mostly_falls):
            return rows
        # Sorting would mix the two hours that share their times when summer time ends.
        notes.say(rows.source, f"The newest rows come first in {rows.column('time')}, so their order is reversed.")
        return rows.take(np.lexsort((-np.arange(len(rows)), stretch)))
    # A time of day that passes midnight is in order already.
    is_greatest = np.append(is_last[:-1], True)[np.argsort(order)]
    if is_greatest[:-1][falls].all() and not (mostly_falls or rows.is_dated):
        return rows
    notes.say(rows.source, f"The rows are sorted by {rows.column('time')}.")
    return rows.take(order)


def _label_ends(rows: Table, labels: np.ndarray, is_last: np.ndarray, notes: Notes) -> np.ndarray:
    """A label that returns later, as a weekday does, starts another episode, unless episodes take turns."""
    labels = after(is_last).cumsum() * (int(labels.max()) + 1) + labels
    if len(np.unique(labels)) < (runs := changes(labels).sum() + 1):
        if 2 * runs > len(rows):
            raise rows.error("Its episodes take turns in the rows. Give their column or key as --keys copy=NAME.")
        notes.say(rows.source, "A value of --episode that returns later starts another episode.")
    return changes(labels)


def _unpadded(rows: Table, notes: Notes) -> Table:
    """Rows of zeros may fill a buffer up to a fixed length, or a system may have come to rest."""
    ends_in_zeros = not rows.observations[rows.has(End.FILE)].any(axis=1).all()
    if "padding" in rows.options.keep or rows.times is not None or not ends_in_zeros:
        return rows
    is_used = rows.observations.any(axis=1) | rows.actions.any(axis=1) | (rows.rewards != 0)
    is_used |= rows.has(End.TIMEOUT) & ("is last" in rows.names)  # RLDS may leave a terminal observation empty
    used, last = is_used.cumsum(), np.flatnonzero(rows.has(End.FILE))
    is_padding = ~is_used & (used == used[last].repeat(np.diff(last, prepend=-1)))
    if is_padding.all() or not is_padding.any():
        return rows
    if "padding" not in rows.options.drop:
        raise rows.error(
            f"From {rows.row(is_padding.argmax())} on, it holds only zeros. Give --drop padding if they only fill it "
            "up, or --keep padding if they are steps."
        )
    notes.say(rows.source, "Trailing rows of zeros are dropped as padding ({} in all).", is_padding.sum())
    return rows.marked(before(is_padding), End.FILE).take(~is_padding)


def _forwards(rows: Table, notes: Notes) -> Table:
    """Episodes that are stored last step first are turned round, each in its place."""
    forwards, backwards = motion.share_continued(rows, np.array([1, -1]))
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
    return replace(turned, ends=turned.ends & FLAGGED | rows.cleared(FLAGGED).ends)
