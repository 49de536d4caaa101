"""Logs with a row for each observation, and so one more than their steps. Their tools put the filler in three places.

RLDS             the last row's action and reward
ExORL, Dreamer   the first row's action and reward: each row holds what led to its observation
DreamerV3        the first row's reward and the last row's action, in its own replay chunks

LeRobot's rollouts are like RLDS's, but repeat the last step's action, reward and flag.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import FLAGGED, RARE, End, Table, after, firsts


def settled(rows: Table, notes: Notes) -> Table:
    """With the flags that a unit's keys and fillers imply, unless the user gave others."""
    options, names = rows.options, rows.names
    if rows.next_observations is not None or options.resets in ("never", "same-step", "next-step"):
        return rows
    is_last = rows.has(End.FILE | End.LABEL | End.RESTART)
    is_first, is_idle = firsts(is_last), ~np.nan_to_num(rows.actions).any(axis=1)
    is_unpaid = np.nan_to_num(rows.rewards) == 0
    opens_empty = (is_idle & is_unpaid)[is_first].all() and not is_idle[is_last & ~is_first].all()
    is_late = options.late_parts == {"reward", "actions"} or ("discount" in names and not options.late)
    if is_late and opens_empty and not (rows.shows_ends or (is_idle & is_unpaid & ~is_first).any()):
        return _with(replace(rows, shows_ends=True), notes, "ExORL", late=("reward", "actions"))  # an episode a file
    if options.last_row:
        return rows
    if not options.late and {"is first", "is last", "stepid"} <= names:
        return _with(rows, notes, "DreamerV3", late=("reward",))
    if not options.late and "is first" in names and opens_empty and is_idle[~is_first].mean() < RARE:
        return _with(rows, notes, "Dreamer", late=("reward", "actions"))
    repeats = (rows.actions == np.roll(rows.actions, 1, axis=0)).all(axis=1) & (
        rows.rewards == np.roll(rows.rewards, 1)
    )
    if {"is first", "is last"} <= names and not options.late_parts:
        is_closing = rows.has(End.TIMEOUT)
        if (is_paid := is_closing & ~is_unpaid & ~repeats).any():
            _refuse_real_last_rows(rows, is_paid, is_unpaid[is_first].all())
        if not rows.shows_terminals:  # a last row's discount is a filler too
            rows = replace(rows, ends=np.where(is_closing, rows.cleared(End.TERMINAL).ends, rows.ends))
        return _with(rows, notes, "RLDS", last_row="observation")
    is_again = rows.has(FLAGGED) & after(rows.has(FLAGGED)) & ~is_first
    if is_again.any() and (is_again == (is_last & rows.has(FLAGGED) & repeats)).all():
        return _with(rows, notes, "LeRobot", last_row="observation")
    return rows


def _refuse_real_last_rows(rows: Table, is_paid: np.ndarray, opens_unpaid: bool) -> None:
    where = f"{rows.row(is_paid.argmax())} closes an episode, and has a reward."
    if opens_unpaid and not rows.options.late:
        raise rows.error(
            f"{where} If each reward is logged on the row after its action, give --late reward. If that row is a step, "
            "give --last-row step. If its reward is a filler, give --last-row observation."
        )
    if len(np.unique(np.nan_to_num(rows.actions[is_paid]))) > 1 and rows.has(End.TERMINAL)[is_paid].any():
        raise rows.error(
            f"{where} Give --last-row observation if its action and reward are fillers, or --last-row step if not."
        )


def _with(rows: Table, notes: Notes, tool: str, **flags: Any) -> Table:
    ((name, value),) = flags.items()
    words = value if isinstance(value, str) else " ".join(value)
    notes.say(rows.source, f"It is laid out as {tool} does, and is read with --{name.replace('_', '-')} {words}.")
    return replace(rows, options=replace(rows.options, **flags))
