"""Choosing a few tasks or episodes that stand for all of them. A larger choice holds every smaller one.

Runs are resumed and pooled by these choices, so they never change. Integers keep them alike on every machine.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import minari
import numpy as np

from cdcwm_agent.data import task_parameters
from cdcwm_agent.data.tasks import once_per_dataset

GOLDEN_MILLIONTHS = 618_034  # of all strides around a circle, this share leaves the most even gaps

Column = tuple[float | str, ...]  # one parameter's value in each task


def spread_places(total: int, count: int) -> list[int]:
    """`count` of range(total), in order."""
    return sorted(_spread_order(total)[:count])


def _spread_order(total: int) -> list[int]:
    """All of range(total): the last, the first, and then by strides of about the golden share of the range.

    A stride that had a factor in common with `total` could keep only one of two behaviours that take turns.
    """
    strides = sorted(range(1, total + 1), key=lambda each: abs(1_000_000 * each - GOLDEN_MILLIONTHS * total))
    stride = next(each for each in strides if math.gcd(each, total) == 1)
    return list(dict.fromkeys([total - 1, 0, *((total - 1 - step * stride) % total for step in range(total))]))


def spread_datasets(datasets: Sequence[minari.MinariDataset], count: int) -> list[int]:
    return spread_tasks(list(map(_parameters, datasets)), count)


def spread_tasks(parameters: Sequence[Any], count: int) -> list[int]:
    """The places of `count` tasks, in order. If no parameter tells the tasks apart, their places stand in for one."""
    rows = list(map(task_parameters.entries, parameters))
    columns = (tuple(row.get(name) for row in rows) for name in rows[0])
    varying: Any = tuple(each for each in columns if task_parameters.is_usable(each) and len(set(each)) > 1)
    return sorted(_representatives(varying or (tuple(range(len(rows))),), count))


@once_per_dataset
def _parameters(dataset: minari.MinariDataset) -> Any:
    return dataset.storage.metadata.get("context")


@functools.lru_cache(maxsize=64)  # a sweep asks for each of its runs
def _representatives(columns: tuple[Column, ...], count: int) -> tuple[int, ...]:
    """Each is the task that brings those chosen nearest to all of them in energy distance (Mak and Joseph, 2018).

    That favours a task that is close to the whole set, and far from those chosen before it.
    """
    total = len(columns[0])
    ranks = np.stack(list(map(_doubled_ranks, columns)), 1)
    is_word = np.array([isinstance(column[0], str) for column in columns])

    def distances(task: int) -> np.ndarray:
        gaps = ranks - ranks[task]
        gaps = np.where(is_word & (gaps != 0), 2 * total, gaps)  # two words are as far apart as numbers get
        return (1024 * np.sqrt(np.square(gaps).sum(1))).astype(np.int64)

    to_all, to_chosen = np.array([distances(task).sum() for task in range(total)]), np.zeros(total, np.int64)
    # Among equals, such as tasks that are only names, the first of a list would often be akin.
    preference = np.array(_spread_order(total))
    chosen: list[int] = []
    while len(chosen) < min(count, total):
        costs = (len(chosen) + 1) * to_all - total * to_chosen
        costs[chosen] = np.iinfo(np.int64).max
        chosen.append(int(preference[costs[preference].argmin()]))
        to_chosen += distances(chosen[-1])
    return tuple(chosen)


def _doubled_ranks(column: Column) -> np.ndarray:
    """Ranks have no units. Equal values share their mean rank, which doubling makes whole."""
    ordered = np.sort(column)
    return np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
