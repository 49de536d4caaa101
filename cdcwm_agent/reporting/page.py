"""Putting a report together: one page that needs no other file, and its tables beside it."""

import base64
import itertools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib

from cdcwm_agent.data.benchmark import SPLITS
from cdcwm_agent.reporting import adaptation, deployment, formats, offline, tables
from cdcwm_agent.reporting.figures import STYLE, Painter, Picture
from cdcwm_agent.reporting.records import Findings, Record, find, grouped
from cdcwm_agent.reporting.tables import Table
from cdcwm_agent.runs import presets

Section = list[Table | Picture]


def write(root: Path, sweep: str | None = None) -> tuple[Path, Findings]:
    """Returns the page, and what it was made from."""
    findings = find(root, sweep)
    sections: dict[str, Section] = {}
    # The browser draws the text, with its own fonts.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        painter = Painter(findings.records)
        for records in grouped(findings.records, lambda each: each.preset).values():
            for heading, parts in _sections(records, painter).items():
                sections.setdefault(heading, []).extend(parts)
        estimated = list(offline.parts(findings.estimates))

    folder = root / (f"report-{sweep}" if sweep else "report")
    every_table = [part for parts in sections.values() for part in parts if isinstance(part, Table)]
    privileged = {each.name for each in findings.records if each.privileged}
    for table in every_table:
        table.note += deployment.behaviour_note(table, findings.records)
        if findings.shared_settings:
            table.note += f" All runs have {', '.join(findings.shared_settings)}."
        if privileged & {line.get(key) for line in table.numbers for key in ("method", "ceiling_source")}:
            table.note += f" {tables.PRIVILEGED_NOTE}"
    sections["Offline estimates"] = estimated
    every_table += [part for part in estimated if isinstance(part, Table)]
    _write_tables(every_table, folder / "tables")
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["preset_version"] = lambda results: "{}-{}".format(*presets.recorded(results))
    environment.tests["table"] = lambda part: isinstance(part, Table)
    page = environment.get_template("page.html").render(
        title=sweep or root.resolve().name,
        sections={heading: parts for heading, parts in sections.items() if parts},
        scored=[each for each in findings.records if each.results],
        missing=findings.missing,
        problems=findings.problems + findings.outdated,
    )
    (folder / "index.html").write_text(page, encoding="utf-8")
    return folder / "index.html", findings


def _sections(records: Sequence[Record], painter: Painter) -> dict[str, Section]:
    aggregates: Section = []
    for protocol, split in tables.scored_ways(records):
        for aggregate in tables.aggregates(records, protocol, split):
            aggregates.append(aggregate.table)
            if len(aggregate.estimates) > 1:
                aggregates.append(painter.intervals(aggregate))

    def pictures(*drawn: Picture | None) -> Section:
        return [Picture(f"{each.title}, preset {records[0].preset}", each.note, each.svg) for each in drawn if each]

    by_benchmark, cost = grouped(records, lambda each: each.benchmark).values(), tables.cost_table(records)
    floors = adaptation.floors_table(records)
    return {
        "Scores": list(tables.score_tables(records)),
        "Adaptation scores": [*adaptation.score_tables(records), *([floors] if floors.rows else [])],
        "Aggregates": aggregates,
        "Recovery": list(deployment.recovery_tables(records)),
        "Learning": [
            *pictures(*(painter.learning_curves(records, by_time) for by_time in (False, True))),
            *([cost] if cost.rows else []),
        ],
        "Adaptation": pictures(*(painter.adaptation(records, split) for split in SPLITS)),
        "Generalisation": pictures(painter.by_parameter(records)),
        "Task representations": [
            *tables.disentanglement_tables(records),
            *pictures(*map(painter.representations, by_benchmark)),
        ],
    }


def _write_tables(written: list[Table], folder: Path) -> None:
    files = {f"{table.name}.{ending}": form(table) for table in written for ending, form in formats.FORMATS.items()}
    files["all.tex"] = formats.latex_document(written)
    folder.mkdir(parents=True, exist_ok=True)
    # The last report's document lists its tables, so those that this one lacks can go without touching a user's files.
    earlier = (folder / "all.tex").read_text(encoding="utf-8") if (folder / "all.tex").exists() else ""
    for name, ending in itertools.product(re.findall(r"\\input\{([\w.-]+)\}", earlier), formats.FORMATS):
        (folder / f"{name}.{ending}").unlink(missing_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
