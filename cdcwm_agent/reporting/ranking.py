"""The report's answer: one score for each method, over the benchmarks that the methods share."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.presets import lasting
from cdcwm_agent.reporting import adaptation, statistics
from cdcwm_agent.reporting.pooling import Record, grouped
from cdcwm_agent.reporting.tables import Cell, Table, number, over, repeated_rows, scaled, scored_ways, unchecked_note
from cdcwm_agent.reporting.titles import titles

PROTOCOLS = ("few_shot", "zero_shot")  # which are averaged; any other is ranked alone
SPLITS = (("id", "ood"), ("val",), ("train",))  # likewise
INTERVAL_NOTE = (
    "Intervals are 95%, from resampling seeds within each benchmark. With few seeds they are too narrow, and a method "
    "with one seed on any benchmark has none."
)


class Measure(NamedTuple):
    name: str
    ends: tuple[str, str]  # what 0 and 1 stand for
    note: str
    of: Callable[[dict[str, Any]], float | None]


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
    scaled,
)


class Way(NamedTuple):
    benchmark: str
    protocol: str
    split: str
    tasks: int  # how many of the split's were scored


Run = Mapping[Way, float]


@dataclass(frozen=True)
class Place:
    """One method in a ranking."""

    name: str
    is_privileged: bool
    scores: Mapping[str, Sequence[float]]  # by benchmark, then by seed

    @property
    def mean(self) -> float:
        return float(np.mean([np.mean(seeds) for seeds in self.scores.values()]))

    @functools.cached_property
    def interval(self) -> tuple[float, float] | None:
        by_benchmark = list(self.scores.values())
        return statistics.aggregates(by_benchmark)["Mean"][1:] if statistics.can_resample(by_benchmark) else None

    @property
    def runs(self) -> int:
        return sum(map(len, self.scores.values()))

    def differs_from(self, other: "Place") -> bool:
        """Resampling a few seeds gives intervals that are too narrow to decide this."""
        p_value = statistics.stratified_p_value(list(self.scores.values()), list(other.scores.values()))
        return p_value < 1 - statistics.CONFIDENCE


@dataclass(frozen=True)
class Ranking:
    records: Sequence[Record]  # all of one preset, ranked or not
    measure: Measure
    ways: Sequence[Way]
    places: Sequence[Place]  # best first

    @property
    def preset(self) -> str:
        return self.records[0].preset

    @property
    def benchmarks(self) -> list[str]:
        return list(self.places[0].scores)

    @property
    def weight(self) -> tuple[int, ...]:
        """A page opens with the ranking that says most."""
        first, scores = (
            self.ways[0],
            sum(len(place.scores[way.benchmark]) for place in self.places for way in self.ways),
        )
        is_real, compares = not self.preset.startswith("smoke"), len(self.places) > 1
        return (
            is_real,
            compares,
            first.split != "train",
            self.measure is ADAPTATION,
            first.protocol in PROTOCOLS,
            scores,
        )

    def meetings(self) -> set[tuple[str, tuple[str, str]]]:
        """Each benchmark, with each pair of methods."""
        pairs = itertools.combinations(sorted(place.name for place in self.places), 2)
        return set(itertools.product(self.benchmarks, pairs))

    @property
    def title(self) -> str:
        protocols = " and ".join(dict.fromkeys(way.protocol for way in self.ways))
        splits = " and ".join(dict.fromkeys(way.split for way in self.ways))
        scope = f"{over(self.benchmarks)}, preset {lasting(self.preset)}"
        return f"Mean {self.measure.name} under {protocols} on {splits}, {scope}"

    @property
    def note(self) -> str:
        words = f"Over {', '.join(self.benchmarks)}. {self.measure.note} {INTERVAL_NOTE}"
        return words + "".join(dict.fromkeys([*self._omissions(), *self._doubts()]))

    def _omissions(self) -> Iterator[str]:
        ranked, names = {place.name for place in self.places}, titles(self.records)
        repeats, counted = _repeats(self.records), {way[:3] for way in self.ways}
        others = dict.fromkeys(
            each.benchmark for each in self.records if each.benchmark not in self.benchmarks + repeats
        )
        every = itertools.product(self.benchmarks, dict.fromkeys((way.protocol, way.split) for way in self.ways))
        gaps = ["{} under {} on {}".format(name, *way) for name, way in every if (name, *way) not in counted]
        for words, absent in {
            "Benchmarks left out, since not every ranked method has such a score there": [*others, *gaps],
            "Left out so that no benchmark counts twice": repeats,
            "Methods left out, since they lack some of these scores": [names[n] for n in names if n not in ranked],
        }.items():
            if absent:
                yield f" {words}: {'; '.join(absent)}."
        expected = sum(each.name in ranked and each.benchmark in self.benchmarks for each in self.records)
        if lacking := expected - sum(place.runs for place in self.places):
            yield f" Runs of the ranked methods that are missing, or lack some of these scores: {lacking}."

    def _doubts(self) -> Iterator[str]:
        rows = grouped(self.records, lambda each: each.benchmark)
        for benchmark, protocol, split, _ in self.ways:
            yield unchecked_note(rows[benchmark], split)
            if self.measure is ADAPTATION:
                yield adaptation.doubts(benchmark, rows[benchmark], protocol, split)

    @property
    def verdict(self) -> str:
        """Privileged methods do not compete with the others."""
        names = titles(self.records)
        best, *rivals = [place for place in self.places if not place.is_privileged] or self.places
        scope = f"{over(self.benchmarks)} at the preset {lasting(self.preset)}".replace("over", "Over", 1)
        if not rivals:
            return f"{scope}, {names[best.name]} has a mean {self.measure.name} of {number(best.mean, 2)}."
        leaders = [names[place.name] for place in (best, *rivals) if place.mean == best.mean]
        field = f"{len(rivals) + 1} methods" + (
            f", out of this preset's {len(names)}" if len(names) > len(rivals) + 1 else ""
        )
        words = f"{scope}, we can compare {field}. The highest mean {self.measure.name} is {number(best.mean, 2)}"
        if len(leaders) > 1:
            return f"{words}, which these share: {'; '.join(leaders)}."
        words += f", by {leaders[0]}."
        untested = [names[place.name] for place in rivals if not (best.interval and place.interval)]
        close = [
            names[place.name] for place in rivals if best.interval and place.interval and not best.differs_from(place)
        ]
        if len(untested) == len(rivals):
            return f"{words} There are too few seeds to say whether that lead is real."
        if close:
            words += f" A t-test over seeds cannot tell it from: {'; '.join(close)}."
        else:
            words += f" A t-test over seeds tells it from {'some' if untested else 'each'} of the others, at p < 0.05."
        return words + (f" These have too few seeds for the test: {'; '.join(untested)}." if untested else "")

    def table(self, count: int) -> Table:
        header = ["Method", "Mean", "95% interval", "Runs"]
        table = Table(f"{self.preset}-ranking-{count}", self.title, self.note, header)
        for place in self.places:
            interval = "–" if place.interval is None else " to ".join(number(end, 2) for end in place.interval)
            table.rows.append(list(map(Cell, (place.name, number(place.mean, 2), interval, str(place.runs)))))
            low, high = place.interval or (None, None)
            table.numbers.append(
                {"method": place.name, "measure": self.measure.name, "mean": place.mean, "low": low, "high": high}
                | {"runs": place.runs, "benchmarks": " ".join(place.scores)}
            )
        return table


def rankings(records: Sequence[Record]) -> list[Ranking]:
    """For one preset, weightiest first. Each further one lets two methods meet on a benchmark for the first time."""
    repeats = _repeats(records)
    counted = [each for each in records if each.benchmark not in repeats]
    protocols = dict.fromkeys(PROTOCOLS if name in PROTOCOLS else (name,) for name, _ in scored_ways(counted))
    candidates = [
        ranking
        for measure, together, splits in itertools.product((ADAPTATION, SCALED), protocols, SPLITS)
        for ranking in _candidates(records, measure, _runs(counted, measure, together, splits))
    ]
    kept, met = list[Ranking](), set[tuple[str, tuple[str, str]]]()
    for ranking in sorted(candidates, key=lambda each: each.weight, reverse=True):
        if not kept or not ranking.meetings() <= met:
            kept.append(ranking)
            met |= ranking.meetings()
    return kept


def _repeats(records: Sequence[Record]) -> list[str]:
    return repeated_rows([each for each in records if each.results])


def _runs(
    records: Sequence[Record], measure: Measure, protocols: Sequence[str], splits: Sequence[str]
) -> dict[str, list[Run]]:
    """By method, those that have any such score."""
    runs: dict[str, list[Run]] = {}
    for record in records:
        scores = {
            Way(record.benchmark, protocol, split, len(entry["tasks"])): score
            for protocol, split in itertools.product(protocols, splits)
            if (entry := record.entry(protocol, split)) and (score := measure.of(entry)) is not None
        }
        if scores:
            runs.setdefault(record.name, []).append(scores)
    return runs


def _candidates(records: Sequence[Record], measure: Measure, runs: Mapping[str, Sequence[Run]]) -> Iterator[Ranking]:
    """Methods meet only in ways that all of them were scored in: those of one method, of two, or of all."""
    every_way = list(dict.fromkeys(way for own in runs.values() for run in own for way in run))
    covered = dict.fromkeys(ways for own in runs.values() for ways in _coverages(own))
    overlaps = (first & second for first, second in itertools.combinations(covered, 2))
    privileged = {each.name for each in records if each.privileged}
    for shared in filter(None, dict.fromkeys([*covered, *overlaps, frozenset(every_way).intersection(*covered)])):
        ways = [way for way in every_way if way in shared]
        means = {name: _seed_means(own, ways) for name, own in runs.items()}
        if places := [Place(name, name in privileged, own) for name, own in means.items() if all(own.values())]:
            yield Ranking(records, measure, ways, sorted(places, key=lambda place: -place.mean))


def _coverages(runs: Sequence[Run]) -> tuple[frozenset[Way], frozenset[Way]]:
    """The ways that any of a method's seeds was scored in, and those that all on that benchmark were."""
    of_any = frozenset(way for run in runs for way in run)
    lacking = {way for run in runs for way in of_any - run.keys() if way.benchmark == next(iter(run)).benchmark}
    return of_any, of_any - lacking


def _seed_means(runs: Sequence[Run], ways: Sequence[Way]) -> dict[str, list[float]]:
    """By benchmark, for the seeds that were scored in all of its ways."""
    means = {}
    for benchmark in dict.fromkeys(way.benchmark for way in ways):
        own = [way for way in ways if way.benchmark == benchmark]
        means[benchmark] = [float(np.mean([run[way] for way in own])) for run in runs if run.keys() >= set(own)]
    return means
