"""What the clocks of a whole import show: logs at different rates, and steps that are logged twice."""

import numpy as np

from contextual_envs.logs.episodes import Cut
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import End, Table

SAME_RATE = 0.1
FEWEST_STEPS = 3  # that show a file's rate


def check_rates(rows: Table, first_rates: dict[str, tuple[str, float, float]]) -> None:
    """The gaps in its clock are marked. `first_rates` keeps, for each kind of clock, the first file to show one."""
    if rows.times is None or "rates" in rows.options.keep:
        return
    passed, clock = np.append(np.diff(rows.times), 0), "dates" if rows.is_dated else rows.column("time")
    for own in np.split(np.arange(len(rows)), [] if rows.files is None else np.flatnonzero(np.diff(rows.files)) + 1):
        steps, even = (passed[own][ends == 0] for ends in (rows.ends[own] & ~np.uint16(End.GAP), rows.ends[own]))
        if len(steps) < FEWEST_STEPS:
            continue
        # Rounded stamps blur the mean by a tick.
        rate, blur = (even.mean(), np.ptp(even) / len(even)) if 2 * len(even) > len(steps) else (np.median(steps), 0)
        other, first, its_blur = first_rates.setdefault(clock, (source := rows.source_of(own[0]), rate, blur))
        if abs(rate - first) > SAME_RATE * first + blur + its_blur:
            raise rows.error(
                f"A step takes {rate:g}{' seconds' * rows.is_dated} in {source}, and {first:g} in {other}. "
                "An agent acts at one rate, so resample the logs to that. To take them as they are, give --keep rates."
            )


def check_repeats(cut: Cut, notes: Notes) -> None:
    rows, options = cut.rows, cut.rows.options
    if rows.times is None or not rows.is_dated or np.any(rows.copies):
        return
    if cut.is_repeat.any() and "repeats" not in (*options.drop, *options.keep):
        raise rows.error(
            f"{cut.is_repeat.sum():,} steps, from {rows.row(cut.is_repeat.argmax())} on, have the date and "
            "the numbers of earlier ones. Give --drop repeats if exports overlap, or --keep repeats if a simulation "
            "ran twice."
        )
    times = rows.times[cut.is_step & ~cut.is_repeat]
    remark = "Steps at the date of another, with other numbers, are kept ({} in all). If units are mixed, give --task."
    notes.say(rows.source, remark, len(times) - len(np.unique(times)))
