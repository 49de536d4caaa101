"""The report's answer: one score for each method, over the benchmarks that the methods share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.pooling import Record, grouped
from cdcwm_agent.reporting.tables import Cell, Table, number, over, repeated_rows, scaled, scored_ways, unchecked_note

PROTOCOLS = ("few_shot", "zero_shot")
SPLITS = (("id", "ood"), ("val",), ("train",))  # the first of these that any run was scored on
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
    "These benchmarks have no adaptation score, so a high score does not show that a method adapts. It is the success "
    "rate where there is one, and otherwise the return scaled from random actions (0) to the teacher (1).",
    scaled,
)


class Way(NamedTuple):
    benchmark: str
    protocol: str
    split: str


@dataclass(frozen=True)
class Place:
    """One method in a ranking."""

    name: str
    is_privileged: bool
    scores: Mapping[str, Sequence[float]]  # by benchmark, then by seed
    mean: float
    interval: tuple[float, float] | None

    @classmethod
    def of(cls, name: str, is_privileged: bool, scores: Mapping[str, Sequence[float]]) -> "Place":
        mean, low, high = statistics.aggregates(list(scores.values()))["Mean"]
        return cls(name, is_privileged, scores, mean, (low, high) if min(map(len, scores.values())) > 1 else None)

    @property
    def runs(self) -> int:
        return sum(map(len, self.scores.values()))

    def differs_from(self, other: "Place") -> bool:
        """Resampling a few seeds gives intervals that are too narrow to decide this."""
        p_value = statistics.stratified_p_value(list(self.scores.values()), list(other.scores.values()))
        return p_value < 1 - statistics.CONFIDENCE


@dataclass(frozen=True)
class Ranking:
    preset: str
    measure: Measure
    ways: Sequence[Way]
    places: Sequence[Place]  # best first
    left_out: str

    @property
    def weight(self) -> tuple[bool, bool, int]:
        """A page opens with the ranking that says most."""
        return self.measure is ADAPTATION, len(self.places) > 1, sum(place.runs for place in self.places)

    @property
    def title(self) -> str:
        protocols, splits = (" and ".join(dict.fromkeys(names)) for names in list(zip(*self.ways, strict=True))[1:])
        benchmarks = over(self.places[0].scores)
        return f"Mean {self.measure.name} under {protocols} on {splits}, {benchmarks}, preset {self.preset}"

    @property
    def note(self) -> str:
        benchmarks = ", ".join(self.places[0].scores)
        return f"Over {benchmarks}. {self.measure.note} {INTERVAL_NOTE}{self.left_out}"

    def verdict(self, titles: Mapping[str, str]) -> str:
        """Privileged methods do not compete."""
        best, *others = [place for place in self.places if not place.is_privileged] or self.places[:1]
        words = f"{titles[best.name]} has {'the highest' if others else 'a'} mean {self.measure.name}"
        words += f"{',' if others else ' of'} {number(best.mean, 2)}"
        words += ", among the methods without privileges." if best is not self.places[0] else "."
        if not others:
            return words
        if best.interval is None or any(place.interval is None for place in others):
            return f"{words} There are too few seeds to say whether that lead is real."
        if close := [titles[place.name] for place in others if not best.differs_from(place)]:
            return f"{words} A t-test over seeds cannot tell it from: {'; '.join(close)}."
        return f"{words} A t-test over seeds tells it from every rival, at p < 0.05."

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
    """For one preset, weightiest first. Methods meet only where all have scores, so each such set gets a ranking."""
    chosen = _headline_ways(scored_ways(records))
    scored = [each for each in records if any(each.entry(*way) for way in chosen)]
    repeats = repeated_rows(scored)
    counted = [each for each in scored if each.benchmark not in repeats]
    for measure in (ADAPTATION, SCALED):
        if found := sorted(_rankings(records, counted, chosen, measure), key=lambda each: each.weight, reverse=True):
            return [found[0], *(each for each in found[1:] if len(each.places) > 1)]
    return []


def _headline_ways(ways: list[tuple[str, str]]) -> list[tuple[str, str]]:
    ways = next(filter(None, ([way for way in ways if way[1] in splits] for splits in SPLITS)), [])
    return [way for way in ways if way[0] in PROTOCOLS] or ways


def _rankings(
    records: Sequence[Record], counted: Sequence[Record], chosen: Sequence[tuple[str, str]], measure: Measure
) -> Iterator[Ranking]:
    def scores(record: Record) -> dict[Way, float]:
        entries = {Way(record.benchmark, *way): record.entry(*way) for way in chosen}
        return {way: score for way, entry in entries.items() if entry and (score := measure.of(entry)) is not None}

    runs = {name: list(map(scores, own)) for name, own in grouped(counted, lambda each: each.name).items()}
    every_way = list(dict.fromkeys(way for own in runs.values() for run in own for way in run))
    covered = list(filter(None, (frozenset(way for run in own for way in run) for own in runs.values())))
    privileged = {each.name for each in records if each.privileged}
    for shared in filter(None, dict.fromkeys([*covered, frozenset(every_way).intersection(*covered)])):
        ways = [way for way in every_way if way in shared]
        means = {name: _seed_means(own, ways) for name, own in runs.items()}
        places = [Place.of(name, name in privileged, own) for name, own in means.items() if all(own.values())]
        if places:
            places.sort(key=lambda place: -place.mean)
            yield Ranking(records[0].preset, measure, ways, places, _left_out(records, ways, places))


def _seed_means(runs: Sequence[Mapping[Way, float]], ways: Sequence[Way]) -> dict[str, list[float]]:
    """By benchmark, for the seeds that were scored in all of its ways."""
    means = {}
    for benchmark in dict.fromkeys(way.benchmark for way in ways):
        own = [way for way in ways if way.benchmark == benchmark]
        means[benchmark] = [float(np.mean([run[way] for way in own])) for run in runs if run.keys() >= set(own)]
    return means


def _left_out(records: Sequence[Record], ways: Sequence[Way], places: Sequence[Place]) -> str:
    ranked, names = places[0].scores, {place.name for place in places}
    inside = [each for each in records if each.benchmark in ranked and each.name in names]
    every = dict.fromkeys(way[1:] for way in ways)
    gaps = [f"{name} under {p} on {s}" for name in ranked for p, s in every if Way(name, p, s) not in ways]
    absent = [*dict.fromkeys(each.benchmark for each in records if each.benchmark not in ranked), *gaps]
    note = f" Left out, for want of such scores from all these methods: {'; '.join(absent)}." if absent else ""
    if unranked := len({each.name for each in records} - names):
        note += f" Methods that lack some of these scores, and are not ranked here: {unranked}."
    if lacking := len(inside) - sum(place.runs for place in places):
        note += f" Runs of these methods that are missing, or lack some of these scores: {lacking}."
    splits = dict.fromkeys(way.split for way in ways)
    return note + "".join(dict.fromkeys(unchecked_note(inside, split) for split in splits))
