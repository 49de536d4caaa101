"""The report's answer: one score for each method, over the benchmarks that the methods share."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from cdcwm_agent.presets import lasting
from cdcwm_agent.reporting import adaptation, statistics
from cdcwm_agent.reporting.choice import EVERY_METHOD, Choice
from cdcwm_agent.reporting.pairs import Pair, p_text, pairs
from cdcwm_agent.reporting.rows import Record, grouped
from cdcwm_agent.reporting.scores import ADAPTATION, SCALED, Place, ScoreTable, Way
from cdcwm_agent.reporting.tables import Cell, Table, number, scored_ways, unchecked_note
from cdcwm_agent.reporting.titles import plain, titles
from cdcwm_agent.runs.config import path_text

PROTOCOLS = ("few_shot", "zero_shot")  # which are averaged; any other is ranked alone
SPLITS = (("id", "ood"), ("val",), ("train",))  # likewise
INTERVAL_NOTE = "The mean has a 95% t-interval over seeds, unless some benchmark has one seed, or no seeds differ."
UNEVEN_NOTE = " The IQM pools all runs, so it gives more weight to the benchmarks where a method has more seeds."
PAIRS_NOTE = (
    "Each pair is tested in the first ranking that has both, by Welch's t-test over seeds. p has Holm's correction for "
    "all tests of that ranking, and needs two seeds on every benchmark. P(better) is the probability that a run of the "
    "first method beats a run of the second, on a benchmark that is drawn at random."
)


class Ranking:
    def __init__(self, scores: ScoreTable, ways: frozenset[Way]) -> None:
        self.records, self.measure, self._repeats = scores.records, scores.measure, scores.repeats
        self.preset, self.ways = self.records[0].preset, scores.in_order(ways)
        self.benchmarks = list(dict.fromkeys(way.benchmark for way in self.ways))
        self.places = sorted(scores.places(self.ways), key=lambda place: -place.mean)

    @property
    def weight(self) -> tuple[int, ...]:
        """A page opens with the ranking that says most."""
        is_real, compares, first = not self.preset.startswith("smoke"), len(self.places) > 1, self.ways[0]
        count = sum(len(place.scores[way.benchmark]) for place in self.places for way in self.ways)
        published = {each.is_published for each in self._counted}
        usual = first.split != "train", self.measure is ADAPTATION, first.protocol in PROTOCOLS
        return is_real, False in published, True in published, compares, *usual, count

    @functools.cached_property
    def pairs(self) -> dict[tuple[str, str], Pair]:
        return pairs(self.places)

    @property
    def tests(self) -> int:
        """How many pairs have a p-value, which is the number that Holm's correction allows for."""
        return sum(pair.p_value is not None for pair in self.pairs.values()) // 2

    @property
    def names(self) -> list[str]:
        return [place.name for place in self.places]

    @property
    def competitors(self) -> list[Place]:
        """Privileged methods do not compete with the others."""
        return [place for place in self.places if not place.is_privileged] or self.places

    @functools.cached_property
    def _counted(self) -> list[Record]:
        names = set(self.names)
        return [each for each in self.records if each.name in names and each.benchmark in self.benchmarks]

    @property
    def _over(self) -> str:
        return self.benchmarks[0] if len(self.benchmarks) == 1 else f"{len(self.benchmarks)} benchmarks"

    @property
    def scope(self) -> str:
        protocols = " and ".join(dict.fromkeys(way.protocol for way in self.ways))
        splits = " and ".join(dict.fromkeys(way.split for way in self.ways))
        return f"under {protocols} on {splits}, over {self._over}, preset {lasting(self.preset)}"

    @property
    def brief(self) -> str:
        return f"{self._over}, {lasting(self.preset)}"

    @property
    def title(self) -> str:
        return f"Mean {self.measure.name} {self.scope}"

    @property
    def note(self) -> str:
        words = f"Over {', '.join(self.benchmarks)}. {self.measure.note} {INTERVAL_NOTE}"
        return words + self.caveats()

    def caveats(self, in_print: bool = False) -> str:
        """In print, versions of the preset go unsaid, since they have one budget."""
        names = titles(self.records, in_print)
        origins = self._origins(names, with_versions=not in_print)
        return "".join(dict.fromkeys([*origins, *self._omissions(names), *self._doubts()]))

    def _origins(self, names: Mapping[str, str], with_versions: bool) -> Iterator[str]:
        def listed(records: Sequence[Record]) -> str:
            return "; ".join(dict.fromkeys(names[each.name] for each in records))

        if published := [each for each in self._counted if each.is_published]:
            own = [each for each in self._counted if not each.is_published]
            yield f" The runs of {listed(own)} are new, and the others" if own else " The runs"
            yield " are the leaderboard's. Only the scores that all share are counted."
            shared = {each.name for each in published}
            if pooled := [each for each in own if each.name in shared]:
                yield f" New and published seeds are pooled for {listed(pooled)}."
        for each in self._counted:
            if each.mark and each.results:
                after = " after those of another run" * (",init=" in each.label)
                yield f" {plain(names[each.name])} had another budget: {each.results['steps']:,} updates{after}."
        unmarked = (each for each in self._counted if not each.mark and ",preset=" not in each.label)
        for preset, same in grouped(unmarked, lambda each: each.own_preset).items():
            if with_versions and preset != self.preset:
                yield f" Trained at {lasting(preset)}, which has the same budget: {listed(same)}."

    def _omissions(self, names: Mapping[str, str]) -> Iterator[str]:
        ranked = set(self.names)
        counted, named = {way[:3] for way in self.ways}, {*self.benchmarks, *self._repeats}
        others = dict.fromkeys(each.benchmark for each in self.records if each.benchmark not in named)
        every = itertools.product(self.benchmarks, dict.fromkeys((way.protocol, way.split) for way in self.ways))
        gaps = ["{} under {} on {}".format(name, *way) for name, way in every if (name, *way) not in counted]
        for words, absent in {
            "Benchmarks left out, since not every ranked method has such a score there": [*others, *gaps],
            "Left out so that no benchmark counts twice": self._repeats,
            "Methods left out, since they lack some of these scores": [names[n] for n in names if n not in ranked],
        }.items():
            if absent:
                yield f" {words}: {'; '.join(absent)}."
        if lacking := len(self._counted) - sum(place.runs for place in self.places):
            yield f" Runs of the ranked methods that are missing, or lack some of these scores: {lacking}."

    def _doubts(self) -> Iterator[str]:
        rows = grouped(self.records, lambda each: each.benchmark)
        for benchmark, protocol, split, _ in self.ways:
            yield unchecked_note(rows[benchmark], split)
            if self.measure is ADAPTATION:
                yield adaptation.doubts(rows[benchmark], protocol, split)

    @property
    def verdict(self) -> str:
        names = titles(self.records)
        best, *rivals = self.competitors
        scope = f"Over {self._over} at the preset {lasting(self.preset)}"
        if not rivals:
            return f"{scope}, {names[best.name]} has a mean {self.measure.name} of {number(best.mean, 2)}."
        leaders = [names[place.name] for place in (best, *rivals) if place.mean == best.mean]
        field = f"{len(rivals) + 1} methods" + f", out of this preset's {len(names)}" * (len(names) > len(rivals) + 1)
        words = f"{scope}, we can compare {field}. The highest mean {self.measure.name} is {number(best.mean, 2)}"
        if len(leaders) > 1:
            return f"{words}, which these share: {'; '.join(leaders)}."
        words += f", by {leaders[0]}."
        if best.has_one_seed or not (tested := [place for place in rivals if not place.has_one_seed]):
            return f"{words} There are too few seeds to say whether that lead is real."
        untested = [names[place.name] for place in rivals if place.has_one_seed]
        words += " A t-test over seeds" + ", corrected for the number of pairs," * (self.tests > 1)
        if close := [names[each.name] for each in tested if not self.pairs[best.name, each.name].is_told_apart]:
            words += f" cannot tell it from: {'; '.join(close)}."
        else:
            words += f" tells it from {'some' if untested else 'each'} of the others, at p < 0.05."
        return words + (f" These have too few seeds for the test: {'; '.join(untested)}." if untested else "")

    def standing(self, name: str | None) -> str:
        """Of the highlighted method. A rival with no p-value is left to the table."""
        if name not in self.names or len(self.places) == 1:
            return ""
        names, place = titles(self.records), self.names.index(name)
        words = f"{names[name]} has {number(self.places[place].mean, 2)}, in place {place + 1} of {len(self.places)}."
        sides: dict[str, list[str]] = {"is above": [], "is below": [], "cannot be told from": []}
        for (first, rival), pair in self.pairs.items():
            if first == name and pair.p_value is not None:
                side = "is above" if pair.difference > 0 else "is below"
                sides[side if pair.is_told_apart else "cannot be told from"].append(names[rival])
        tested = (f" At p < 0.05 it {side}: {'; '.join(rivals)}." for side, rivals in sides.items() if rivals)
        return words + "".join(tested)

    def table(self, count: int) -> Table:
        header = ["Method", "Mean", "95% interval", "Runs"]
        table = Table(f"{self.preset}-ranking-{count}", f"{self.title}, with its runs", self.note, header)
        for place in self.places:
            texts = place.name, number(place.mean, 2), interval_text(place.interval) or "–", str(place.runs)
            table.rows.append(list(map(Cell, texts)))
            low, high = place.interval or (None, None)
            table.numbers.append(
                {"method": place.name, "measure": self.measure.name, "mean": place.mean, "low": low, "high": high}
                | {"runs": place.runs, "benchmarks": " ".join(self.benchmarks)}
            )
        return table

    def aggregate_table(self, count: int) -> Table:
        """For one protocol on one split."""
        name = f"{self.preset}-{path_text(self.ways[0].protocol)}-{self.ways[0].split}-aggregate-{count}"
        note = self.note + UNEVEN_NOTE * any(len(set(map(len, place.seeds))) > 1 for place in self.places)
        table = Table(name, f"Aggregate score {self.scope}", note, ["Method", *statistics.AGGREGATES, "Runs"])
        for place in self.places:
            cells = []
            for statistic, of in statistics.AGGREGATES.items():
                value, interval = of(place.seeds), place.interval if statistic == "Mean" else None
                cells.append(Cell(number(value, 2), f"[{interval_text(interval)}]" if interval else ""))
                low, high = interval or (None, None)
                table.numbers.append(
                    {"method": place.name, "statistic": statistic, "value": value, "low": low, "high": high}
                    | {"runs": place.runs, "benchmarks": " ".join(self.benchmarks)}
                )
            table.rows.append([Cell(place.name), *cells, Cell(str(place.runs))])
        return table


def interval_text(interval: tuple[float, float] | None) -> str:
    return " to ".join(number(end, 2) for end in interval or ())


def priority(choice: Choice) -> Callable[[Ranking], tuple[int, ...]]:
    return lambda ranking: (*choice.fit(ranking.names), *ranking.weight)


def rankings(records: Sequence[Record], choice: Choice = EVERY_METHOD) -> list[Ranking]:
    """For one preset, weightiest first. Each further one lets two methods meet on a benchmark for the first time."""
    protocols = dict.fromkeys(PROTOCOLS if name in PROTOCOLS else (name,) for name, _ in scored_ways(records))
    candidates = []
    for measure, together, splits in itertools.product((ADAPTATION, SCALED), protocols, SPLITS):
        if covered := (scores := ScoreTable(records, measure, together, splits)).coverages():
            overlaps = (first & second for first, second in itertools.combinations(covered, 2))
            shared = dict.fromkeys([*covered, *overlaps, frozenset.intersection(*covered)])
            candidates += [Ranking(scores, ways) for ways in shared if ways]
    kept, met = list[Ranking](), dict[tuple[str, str], set[str]]()  # whom each method has met on a benchmark
    for ranking in sorted((each for each in candidates if each.places), key=priority(choice), reverse=True):
        names = set(ranking.names)
        rivals = [met.setdefault(key, {key[1]}) for key in itertools.product(ranking.benchmarks, names)]
        if not kept or not all(names <= each for each in rivals):
            kept.append(ranking)
            for each in rivals:
                each |= names
    return kept


def pairs_table(ranked: Sequence[Ranking], choice: Choice, names: Mapping[str, str]) -> Table:
    header = ["First method", "Second method", "Ranking", "Difference", "p", "P(better)"]
    table, met = Table("pairs", "A test for each pair of methods", PAIRS_NOTE, header), set()
    for ranking in ranked:
        for first, second in itertools.combinations(choice.ordered(ranking.names, str), 2):
            if (key := (ranking.preset, frozenset((first, second)))) not in met:
                met.add(key)
                pair = ranking.pairs[first, second]
                found = number(pair.difference, 2), p_text(pair.p_value), number(pair.probability_of_improvement, 2)
                table.rows.append(list(map(Cell, (names[first], names[second], ranking.brief, *found))))
                table.numbers.append(
                    {"method": first, "other_method": second, **pair._asdict(), "measure": ranking.measure.name}
                    | {"scope": ranking.scope, "benchmarks": " ".join(ranking.benchmarks)}
                )
    return table


def aggregate_tables(records: Sequence[Record]) -> Iterator[Table]:
    """Under each protocol on each split, one for each set of benchmarks that some method has, largest first."""
    for protocol, split in scored_ways(records):
        scores = ScoreTable(records, SCALED, [protocol], [split])
        found = (Ranking(scores, ways) for ways in sorted(scores.coverages(), key=len, reverse=True))
        yield from (each.aggregate_table(count) for count, each in enumerate(found, start=1) if each.places)
