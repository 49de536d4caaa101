"""What the dates of a whole import show: steps that are logged twice, and logs at different rates."""

from collections import defaultdict

import numpy as np

from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import Table

SAME_RATE = 0.1


class Clocks:
    """Keeps only the first and last date of each unit in each file."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._spans: dict[object, list[tuple[float, float]]] = defaultdict(list)
        self._first: tuple[str, float] | None = None

    def add(self, unit: object, rows: Table) -> None:
        """The rows are in order, and their ends are marked."""
        if rows.times is None or not rows.is_dated:
            return
        if rows.copies is None or not rows.copies.any():
            self._say_repeats(self._spans[unit], rows, rows.times)
        if len(passed := np.diff(rows.times)[rows.ends[:-1] == 0]):
            usual = float(np.median(passed))
            source, first = self._first = self._first or (rows.source, usual)
            if abs(usual - first) > SAME_RATE * first:
                self._notes.say(
                    rows.source,
                    f"A step takes {usual:g} seconds, and {first:g} in {source}. An agent acts at one "
                    "rate, so resample the logs to that.",
                )

    def _say_repeats(self, spans: list[tuple[float, float]], rows: Table, times: np.ndarray) -> None:
        is_repeat = np.ones(len(times), bool)
        is_repeat[np.unique(times, return_index=True)[1]] = False
        earliest, latest = times.min(), times.max()
        for start, stop in spans:
            if start <= latest and earliest <= stop:
                is_repeat |= (start <= times) & (times <= stop)
        spans.append((earliest, latest))
        self._notes.say(
            f"{rows.source}, {rows.row(is_repeat.argmax())}",
            "Rows at times that their unit's log already covers are kept ({} in all). If exports overlap, remove "
            "those rows. If they are another unit's, give --task.",
            is_repeat.sum(),
        )
