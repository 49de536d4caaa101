"""What an update can ask for. Each request draws tensors of a fixed shape, for the tasks in `batch.tasks`."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cdcwm_agent.data.store import Store, Transitions, Windows, below, running_totals

POOR_FAVOUR = -16.0  # of which the worst eighth of a task's episodes gets 86%


class Batch(SimpleNamespace):
    """What one step has drawn so far, by name, and what its earlier updates have left for later ones.

    `fixed_shapes` is False only where reading a size back from a tensor is free, which is on a CPU.
    """

    fixed_shapes: bool


# Equal requests must draw alike, so ours are frozen dataclasses.
Request = Callable[[Store, Batch], Any]


@dataclass(frozen=True)
class Tasks:
    """(task,) indices of training tasks. With `distinct`, a task repeats only once all have been drawn."""

    count: int
    distinct: bool = False

    def __call__(self, data: Store, batch: Batch) -> Tensor:
        return data.draw_tasks(self.count, self.distinct)


@dataclass(frozen=True)
class Contexts:
    """(task, size) transitions in no order, from all of a task's data or from that many of its `episodes`.

    The first `poor_share` of the tasks get `poor_episodes` of their worst episodes instead.
    """

    size: int
    episodes: int = 0
    poor_share: float = 0.0
    poor_episodes: int = 1

    def __call__(self, data: Store, batch: Batch) -> Transitions:
        poor = round(self.poor_share * len(batch.tasks))
        usual = data.transitions(batch.tasks[poor:], self.size, self.episodes)
        if not poor:
            return usual
        return data.transitions(batch.tasks[:poor], self.size, self.poor_episodes, POOR_FAVOUR).joined(usual)


@dataclass(frozen=True)
class InnerWindows:
    """(horizon, task, count) windows, uniform over the places where they fit inside an episode."""

    count: int
    horizon: int

    def __call__(self, data: Store, batch: Batch) -> Windows:
        return data.windows(batch.tasks, self.count, self.horizon)


@dataclass(frozen=True)
class OnwardWindows:
    """(horizon, task, count) windows that start at any transition. `favour` prefers episodes with high returns."""

    count: int
    horizon: int
    favour: float = 0.0

    def __call__(self, data: Store, batch: Batch) -> Windows:
        return data.windows_at(*data.draw_steps(batch.tasks, self.count, self.favour), self.horizon)


@dataclass(frozen=True)
class WholeEpisodes:
    """(step, task): `count` episodes of each task, joined end to end and padded."""

    count: int = 1

    def __call__(self, data: Store, batch: Batch) -> Windows:
        episodes = data.draw_episodes(batch.tasks, self.count).T
        return data.consecutive(episodes, self.count * data.longest if batch.fixed_shapes else None)


class History(NamedTuple):
    """(step, task) each. `times` counts steps within an episode, so it is 0 where a new one begins."""

    windows: Windows
    times: Tensor


@dataclass(frozen=True)
class Histories:
    """`length` consecutive steps of each task's data, in the dataset's order and across the ends of episodes."""

    length: int

    def __call__(self, data: Store, batch: Batch) -> History:
        before, tasks = running_totals(data.lengths), batch.tasks
        first, end = before[data.first_episodes[tasks]], before[data.first_episodes[tasks + 1]]
        start = first + below((end - first - self.length + 1).clamp(min=1), tasks.shape)
        wanted = start + torch.arange(self.length, device=tasks.device)[:, None]
        steps = torch.minimum(wanted, end - 1)
        episodes = torch.searchsorted(before, steps, right=True) - 1
        times = steps - before[episodes]
        return History(
            data.windows_at(episodes, times, 1).map(lambda part: part[0])._replace(valid=wanted < end), times
        )


@dataclass(frozen=True)
class SupportAndQuery:
    """(task, support) transitions to adapt on and (task, query) to be judged on, from two episodes of the task.

    The episodes differ unless the task has only one.
    """

    support: int
    query: int

    def __call__(self, data: Store, batch: Batch) -> tuple[Transitions, Transitions]:
        first, count = data.first_episodes[batch.tasks, None], data.first_episodes.diff()[batch.tasks, None]
        one = below(count, count.shape)
        other = (one + 1 + below((count - 1).clamp(min=1), count.shape)) % count
        return data.within(first + one, self.support), data.within(first + other, self.query)


@dataclass(frozen=True)
class Labelled:
    """(task, count) transitions, and by name each of the method's `columns` at their first observations."""

    count: int
    favour: float = 0.0

    def __call__(self, data: Store, batch: Batch) -> tuple[Transitions, dict[str, Tensor]]:
        rows = data.draw_rows(batch.tasks, self.count, self.favour)
        return data.at(rows), {name: column[rows] for name, column in data.columns.items()}
