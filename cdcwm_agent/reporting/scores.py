"""The one table of scores behind rankings and aggregates: a line for each run, and a column for each way of scoring."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.rows import Record, grouped
from cdcwm_agent.runs.freshness import Standing


class Measure(NamedTuple):
    name: str
    ends: tuple[str, str]  # what 0 and 1 stand for
    note: str
    of: Callable[[dict[str, Any]], float | None]


def _scaled(entry: dict[str, Any]) -> float | None:
    if entry["success"] is not None:
        return entry["success"]
    low, high = entry["random_return"], entry["expert_return"]
    return None if low is None or high is None or high <= low else (entry["return"] - low) / (high - low)


ADAPTATION = Measure(
    "adaptation score",
    ("floor", "teacher"),
    "0 is the floor, the best return that ignores the task, and 1 is the return of a teacher who is told the task.",
    lambda entry: entry[SCORE],
)
SCALED = Measure(
    "scaled score",
    ("random actions, or no success", "teacher, or every success"),
    "This is no adaptation score, so a high one does not show that a method adapts. It is the success "
    "rate where there is one, and otherwise the return scaled from random actions (0) to the teacher (1).",
    _scaled,
)


class Way(NamedTuple):
    benchmark: str
    protocol: str
    split: str
    tasks: int  # how many of the split's were scored


@dataclass(frozen=True)
class Place:
    """One method's scores in some ways."""

    name: str
    is_privileged: bool
    scores: Mapping[str, Sequence[float]]  # by benchmark, then by seed

    @functools.cached_property
    def mean(self) -> float:
        return statistics.AGGREGATES["Mean"](self.seeds)

    @functools.cached_property
    def interval(self) -> tuple[float, float] | None:
        half = statistics.half_interval(*self.seeds)
        return None if half is None else (self.mean - half, self.mean + half)

    @property
    def seeds(self) -> list[Sequence[float]]:
        return list(self.scores.values())

    @property
    def has_one_seed(self) -> bool:
        return min(map(len, self.seeds)) == 1

    @property
    def runs(self) -> int:
        return sum(map(len, self.seeds))


class ScoreTable:
    """For the records of one preset. Methods meet only in ways that all of them were scored in."""

    def __init__(
        self, records: Sequence[Record], measure: Measure, protocols: Sequence[str], splits: Sequence[str]
    ) -> None:
        self.records, self.measure, self.repeats = records, measure, _repeated_rows(records)
        self._runs: dict[str, dict[str, list[dict[Way, float]]]] = {}  # by method, then by benchmark
        self._ways: dict[Way, Any] = {}
        self._privileged = {each.name for each in records if each.privileged}
        for record in records:
            scores = {
                Way(record.benchmark, protocol, split, len(entry["tasks"])): score
                for protocol, split in itertools.product(protocols, splits)
                if (entry := record.entry(protocol, split)) and (score := measure.of(entry)) is not None
            }
            if scores and record.benchmark not in self.repeats:
                self._runs.setdefault(record.name, {}).setdefault(record.benchmark, []).append(scores)
                self._ways |= scores

    def coverages(self) -> list[frozenset[Way]]:
        """For each method, the ways that any of its seeds was scored in, and those that all on a benchmark were."""
        found = (
            frozenset(way for seeds in own.values() for way in combined(*map(set, seeds)))
            for own in self._runs.values()
            for combined in (set.union, set.intersection)
        )
        return list(filter(None, dict.fromkeys(found)))

    def in_order(self, ways: frozenset[Way]) -> list[Way]:
        return [way for way in self._ways if way in ways]

    def places(self, ways: Sequence[Way]) -> Iterator[Place]:
        """Of the methods that have, on every benchmark, a seed that was scored in all of its ways."""
        by_benchmark = grouped(ways, lambda way: way.benchmark)
        for name, own in self._runs.items():
            means = {
                benchmark: [
                    float(np.mean([run[way] for way in its])) for run in own.get(benchmark, ()) if run.keys() >= {*its}
                ]
                for benchmark, its in by_benchmark.items()
            }
            if all(means.values()):
                yield Place(name, name in self._privileged, means)


def _repeated_rows(records: Sequence[Record]) -> list[str]:
    """Of a benchmark with several rows, all but the one that alone is current."""
    repeats = []
    for same in grouped((each for each in records if each.results), lambda each: each.namespace).values():
        if len(rows := grouped(same, lambda each: each.benchmark)) > 1:
            current = [name for name, row in rows.items() if all(each.standing is Standing.CURRENT for each in row)]
            if len(current) > 1:
                current = [name for name in current if rows[name][0].mujoco == version("mujoco")]
            repeats += [name for name in rows if current != [name]]
    return repeats
