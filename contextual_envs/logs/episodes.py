"""Episodes cut from rows that are in order. Every step has its own action, reward and next observation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from contextual_envs.episodes import Episode
from contextual_envs.logs import motion
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.table import FLAGGED, LARGEST, MARKED, End, Table, after, before, every, firsts

REASONS = {
    End.TERMINAL: "ended at a terminal flag",
    End.TIMEOUT: "ended at a timeout flag",
    End.LABEL: "ended where the log starts another",
    End.RESTART: "ended where the count of steps starts again",
    End.JUMP: "ended where the next row does not continue them",
    End.FILE: "ended with the file",
    End.HORIZON: "ended after {horizon} steps",
    End.GAP: "ended at a gap",
}


class Steps(NamedTuple):
    """Episodes, back to back."""

    observations: np.ndarray  # (step, observation)
    actions: np.ndarray  # (step, action)
    rewards: np.ndarray  # (step,)
    finals: np.ndarray  # (episode, observation)
    lengths: np.ndarray  # (episode,), as are the rest
    terminated: np.ndarray
    first_rows: np.ndarray
    source: str

    def episodes(self) -> Iterator[Episode]:
        for index, (stop, length) in enumerate(zip(self.lengths.cumsum(), self.lengths, strict=True)):
            own = slice(stop - length, stop)
            observations = np.concatenate([self.observations[own], self.finals[index, None]])
            metadata = {"first_row": int(self.first_rows[index])}
            yield Episode(observations, self.actions[own], self.rewards[own], bool(self.terminated[index]), metadata)


class Cut:
    """Decides each row's part. Its `rows` have every episode's end marked, and each step's action and reward."""

    def __init__(self, rows: Table, notes: Notes) -> None:
        self.rows, self.options, self._notes = rows, rows.options, notes
        self.is_closing = np.zeros(len(rows), bool)  # gives the step before it a final observation, and is no step
        self._find_closing_rows()
        self._mark_ends()
        self._read_dones()
        self.is_gap = self._gaps()
        self.has_next = self._known_next_observations()
        is_whole = ~self.is_closing & ~self.is_gap
        self.is_lost = is_whole & ~self.has_next & ~self.rows.has(End.TERMINAL)
        self.is_step = is_whole & ~self.is_lost
        self.is_repeat = self._repeats()
        if "repeats" in self.options.drop:
            self.is_step &= ~self.is_repeat

    def steps(self) -> Iterator[Steps]:
        """Those of each source that has any."""
        rows, is_step, findings = self.rows, self.is_step, self._notes.episodes
        is_last = is_step & ((rows.ends > 0) | ~before(is_step))
        last, first = np.flatnonzero(is_last), np.flatnonzero(is_step & ~after(is_step & ~is_last))
        beyond = np.minimum(last + 1, len(rows) - 1)
        following = rows.observations[beyond] if rows.next_observations is None else rows.next_observations[last]
        finals = np.where(self.has_next[last, None], following, rows.observations[last])

        repeats = int((~self.has_next[last]).sum())
        findings["repeat their last observation, since the one after termination is not recorded"] += repeats
        findings["lose their last transition, since its next observation is not recorded"] += int(self.is_lost.sum())
        bits = np.where(rows.ends[last] > 0, rows.ends[last], rows.ends[beyond] * self.is_lost[beyond]).astype(int)
        lowest_bits = np.where(bits > 0, bits & -bits, End.GAP)
        for reason, count in zip(*np.unique(lowest_bits, return_counts=True), strict=True):
            findings[REASONS[reason].format(horizon=self.options.horizon)] += int(count)
        of_episodes = finals, last - first + 1, rows.has(End.TERMINAL)[last], rows.numbers[first]
        for source, own in rows.parts():
            if is_step[own].any():
                seen, done, paid = (each[own][is_step[own]] for each in (rows.observations, rows.actions, rows.rewards))
                episodes = slice(*np.searchsorted(last, (own.start, own.stop)))
                ends, lengths, terminated, first_rows = (each[episodes] for each in of_episodes)
                yield Steps(seen, done, paid, ends, lengths, terminated, first_rows, source)

    def _repeats(self) -> np.ndarray:
        """The steps that have the date and the numbers of an earlier one."""
        rows, is_repeat = self.rows, np.zeros(len(self.rows), bool)
        if rows.times is not None and rows.is_dated and not np.any(rows.copies):
            _, codes, counts = np.unique(rows.times, return_inverse=True, return_counts=True)
            places = np.flatnonzero(self.is_step & (counts[codes] > 1))
            numbers = np.column_stack(
                [each[places] for each in (rows.times, rows.observations, rows.actions, rows.rewards)]
            )
            is_repeat[np.delete(places, np.unique(numbers, axis=0, return_index=True)[1])] = True
        return is_repeat

    def _find_closing_rows(self) -> None:
        rows, options = self.rows, self.options
        is_idle = np.isnan(rows.actions).all(axis=1)
        if options.horizon and not rows.shows_ends and options.resets != "never":
            ends = every(options.horizon + 1, rows.has(MARKED | End.FILE))
            are_empty = ends.any() and (is_idle | np.isnan(rows.rewards))[ends].all()
            if options.late_parts or options.last_row == "observation" or are_empty:
                rows = self.rows = rows.marked(ends, End.HORIZON)
        is_last = rows.has(End.FILE if options.resets == "never" else MARKED | End.FILE | End.HORIZON)
        follows_flag = after(rows.has(FLAGGED) & ~rows.has(End.FILE))
        if options.late_parts:
            self._shift_late_parts(is_last)
            self.is_closing = is_last
        elif options.resets == "next-step":
            self.is_closing = follows_flag
        elif options.last_row == "observation":  # the step before it may be flagged too
            self.is_closing = is_last & (~before(is_last) | rows.has(End.LABEL | End.RESTART | End.FILE))
        else:
            is_open = np.isnan(rows.rewards) & ~rows.has(End.TERMINAL) & (rows.next_observations is None)
            self.is_closing = is_last & (is_idle | is_open) & ~firsts(is_last)
            follows_flag &= ~after(rows.has(End.LABEL))
            if is_idle[follows_flag].all() and not is_idle[0]:
                self.is_closing |= follows_flag
            if (paid := self.is_closing & (np.nan_to_num(rows.rewards) != 0)).any():
                raise rows.error(
                    f"{rows.column('actions')} is empty in {rows.row(paid.argmax())}, which has a reward. "
                    "If each reward is logged on the row after its action, give --late reward. Otherwise mend that row."
                )
        rows = self.rows
        # A closing row's marks are meant for the step that led to it, unless rows are missing in between.
        receives = before(self.is_closing) & ~self.is_closing & (~rows.has(End.GAP) | rows.has(FLAGGED))
        moved = np.append(rows.ends[1:], 0).astype(rows.ends.dtype) & ~np.uint16(End.GAP)
        self.rows = replace(rows, ends=np.where(receives, rows.cleared(End.GAP).ends | moved, rows.ends))
        self._is_closed = receives
        remark = "Rows that only close an episode give its final observation, and are no steps ({} in all)."
        self._notes.say(rows.source, remark, self.is_closing.sum())

    def _shift_late_parts(self, is_last: np.ndarray) -> None:
        rows, parts = self.rows, self.options.late_parts
        if rows.next_observations is not None or self.options.resets in ("same-step", "next-step"):
            raise rows.error(
                "--late is for rows without next observations, and without automatic resets. Leave it out."
            )
        if "reward" in parts:
            unearned = firsts(is_last) & (np.nan_to_num(rows.rewards) != 0)
            remark = "Rewards on an episode's first row follow no logged action, and are dropped ({} in all)."
            self._notes.say(rows.source, remark, unearned.sum())
        keys = [key for key, part in (("rewards", "reward"), ("actions", "actions")) if part in parts]
        self.rows = replace(rows, **{key: np.roll(getattr(rows, key), -1, axis=0) for key in keys}, late=tuple(keys))

    def _mark_ends(self) -> None:
        rows, horizon = self.rows, self.options.horizon
        if rows.next_observations is not None:
            jumps = np.append(~motion.continues(rows, slice(-1), slice(1, None)), False)
            rows = rows.marked(jumps & ~rows.has(End.FILE), End.JUMP)
        is_last = (rows.cleared(End.GAP).ends > 0) | self.is_closing
        cuts = every(horizon, is_last) if horizon else np.zeros(len(rows), bool)
        if (skips := rows.has(End.GAP) & ~is_last & ~cuts).any():
            if self.options.gaps == "refuse":
                place = skips.argmax()
                raise rows.error(
                    f"{rows.column('time')} does not advance by its usual step from {rows.row(place)} to "
                    f"{rows.row(place + 1)}, so rows are missing, repeated or out of order. Give --gaps split to "
                    f"end an episode at each such place ({skips.sum():,} in all), or --ignore the column."
                )
            cuts = every(horizon, is_last | skips) if horizon else cuts
        self.rows = rows.marked(cuts & ~skips, End.HORIZON)

    def _read_dones(self) -> None:
        """A flag that comes only after one number of steps, the largest, is a time limit."""
        rows = self.rows
        if not (is_done := rows.has(End.DONE)).any():
            return
        last = np.flatnonzero(rows.has(MARKED | End.FILE | End.JUMP) & ~self.is_closing)
        lengths = np.diff((~self.is_closing).cumsum()[last], prepend=0)
        is_longest = is_done[last] & (lengths == lengths.max())
        is_limit = np.zeros(len(rows), bool)
        is_limit[last] = is_longest & (is_longest.sum() > 1 or len(last) == 1 or lengths.max() == self.options.horizon)
        self.rows = rows.cleared(End.DONE).marked(is_limit, End.TIMEOUT).marked(is_done & ~is_limit, End.TERMINAL)
        self._notes.say(
            rows.source,
            "The done flags are read as timeouts in episodes of a recurring greatest length, and as terminals in "
            "others. To settle it, give --keys terminals=NAME or --keys timeouts=NAME.",
        )

    def _gaps(self) -> np.ndarray:
        rows, is_gap = self.rows, np.zeros(len(self.rows), bool)
        faults = []
        for key in ("observations", "actions", "rewards", "next_observations"):
            if (values := getattr(rows, key)) is None:
                continue
            is_bad = ~(np.abs(values) <= LARGEST).reshape(len(rows), -1)
            if key != "observations" or rows.next_observations is not None:
                is_bad[self.is_closing] = False
            if is_bad.any():
                is_gap |= is_bad.any(axis=1)
                place, entry = divmod(int(is_bad.argmax()), is_bad.shape[1])
                faults.append((place, entry, key))
        if not faults:
            return is_gap
        place, entry, key = min(faults, key=lambda fault: fault[0])
        fault = f"{rows.column(key, entry)} has {'no finite number' if rows.columns else 'NaN or infinity'}"
        fault += f" in {rows.row(place, key)}"
        starts = firsts(rows.has(MARKED | End.FILE) | self.is_closing) & ~self.is_closing
        if np.isnan(rows.rewards[starts]).all() and not self.options.late and (starts.sum() > 1 or is_gap.sum() == 1):
            late = "reward actions" if np.isnan(rows.actions[starts]).all() else "reward"
            raise rows.error(
                f"{fault}, and no episode's first row has a reward. If each row holds what led to its observation, "
                f"give --late {late}. If not, give --late nothing --gaps split."
            )
        if self.options.gaps == "refuse":
            raise rows.error(f"{fault}. Mend it, or give --gaps split to drop such rows and end an episode at each.")
        self._notes.say(rows.source, "Rows with a gap are dropped ({} in all).", is_gap.sum())
        return is_gap

    def _known_next_observations(self) -> np.ndarray:
        rows = self.rows
        if rows.next_observations is not None:
            resets = MARKED | End.FILE | (0 if rows.shows_ends else End.HORIZON)
            return ~rows.has(resets if self.options.resets == "same-step" else 0)
        is_cut_off = rows.has(End.FILE | End.GAP) if self.options.resets == "never" else rows.ends > 0
        is_cut_off &= ~self._is_closed
        return ~is_cut_off & before((np.abs(rows.observations) <= LARGEST).all(axis=1))
