"""What the clocks of a whole import show: logs at different rates, and steps that are logged twice."""

import numpy as np

from contextual_envs.logs.episodes import Cut
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import End, Table

SAME_RATE = 0.1
FEWEST_STEPS = 3  # that show a file's rate


class Rates:
    def __init__(self) -> None:
        self._first: dict[str, tuple[str, float, float]] = {}

    def check(self, rows: Table) -> None:
        """The gaps in its clock are marked."""
        if rows.times is None or "rates" in rows.options.keep:
            return
        passed = np.append(np.diff(rows.times), 0)
        for source, own in rows.parts():
            steps = passed[own][rows.ends[own] & ~np.uint16(End.GAP) == 0]
            even = passed[own][rows.ends[own] == 0]
            if len(steps) < FEWEST_STEPS:
                continue
            # Rounded stamps blur the mean by a tick.
            rate, blur = (
                (even.mean(), np.ptp(even) / len(even)) if 2 * len(even) > len(steps) else (np.median(steps), 0)
            )
            other, first, its_blur = self._first.setdefault(
                "dates" if rows.is_dated else rows.column("time"), (source, rate, blur)
            )
            if abs(rate - first) > SAME_RATE * first + blur + its_blur:
                raise rows.error(
                    f"A step takes {rate:g}{' seconds' * rows.is_dated} in {source}, and {first:g} in {other}. "
                    "An agent acts at one rate, so resample the logs to that. "
                    "To take them as they are, give --keep rates."
                )


def check_repeats(cut: Cut, notes: Notes) -> None:
    rows, options = cut.rows, cut.rows.options
    if rows.times is None or not rows.is_dated or np.any(rows.copies):
        return
    if "repeats" in options.drop:
        notes.say(rows.source, "Steps that are logged twice are stored once ({} in all).", cut.is_repeat.sum())
    elif cut.is_repeat.any() and "repeats" not in options.keep:
        raise rows.error(
            f"{cut.is_repeat.sum():,} steps, from {rows.row(cut.is_repeat.argmax())} on, have the date and "
            "the numbers of earlier ones. Give --drop repeats if exports overlap, or --keep repeats if a simulation "
            "ran twice."
        )
    times = rows.times[cut.is_step & ~cut.is_repeat]
    remark = "Steps at the date of another, with other numbers, are kept ({} in all). If units are mixed, give --task."
    notes.say(rows.source, remark, len(times) - len(np.unique(times)))
