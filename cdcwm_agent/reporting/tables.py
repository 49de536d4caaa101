"""The report's tables. Each is about one preset."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cdcwm_agent.data.benchmark import SPLITS
from cdcwm_agent.evaluation.protocols import PROTOCOLS, protocols_in
from cdcwm_agent.evaluation.scoring import under
from cdcwm_agent.evaluation.table import DISENTANGLEMENT
from cdcwm_agent.presets import lasting
from cdcwm_agent.reporting import published, statistics
from cdcwm_agent.reporting.pooling import Record, grouped
from cdcwm_agent.runs.config import path_text
from cdcwm_agent.runs.freshness import Standing

MISSING = "missing"
SEEDS_NOTE = (
    "Mean ± 95% t-interval, and (the number of seeds). One seed has no interval. Bold is the highest mean, where "
    "Welch's t-test tells it from every other at p < 0.05."
)
PRIVILEGED_NOTE = "A privileged method may see task parameters or expert labels, which the others do not."
AGGREGATE_NOTE = (
    "A score is the success rate where there is one, and otherwise the return scaled from random actions (0) to the "
    "teacher (1). Brackets are 95% intervals from resampling seeds within each benchmark. "
    "With few seeds they run narrow, and a method with one seed on any benchmark has none."
)
UNEVEN_NOTE = " The IQM pools all runs, so it gives more weight to the benchmarks where a method has more seeds."


@dataclass(frozen=True)
class Cell:
    text: str = ""
    aside: str = ""
    bold: bool = False
    source: str = ""  # of a paper's figure


ABSENT = Cell("–")  # a method that was never meant to run there


@dataclass(frozen=True)
class Summary:
    """One method's scores over seeds. `absent` counts the seeds that were expected and have none."""

    scores: Sequence[float]
    absent: int
    is_best: bool

    def cell(self, digits: int) -> Cell:
        if not self.scores:
            return Cell(MISSING) if self.absent else ABSENT
        text = _with_spread(float(np.mean(self.scores)), statistics.half_interval(self.scores), digits)
        seeds = f"({len(self.scores)}, {self.absent} {MISSING})" if self.absent else f"({len(self.scores)})"
        return Cell(text, seeds, self.is_best)

    def numbers(self, paper: published.Figure | None) -> dict[str, Any]:
        source, mean, spread = paper or (None, None, None)
        return {
            "mean": float(np.mean(self.scores)) if self.scores else None,
            "interval": statistics.half_interval(self.scores),
            "seeds": len(self.scores),
            "missing_seeds": self.absent,
            "significantly_best": self.is_best,
            "paper_source": source,
            "paper_mean_on_other_data": mean,
            "paper_spread": spread,
        }


@dataclass
class Table:
    """`rows` are for reading. `numbers` hold the same at full precision, one dictionary per line of the CSV."""

    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    numbers: list[dict[str, Any]] = field(default_factory=list)
    papers_rows: set[int] = field(default_factory=set)
    has_method_columns: bool = False  # which `layout` turns into rows

    def add_comparison(
        self,
        heading: str,
        groups: Sequence[Sequence[Record]],
        section: str,
        split: str,
        metric: str,
        reasons: Sequence[str] = (),
    ) -> None:
        """A row with one cell per group of seeds, and under it any figures from the papers.

        `reasons` has, for each group, any words that stand in place of its scores.
        """
        factor, digits = {"success": (100, 1), "return": (1, 1)}.get(metric, (1, 2))
        scores = [
            [factor * value for each in group if (value := _value(each, section, split, metric)) is not None]
            for group in groups
        ]
        if not any([*scores, *reasons]) and not any(is_due(each, section, split) for group in groups for each in group):
            return
        best = statistics.clear_best({str(index): each for index, each in enumerate(scores) if each})
        theirs = [published.figure(group[0], section, split, metric) if group else None for group in groups]
        ours = [Cell(heading)]
        for index, (group, values, figure) in enumerate(zip(groups, scores, theirs, strict=True)):
            absent = len(group) - len(values) if values else sum(is_due(each, section, split) for each in group)
            summary = Summary(values, absent, is_best=best == str(index))
            reason = reasons[index] if reasons else ""
            ours.append(Cell(aside=reason) if reason else summary.cell(digits))
            if values or summary.absent or reason:
                subject = {"benchmark": group[0].benchmark, "method": group[0].name, "preset": group[0].preset}
                way = {"protocol": section, "split": split, "metric": metric}
                self.numbers.append(subject | way | summary.numbers(figure))
        self.rows.append(ours)
        if any(theirs):
            self.papers_rows.add(len(self.rows))
            cells = [
                Cell(_with_spread(figure.mean, figure.spread, digits), source=figure.source) if figure else Cell()
                for figure in theirs
            ]
            self.rows.append([papers_heading(cells), *cells])
            if published.NOTE not in self.note:
                self.note += f" {published.NOTE}"


def comparison(name: str, title: str, note: str, corner: str, methods: Sequence[str]) -> Table:
    return Table(name, title, note, [corner, *methods], has_method_columns=True)


def papers_heading(cells: Sequence[Cell]) -> Cell:
    return Cell(f"paper, other data ({'; '.join(dict.fromkeys(cell.source for cell in cells if cell.source))})")


def scored_ways(records: Sequence[Record]) -> list[tuple[str, str]]:
    found = (name for each in records for name in protocols_in(each.results))
    protocols = dict.fromkeys(["few_shot", *PROTOCOLS, *found])
    return [
        (protocol, split)
        for protocol in protocols
        for split in sorted(SPLITS, key=lambda split: split not in ("id", "ood"))
        if any(each.entry(protocol, split) for each in records)
    ]


def score_tables(records: Sequence[Record]) -> Iterator[Table]:
    preset = records[0].preset
    for protocol, split in scored_ways(records):
        for metric, words in (("return", "Return"), ("success", "Success rate (%)")):
            measured = {each.benchmark for each in records if _value(each, protocol, split, metric) is not None}
            unstarted = {each.benchmark for each in records} - {
                each.benchmark for each in records if not is_due(each, protocol, split)
            }
            if not measured:
                continue
            shown = [
                each
                for each in records
                if each.benchmark in measured or (metric == "return" and each.benchmark in unstarted)
            ]
            names = list(
                dict.fromkeys(
                    each.name for each in shown if is_due(each, protocol, split) or each.entry(protocol, split)
                )
            )
            title = f"{words} under {protocol} on {split}, preset {lasting(preset)}"
            table = comparison(
                f"{preset}-{path_text(protocol)}-{split}-{metric}", title, SEEDS_NOTE, "Benchmark", names
            )
            for benchmark, same in grouped(shown, lambda each: each.benchmark).items():
                table.add_comparison(benchmark, by_name(same, names), protocol, split, metric)
            table.note += unchecked_note(shown, split)
            yield table


def disentanglement_tables(records: Sequence[Record]) -> Iterator[Table]:
    preset, count = records[0].preset, 0
    for benchmark, same in grouped(records, lambda each: each.benchmark).items():
        for splits in dict.fromkeys(splits for each in same for splits in each.results.get("disentanglement", ())):
            names = list(
                dict.fromkeys(each.name for each in same if not each.results or each.entry("disentanglement", splits))
            )
            title = f"DCI and InfoMEC on {benchmark}, splits {splits}, preset {lasting(preset)}"
            note = (
                f"{SEEDS_NOTE} A score that is undefined is left out. The C-DCWM paper's estimators differ from these "
                "published ones."
            )
            table = comparison(f"{preset}-disentanglement-{(count := count + 1)}", title, note, "Score", names)
            for metric in DISENTANGLEMENT:
                table.add_comparison(metric.capitalize(), by_name(same, names), "disentanglement", splits, metric)
            yield table


@dataclass(frozen=True)
class Aggregate:
    table: Table
    estimates: dict[str, dict[str, statistics.Estimate]]  # by method, then by statistic


def aggregates(records: Sequence[Record], protocol: str, split: str) -> Iterator[Aggregate]:
    """Methods are compared only over benchmarks that all of them have, so each such set gets a table."""
    repeats = repeated_rows([each for each in records if each.entry(protocol, split)])
    preset, records = records[0].preset, [each for each in records if each.benchmark not in repeats]
    scores = {
        name: {
            benchmark: values
            for benchmark, seeds in grouped(own, lambda each: each.benchmark).items()
            if (values := [score for each in seeds if (score := scaled(each.entry(protocol, split))) is not None])
        }
        for name, own in grouped(records, lambda each: each.name).items()
    }
    unscaled = dict.fromkeys(
        each.benchmark for each in records if (entry := each.entry(protocol, split)) and scaled(entry) is None
    )
    coverages = {frozenset(own): list(own) for own in scores.values() if own}
    for count, benchmarks in enumerate(sorted(coverages.values(), key=len, reverse=True), start=1):
        title = f"Aggregate score under {protocol} on {split}, {over(benchmarks)}, preset {lasting(preset)}"
        note = f"Over {', '.join(benchmarks)}. {AGGREGATE_NOTE}"
        if unscaled:
            note += f" Left out for want of those references: {'; '.join(unscaled)}."
        if repeats:
            note += f" Left out so that no benchmark counts twice: {'; '.join(repeats)}."
        note += unchecked_note([each for each in records if each.benchmark in benchmarks], split)
        table = Table(
            f"{preset}-{path_text(protocol)}-{split}-aggregate-{count}",
            title,
            note,
            ["Method", *statistics.AGGREGATES, "Runs"],
        )
        estimates = {}
        for name, own in scores.items():
            if not set(benchmarks) <= set(own):
                continue
            by_benchmark = [own[benchmark] for benchmark in benchmarks]
            estimates[name], runs = statistics.aggregates(by_benchmark), sum(map(len, by_benchmark))
            if not (resampled := statistics.can_resample(by_benchmark)):
                estimates[name] = {key: statistics.Estimate(*[each.value] * 3) for key, each in estimates[name].items()}
            if len(set(map(len, by_benchmark))) > 1 and UNEVEN_NOTE not in table.note:
                table.note += UNEVEN_NOTE
            cells = [
                Cell(number(value, 2), f"[{number(low, 2)}, {number(high, 2)}]" if resampled else "")
                for value, low, high in estimates[name].values()
            ]
            table.rows.append([Cell(name), *cells, Cell(str(runs))])
            table.numbers += [
                {"method": name, "statistic": statistic, "value": value, "low": low if resampled else None}
                | {"high": high if resampled else None, "runs": runs, "benchmarks": " ".join(benchmarks)}
                for statistic, (value, low, high) in estimates[name].items()
            ]
        yield Aggregate(table, estimates)


def repeated_rows(records: Sequence[Record]) -> list[str]:
    """Of a benchmark with several rows, all but the one that alone is current."""
    repeats = []
    for same in grouped(records, lambda each: each.namespace).values():
        rows = grouped(same, lambda each: each.benchmark)
        current = [name for name, row in rows.items() if all(each.standing is Standing.CURRENT for each in row)]
        repeats += [name for name in rows if len(rows) > 1 and current != [name]]
    return repeats


def cost_table(records: Sequence[Record]) -> Table:
    preset = records[0].preset
    note = "Medians over runs. They depend on the machines, and on what else those were running."
    table = Table(
        f"{preset}-cost",
        f"Training time, preset {lasting(preset)}",
        note,
        ["Method", "Minutes", "Updates per second", "Runs"],
    )
    for name, own in grouped((each for each in records if each.metrics), lambda each: each.name).items():
        minutes = float(np.median([each.metrics[-1]["seconds"] / 60 for each in own]))
        rate = float(np.median([each.metrics[-1]["update"] / each.metrics[-1]["seconds"] for each in own]))
        table.rows.append([Cell(name), Cell(number(minutes, 1)), Cell(number(rate, 1)), Cell(str(len(own)))])
        table.numbers.append({"method": name, "minutes": minutes, "updates_per_second": rate, "runs": len(own)})
    return table


def unchecked_note(records: Sequence[Record], split: str) -> str:
    names = dict.fromkeys(each.benchmark for each in records if each.entry("unchecked", split))
    return f" Unchecked, since their data was not replayed: {'; '.join(names)}." if names else ""


def is_due(record: Record, protocol: str, split: str) -> bool:
    """Whether scores on that split were expected, and are not there."""
    return not record.results or bool({split, under(split, protocol)} & set(record.results.get("not_scored", ())))


def by_name(records: Sequence[Record], names: Sequence[str]) -> list[list[Record]]:
    return [[each for each in records if each.name == name] for name in names]


def _value(record: Record, section: str, split: str, metric: str) -> float | None:
    return (record.entry(section, split) or {}).get(metric)


def scaled(entry: dict[str, Any] | None) -> float | None:
    if not entry or entry["success"] is not None:
        return entry["success"] if entry else None
    low, high = entry["random_return"], entry["expert_return"]
    return None if low is None or high is None or high <= low else (entry["return"] - low) / (high - low)


def over(benchmarks: Collection[str]) -> str:
    return f"over {next(iter(benchmarks)) if len(benchmarks) == 1 else f'{len(benchmarks)} benchmarks'}"


def number(value: float, digits: int = 0) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def _with_spread(mean: float, spread: float | None, digits: int) -> str:
    return number(mean, digits) + ("" if spread is None else f" ± {number(spread, digits)}")
