"""Tables that set methods beside one another, benchmark by benchmark. Each is about one preset."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cdcwm_agent.evaluation.adaptation import NOT_MEASURED, Scale
from cdcwm_agent.evaluation.protocols import PROTOCOLS, protocols_in
from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.evaluation.scoring import under
from cdcwm_agent.evaluation.standard_error import standard_error
from cdcwm_agent.evaluation.table import DISENTANGLEMENT
from cdcwm_agent.presets import lasting
from cdcwm_agent.reporting import published, statistics
from cdcwm_agent.reporting.rows import Record, grouped
from cdcwm_agent.runs.config import path_text
from contextual_envs.splits import SPLITS

MOST_COLUMNS, MOST_ROWS = 5, 36
SPLITS_AS_SHOWN = sorted(SPLITS, key=lambda split: split not in ("id", "ood"))
SEEDS_NOTE = (
    "Mean ± 95% t-interval, (the number of seeds), and the standard error. One seed, or seeds that all agree, have no "
    "interval, and their standard error is that of the scoring alone. Bold is the best mean, where Welch's t-test "
    "tells it from every other at p < 0.05."
)
RECOVERY_NOTE = (
    "Only seeds that met a switch count. A switch without a recovery counts as all the steps that were left, and so "
    "does one into a task at which the agent was never good. Each agent recovers to a level of its own, so read this "
    "beside the returns."
)
DISENTANGLEMENT_NOTE = (
    "A score that is undefined is left out. Ours hold out whole tasks and the C-DCWM paper's do not, so the two cannot "
    "be compared."
)


class Metric(NamedTuple):
    factor: int = 1
    digits: int = 2
    best: int = 1  # the highest is 1, the lowest −1, and neither 0


METRICS = {
    "return": Metric(digits=1),
    "success": Metric(100, 1),
    "steps_to_recover": Metric(digits=1, best=-1),
    "recovered": Metric(100, 0, best=0),
    "never_good": Metric(100, 0, best=0),
}


class Cell(NamedTuple):
    text: str = ""
    aside: str = ""
    bold: bool = False
    paper: str = ""  # a paper's figure, which `blocks` puts in a row of its own
    source: str = ""  # of that
    italic: bool = False


ABSENT = Cell("–")  # a method that was never meant to run there


@dataclass
class Table:
    """`rows` are for reading. `numbers` hold the same at full precision, one dictionary per line of the CSV."""

    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    numbers: list[dict[str, Any]] = field(default_factory=list)
    is_comparison: bool = False
    names: Mapping[str, str] | None = None  # for its methods, in place of the report's own

    def blocks(self) -> Iterator[tuple[list[str], list[list[Cell]]]]:
        """Headers and rows that fit a page. Columns share a block if the same methods ran, so that none has gaps."""
        if not self.is_comparison:
            yield from ((self.header, self.rows[top : top + MOST_ROWS]) for top in range(0, len(self.rows), MOST_ROWS))
            return
        alike = grouped(range(1, len(self.header)), lambda column: tuple(row[column] == ABSENT for row in self.rows))
        for columns in alike.values():
            width = math.ceil(len(columns) / math.ceil(len(columns) / MOST_COLUMNS))
            for shown in ([0, *columns[first : first + width]] for first in range(0, len(columns), width)):
                rows = ([row[column] for column in shown] for row in self.rows if row[shown[1]] != ABSENT)
                yield [self.header[column] for column in shown], [each for row in rows for each in _with_papers(row)]


def _with_papers(row: list[Cell]) -> list[list[Cell]]:
    sources = "; ".join(dict.fromkeys(cell.source for cell in row if cell.source))
    texts = f"paper, other data ({sources})", *(cell.paper for cell in row[1:])
    return [row, [Cell(text, italic=True) for text in texts]] if sources else [row]


Column = tuple[str, Sequence[Record]]  # a metric, and the records of one benchmark


def comparison(name: str, title: str, note: str, section: str, split: str, columns: Mapping[str, Column]) -> Table:
    """A row for each method. `columns` are by their headings, and one with nothing to show is left out."""
    records = [each for _, same in columns.values() for each in same]
    shown = [each for each in records if each.entry(section, split) or is_due(each, section, split)]
    rows = {each.name: [Cell(each.name)] for each in shown}
    preset, note = records[0].preset, f"{SEEDS_NOTE} {note}".rstrip()
    table = Table(f"{preset}-{name}", f"{title}, preset {lasting(preset)}", note, ["Method"], is_comparison=True)
    for heading, (metric, same) in columns.items():
        seeds, sign = grouped(same, lambda each: each.name), METRICS.get(metric, Metric()).best
        scores = {method: _scores(seeds[method], section, split, metric) for method in rows if method in seeds}
        best = statistics.clear_best({method: [sign * each for each in own] for method, own in scores.items() if own})
        found = {method: _summary(seeds[method], section, split, metric, method == best) for method in scores}
        if lines := [line for cell, line in found.values() if cell != ABSENT]:
            table.header.append(heading)
            table.numbers += lines
            for method, row in rows.items():
                row.append(found[method][0] if method in found else ABSENT)
    table.rows = list(rows.values())
    table.note += f" {published.NOTE}" * any(line["paper_source"] for line in table.numbers)
    table.note += unchecked_note(records, split) + _behaviour_note(records, split) * (section == "shifted_context")
    table.note += " A score is the mean over all episodes, from the first." * (section == "in_context")
    return table


def _scores(seeds: Sequence[Record], section: str, split: str, metric: str) -> list[float]:
    values = ((each.entry(section, split) or {}).get(metric) for each in seeds)
    return [METRICS.get(metric, Metric()).factor * value for value in values if value is not None]


def _summary(
    seeds: Sequence[Record], section: str, split: str, metric: str, is_best: bool
) -> tuple[Cell, dict[str, Any]]:
    """One method's cell, and its line of the CSV."""
    scores, (factor, digits, _) = _scores(seeds, section, split, metric), METRICS.get(metric, Metric())
    entries = [entry for each in seeds if (entry := each.entry(section, split))]
    absent = len(seeds) - len(scores) if scores else sum(is_due(each, section, split) for each in seeds)
    mean, half = float(np.mean(scores)) if scores else None, statistics.half_interval(scores)
    cell = Cell("missing") if absent else ABSENT
    if mean is not None:
        aside = f"({len(scores)}, {absent} missing)" if absent else f"({len(scores)})"
        if half is not None:
            aside += f", s.e. {number(np.std(scores, ddof=1) / math.sqrt(len(scores)), digits)}"
        elif errors := [error for entry in entries if (error := standard_error(entry, metric)) is not None]:
            aside += f", s.e. {number(factor * math.hypot(*errors) / len(errors), digits)}"
        cell = Cell(with_spread(mean, half, digits), aside, is_best)
    elif metric == SCORE and entries and all(Scale.of(entry).is_too_narrow for entry in entries):
        cell = Cell(aside=NOT_MEASURED)
    if (paper := published.figure(seeds[0], section, split, metric)) and cell != ABSENT:
        cell = cell._replace(paper=with_spread(paper.mean, paper.spread, digits), source=paper.source)
    return cell, (
        {"benchmark": seeds[0].benchmark, "method": seeds[0].name, "preset": seeds[0].own_preset}
        | {"protocol": section, "split": split, "metric": metric, "mean": mean, "interval": half}
        | {"seeds": len(scores), "missing_seeds": absent, "significantly_best": is_best}
        | dict(zip(("paper_source", "paper_mean_on_other_data", "paper_spread"), paper or [None] * 3, strict=True))
    )


def scored_ways(records: Sequence[Record]) -> list[tuple[str, str]]:
    found = (name for each in records for name in protocols_in(each.results))
    return [
        (protocol, split)
        for protocol in dict.fromkeys(["few_shot", *PROTOCOLS, *found])
        for split in SPLITS_AS_SHOWN
        if any(each.entry(protocol, split) for each in records)
    ]


def score_tables(records: Sequence[Record]) -> Iterator[Table]:
    """A benchmark on which no run has finished shows among the returns."""
    rows = grouped(records, lambda each: each.benchmark)
    for protocol, split in scored_ways(records):
        for metric, words in (("return", "Return"), ("success", "Success rate (%)")):
            columns = {
                benchmark: (metric, row)
                for benchmark, row in rows.items()
                if _scores(row, protocol, split, metric)
                or (metric == "return" and all(is_due(each, protocol, split) for each in row))
            }
            if columns:
                name, title = f"{path_text(protocol)}-{split}-{metric}", f"{words} under {protocol} on {split}"
                yield comparison(name, title, "", protocol, split, columns)


def recovery_tables(records: Sequence[Record]) -> Iterator[Table]:
    for split in (split for protocol, split in scored_ways(records) if protocol == "switching"):
        columns: dict[str, Column] = {}
        for benchmark, row in grouped(records, lambda each: each.benchmark).items():
            if _scores(row, "switching", split, "steps_to_recover"):
                most = max(_scores(row, "switching", split, "steps_after_switch"))
                columns[f"{benchmark}: steps, of {most}"] = "steps_to_recover", row
                columns[f"{benchmark}: recovered (%)"] = "recovered", row
                columns[f"{benchmark}: never good (%)"] = "never_good", row
        if columns:
            title = f"Steps to recover under switching on {split}"
            yield comparison(f"switching-{split}-recovery", title, RECOVERY_NOTE, "switching", split, columns)


def disentanglement_tables(records: Sequence[Record]) -> Iterator[Table]:
    rows = grouped(records, lambda each: each.benchmark)
    found = ((each.benchmark, splits) for each in records for splits in each.results.get("disentanglement", ()))
    for count, (benchmark, splits) in enumerate(dict.fromkeys(found), start=1):
        name, title = f"disentanglement-{count}", f"DCI and InfoMEC on {benchmark}, splits {splits}"
        columns = {metric.capitalize(): (metric, rows[benchmark]) for metric in DISENTANGLEMENT}
        yield comparison(name, title, DISENTANGLEMENT_NOTE, "disentanglement", splits, columns)


def cost_table(records: Sequence[Record]) -> Table:
    preset, header = records[0].preset, ["Method", "Minutes", "Updates per second", "Runs"]
    note = "Medians over runs. They depend on the machines, and on what else those were running."
    table = Table(f"{preset}-cost", f"Training time, preset {lasting(preset)}", note, header)
    for name, own in grouped((each for each in records if each.metrics), lambda each: each.name).items():
        minutes = float(np.median([each.metrics[-1]["seconds"] / 60 for each in own]))
        rate = float(np.median([each.metrics[-1]["update"] / each.metrics[-1]["seconds"] for each in own]))
        table.rows.append([Cell(name), Cell(number(minutes, 1)), Cell(number(rate, 1)), Cell(str(len(own)))])
        table.numbers.append({"method": name, "minutes": minutes, "updates_per_second": rate, "runs": len(own)})
    return table


def _behaviour_note(records: Sequence[Record], split: str) -> str:
    """Whose actions made the contexts under `shifted_context`."""
    found = (
        (entry["behaviour"], each.benchmark) for each in records if (entry := each.entry("shifted_context", split))
    )
    pairs = grouped(dict.fromkeys(found), lambda pair: pair[0]).items()
    return "".join(f" On {'; '.join(name for _, name in own)}, the context came from {words}." for words, own in pairs)


def unchecked_note(records: Sequence[Record], split: str) -> str:
    names = dict.fromkeys(each.benchmark for each in records if each.entry("unchecked", split))
    return f" Unchecked, since their data was not replayed: {'; '.join(names)}." if names else ""


def is_due(record: Record, protocol: str, split: str) -> bool:
    """Whether scores on that split were expected, and are not there."""
    return not record.results or bool({split, under(split, protocol)} & set(record.results.get("not_scored", ())))


def number(value: float, digits: int = 0) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def with_spread(mean: float, spread: float | None, digits: int) -> str:
    return number(mean, digits) + ("" if spread is None else f" ± {number(spread, digits)}")
