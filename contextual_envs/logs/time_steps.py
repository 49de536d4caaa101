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
    chosen = np.column_stack([rows.actions, rows.rewards])
    repeats = (chosen == np.roll(chosen, 1, axis=0)).all(axis=1)
    if {"is first", "is last"} <= names and not options.late_parts:
        is_closing = rows.has(End.TIMEOUT)
        is_paid = is_closing & ~is_unpaid & ~repeats
        may_be_late = is_unpaid[is_first].all() and not options.late
        are_real = len(np.unique(np.nan_to_num(rows.actions[is_paid]))) > 1 and rows.has(End.TERMINAL)[is_paid].any()
        if is_paid.any() and (may_be_late or are_real):
            raise rows.error(
                f"{rows.row(is_paid.argmax())} closes an episode, and has a reward. If each reward is logged on the "
                "row after its action, give --late reward, or else --last-row step if that row is a step, and "
                "--last-row observation if its action and reward are fillers."
            )
        if not rows.shows_terminals:  # a last row's discount is a filler too
            rows = replace(rows, ends=np.where(is_closing, rows.cleared(End.TERMINAL).ends, rows.ends))
        return _with(rows, notes, "RLDS", last_row="observation")
    is_again = rows.has(FLAGGED) & after(rows.has(FLAGGED)) & ~is_first
    if is_again.any() and (is_again == (is_last & rows.has(FLAGGED) & repeats)).all():
        return _with(rows, notes, "LeRobot", last_row="observation")
    return rows


def _with(rows: Table, notes: Notes, tool: str, **flags: Any) -> Table:
    notes.say(rows.source, f"It is read as {tool} lays out its rows, with fillers beside one more observation.")
    return replace(rows, options=replace(rows.options, **flags))
