"""What a report says of `switching` and `shifted_context`, beyond their returns."""

from collections.abc import Iterator, Sequence

from cdcwm_agent.presets import lasting
from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.pooling import Record, grouped
from cdcwm_agent.reporting.tables import Cell, Summary, Table, comparison, scored_ways

# By key in the results: the words for its row, a factor, and the digits shown.
RECOVERY = {
    "steps_to_recover": ("steps", 1, 1),
    "recovered": ("recovered (%)", 100, 0),
    "never_good": ("never good (%)", 100, 0),
}
RECOVERY_NOTE = (
    "Mean ± 95% t-interval, and (the number of seeds that met a switch). A switch without a recovery counts as all the "
    "steps that were left, and so does one into a task at which the agent was never good. Each agent recovers to a "
    "level of its own, so read this beside the returns. Bold is the fewest steps, where Welch's t-test tells them from "
    "every other at p < 0.05."
)


def recovery_tables(records: Sequence[Record]) -> Iterator[Table]:
    preset = records[0].preset
    for split in (split for protocol, split in scored_ways(records) if protocol == "switching"):
        switched = [each for each in records if (each.entry("switching", split) or {}).get("switches")]
        names = list(dict.fromkeys(each.name for each in switched))
        title = f"Steps to recover under switching on {split}, preset {lasting(preset)}"
        table = comparison(f"{preset}-switching-{split}-recovery", title, RECOVERY_NOTE, "Benchmark", names)
        for benchmark in dict.fromkeys(each.benchmark for each in switched):
            for metric in RECOVERY:
                _add_row(table, [each for each in records if each.benchmark == benchmark], split, metric)
        if table.rows:
            yield table


def _add_row(table: Table, records: Sequence[Record], split: str, metric: str) -> None:
    (words, factor, digits), first, names = RECOVERY[metric], records[0], table.header[1:]
    groups = grouped(records, lambda each: each.name)
    entries = {name: [each.entry("switching", split) or {} for each in groups.get(name, ())] for name in names}
    scores = {name: [factor * each[metric] for each in own if each.get("switches")] for name, own in entries.items()}
    fewest = statistics.clear_best({name: [-each for each in own] for name, own in scores.items() if own})
    most = max(each.get("steps_after_switch", 0) for own in entries.values() for each in own)
    is_steps = metric == "steps_to_recover"
    row = [Cell(f"{first.benchmark}: {words}" + (f", of {most}" if is_steps else ""))]
    for name, own in scores.items():
        summary = Summary(own, len(entries[name]) - len(own) if own else 0, is_best=is_steps and name == fewest)
        row.append(summary.cell(digits))
        if own:
            subject = {"benchmark": first.benchmark, "method": name, "preset": first.preset}
            way = {"protocol": "switching", "split": split, "metric": metric}
            table.numbers.append(subject | way | summary.numbers(None))
    table.rows.append(row)


def behaviour_note(table: Table, records: Sequence[Record]) -> str:
    """Whose actions made the contexts behind a table's scores under `shifted_context`."""
    rows = {(line["benchmark"], line["split"]) for line in table.numbers if line.get("protocol") == "shifted_context"}
    benchmarks: dict[str, dict[str, None]] = {}
    for record in records:
        for split, entry in record.results.get("shifted_context", {}).items():
            if (record.benchmark, split) in rows:
                benchmarks.setdefault(entry["behaviour"], {})[record.benchmark] = None
    return "".join(f" On {'; '.join(names)}, the context came from {words}." for words, names in benchmarks.items())
