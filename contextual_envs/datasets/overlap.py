"""Whether a held-out task repeats steps of a training task, judged by their numbers alone.

Equal steps are evidence only as far as chance cannot explain them. So a step counts once however often it recurs, and
not at all while the plant rests or while two episodes merely start alike. The coarser the numbers, the more it takes.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

FINE_STEPS = 8  # in any order, where observations never recur; a whole episode counts however short it is
ROUNDED_STEPS = 16  # in one unbroken run, where they do
GRID_STEPS = 64  # likewise, where observations and actions have only a few levels
GRID_LEVELS = 32
ALIKE_START = 64  # steps that two logged episodes may share before they part
REMEDY = "Take those steps out of one of the two splits. If they come from a simulator, give each task its own seeds."


class Task(NamedTuple):
    """Each episode is (T + 1 observations, T actions, T rewards), as numbers of any type."""

    name: str
    episodes: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]
    is_simulated: bool = False  # one seed may then give two tasks the same episode, for as long as neither matters


class Overlap(NamedTuple):
    held_out: str
    episode: int  # of the held-out task, counting from 0 those that have steps
    train: str
    train_episode: int

    def __str__(self) -> str:
        return (
            f"{self.held_out} is held out, but its episode {self.episode} repeats steps of episode "
            f"{self.train_episode} of the training task {self.train}"
        )


def overlaps(train: Iterable[Task], held_out: Iterable[Task]) -> list[Overlap]:
    """At most one for each held-out task. Each task is read once, and only one task's numbers are held at a time."""
    held = [_HeldOut(task, table) for task in held_out if (table := _table(task))]
    if not held:
        return []
    owners = np.repeat(np.arange(len(held)), [len(each.telling) for each in held])
    steps = np.concatenate([each.telling for each in held])
    marks, firsts = np.unique(np.concatenate([each.marks[each.telling] for each in held]), return_index=True)
    found: dict[int, Overlap] = {}
    for task in train if len(marks) else ():
        if not (table := _table(task)):
            continue
        trained = _Steps(task, table)
        places = np.searchsorted(marks, trained.marks).clip(max=len(marks) - 1)
        theirs = np.flatnonzero(marks[places] == trained.marks)
        matches = firsts[places[theirs]]
        order = np.argsort(matches, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(owners[matches[order]])) + 1) if len(order) else ():
            owner = int(owners[matches[group[0]]])
            if owner not in found and (overlap := held[owner].copied(steps[matches[group]], trained, theirs[group])):
                found[owner] = overlap
    return [found[owner] for owner in sorted(found)]


def _table(task: Task) -> tuple[np.ndarray, ...] | None:
    """Its observations, actions and rewards as rows, and its episodes' lengths."""
    if not (episodes := [episode for episode in task.episodes if len(episode[2])]):
        return None
    with np.errstate(over="ignore"):
        observations, actions, rewards = (
            np.concatenate([np.reshape(each, (len(each), -1)) for each in parts], dtype=np.float32, casting="unsafe")
            for parts in zip(*episodes, strict=True)
        )
    return observations, actions, rewards, np.array([len(episode[2]) for episode in episodes])


def _hashes(rows: np.ndarray, seed: int) -> np.ndarray:
    """64 bits for each row of float32s."""
    factors = np.random.default_rng(seed).integers(2**64, size=rows.shape[1], dtype=np.uint64)
    blocks = np.array_split(rows, 1 + rows.size // 2**18)
    sums = np.concatenate([(block + np.float32(0)).view(np.uint32) @ factors for block in blocks])  # −0 + 0 is 0
    return (sums ^ (sums >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)


class _Steps:
    """A task's steps as hashes. Two stretches are equal if the running sums of those grow alike along both."""

    def __init__(self, task: Task, table: tuple[np.ndarray, ...]) -> None:
        observations, actions, rewards, lengths = table
        self.name, self.lengths, self.firsts = task.name, lengths, lengths.cumsum() - lengths
        rows = np.arange(len(rewards)) + np.repeat(np.arange(len(lengths)), lengths)
        seen = _hashes(observations, 0)
        self.openings = seen[rows[self.firsts]]
        self.marks = seen[rows] + _hashes(actions, 1) + _hashes(rewards, 2) + np.uint64(3) * seen[rows + 1]
        self.sums = np.concatenate([np.zeros(1, np.uint64), self.marks.cumsum()])
        # Where a log is cut, an episode's last observation is either the next one's first, or a row of its own.
        self.routes = seen[rows].cumsum(), seen.cumsum()[rows]
        self.wholes = self.beginnings(np.arange(len(lengths)), lengths)

    def episodes(self, steps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, steps, side="right") - 1

    def beginnings(self, episodes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """A hash of the first so many steps of each."""
        return self.sums[self.firsts[episodes] + lengths] - self.sums[self.firsts[episodes]]


class _HeldOut(_Steps):
    def __init__(self, task: Task, table: tuple[np.ndarray, ...]) -> None:
        super().__init__(task, table)
        observations, actions, rewards, lengths = table
        done, episodes = _hashes(actions, 1), self.episodes(np.arange(len(actions)))
        # Evenly spaced numbers look like a grid's, but a grid world has too few actions for a new one at every step.
        kinds = np.bincount(episodes[np.unique(done + episodes.astype(np.uint64), return_index=True)[1]])
        is_varied = kinds >= np.maximum(FINE_STEPS, 0.9 * lengths)
        self.is_simulated, most_levels = task.is_simulated, np.inf if task.is_simulated else GRID_LEVELS
        has_levels = all(_has_levels(column, most_levels) for column in (*observations.T, *actions.T))
        self.is_grid = has_levels and is_varied.mean() < 0.5
        counts = np.array([len(np.unique(column)) for column in observations.T])
        is_reading = counts > 2  # and not a constant or a switch
        self.is_fine = not self.is_grid and is_reading.any() and (counts[is_reading] > 0.9 * len(rewards)).all()
        has_fine_actions = not self.is_grid and len(np.unique(done)) > 0.9 * len(done)
        self.is_unique = is_varied | self.is_fine | has_fine_actions  # the episodes that chance cannot repeat whole
        least, most = (each.reduceat(rewards[:, 0], self.firsts) for each in (np.minimum, np.maximum))
        self.is_unrewarded = (least == most) & np.where(lengths > 1, most <= 0, most == 0)  # a fixed cost at most

        # Resting plants agree on the clock and the weather, but their actions and some of their readings stand still.
        moves = (observations[1:] != observations[:-1])[:, is_reading].all(axis=1)
        moves = np.delete(moves, (lengths + 1).cumsum()[:-1] - 1)
        acts, earns = (np.append(True, (each[1:] != each[:-1]).any(axis=1)) for each in (actions, rewards))
        self.telling = np.flatnonzero(acts | (earns & moves))

    def copied(self, ours: np.ndarray, trained: _Steps, theirs: np.ndarray) -> Overlap | None:
        """The steps `ours`, in order, equal the steps `theirs` of a training task."""
        counts = ~self._start_alike(ours, trained, theirs)
        ours, theirs = ours[counts], theirs[counts]
        if not len(ours):
            return None
        if self.is_fine and len(np.unique(ours)) >= FINE_STEPS:
            return self._at(ours[0], trained, theirs[0])
        is_whole = self.wholes[self.episodes(ours)] == trained.wholes[trained.episodes(theirs)]
        if (is_whole := is_whole & (self.is_unique[self.episodes(ours)] | self._is_part_of(trained))).any():
            return self._at(ours[is_whole][0], trained, theirs[is_whole][0])
        for our_route, their_route in zip(self.routes, trained.routes, strict=True):
            _, starts, sizes = np.unique(our_route[ours] - their_route[theirs], return_index=True, return_counts=True)
            if sizes.max() >= (GRID_STEPS if self.is_grid else ROUNDED_STEPS):
                return self._at(ours[starts[sizes.argmax()]], trained, theirs[starts[sizes.argmax()]])
        return None

    def _is_part_of(self, trained: _Steps) -> bool:
        """Whether it is a log of several episodes, all of which the training task holds."""
        is_log = not self.is_simulated and len(set(self.wholes[~self.is_unrewarded])) > 1
        return is_log and bool(np.isin(self.wholes, trained.wholes).all())

    def _start_alike(self, ours: np.ndarray, trained: _Steps, theirs: np.ndarray) -> np.ndarray:
        """For each pair of equal steps, whether a shared start or seed explains it."""
        here, there = self.episodes(ours), trained.episodes(theirs)
        times, common = ours - self.firsts[here], np.minimum(self.lengths[here], trained.lengths[there])
        in_step = times == theirs - trained.firsts[there]
        do_part = self.beginnings(here, common) != trained.beginnings(there, common)
        pairs = set(zip(here[in_step & do_part].tolist(), there[in_step & do_part].tolist(), strict=True))
        if self.is_simulated or self.is_grid or any(self._share_a_seed(one, trained, other) for one, other in pairs):
            return in_step & (do_part | self.is_unrewarded[here])
        return in_step & do_part & (times < ALIKE_START) & (self.openings[here] == trained.openings[there])

    def _share_a_seed(self, here: int, trained: _Steps, there: int) -> bool:
        """Whether two episodes move alike throughout and earn otherwise, as in two tasks of one simulator."""
        steps = np.arange(min(self.lengths[here], trained.lengths[there]))
        ours, theirs = self.firsts[here] + steps, trained.firsts[there] + steps
        move_alike = np.array_equal(np.diff(self.routes[0][ours]), np.diff(trained.routes[0][theirs]))
        return move_alike and (self.marks[ours] != trained.marks[theirs]).sum() > 1  # one may be an edited cell

    def _at(self, ours: np.ndarray, trained: _Steps, theirs: np.ndarray) -> Overlap:
        return Overlap(self.name, int(self.episodes(ours)), trained.name, int(trained.episodes(theirs)))


def _has_levels(column: np.ndarray, most: float) -> bool:
    """Whether its values lie on at most so many evenly spaced levels."""
    values = np.unique(column).astype(float)
    levels = (values - values[0]) / np.diff(values).min(initial=np.inf)
    return bool(levels[-1] < min(most, 1000) and np.allclose(levels, levels.round(), rtol=0, atol=0.01))
