"""Putting a report together: one page that needs no other file, and its tables and figures beside it."""

import base64
import dataclasses
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import matplotlib

from cdcwm_agent import presets
from cdcwm_agent.data.benchmark import SPLITS
from cdcwm_agent.reporting import adaptation, deployment, formats, layout, offline, tables
from cdcwm_agent.reporting.figures import STYLE, Painter, Picture
from cdcwm_agent.reporting.ranking import Ranking, rankings
from cdcwm_agent.reporting.records import Findings, Record, find, grouped
from cdcwm_agent.reporting.tables import Table
from cdcwm_agent.reporting.titles import titles

Section = list[Table | Picture]


def write(root: Path, sweep: str | None = None) -> tuple[Path, Findings]:
    """Returns the page, and what it was made from."""
    findings = find(root, sweep)
    by_preset, names = grouped(findings.records, lambda each: each.preset).values(), titles(findings.records)
    ranked = sorted(filter(None, map(rankings, by_preset)), key=lambda own: own[0].weight, reverse=True)
    # The browser draws the text, with its own fonts.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        painter = Painter(findings.records)
        sections = {"Rankings": [part for own in ranked for part in _ranking_parts(own, painter)]}
        for records in by_preset:
            for heading, parts in _sections(records, painter).items():
                sections.setdefault(heading, []).extend(parts)
        for table in _tables(sections):
            _finish(table, findings, names)
        sections["Offline estimates"] = list(offline.parts(findings.estimates))

    folder = root / (f"report-{sweep}" if sweep else "report")
    pdfs = _write_figures(sections, folder)
    _write_tables(_tables(sections), folder / "tables")
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["preset_version"] = lambda results: "{}-{}".format(*presets.recorded(results))
    environment.filters["blocks"] = layout.blocks
    environment.tests["table"] = lambda part: isinstance(part, Table)
    answer = sections["Rankings"].pop(0) if ranked else None
    page = environment.get_template("page.html").render(
        title=sweep or root.resolve().name,
        answer=answer,
        verdict=ranked and ranked[0][0].verdict,
        sections={heading: parts for heading, parts in sections.items() if parts},
        pdfs=pdfs,
        titles=names,
        scored=[each for each in findings.records if each.results],
        missing=findings.missing,
        problems=findings.problems + findings.outdated,
        shared_settings=findings.shared_settings,
    )
    (folder / "index.html").write_text(page, encoding="utf-8")
    return folder / "index.html", findings


def _ranking_parts(ranked: Sequence[Ranking], painter: Painter) -> Section:
    return [painter.ranking(ranked[0]), *(each.table(count) for count, each in enumerate(ranked, start=1))]


def _sections(records: Sequence[Record], painter: Painter) -> dict[str, Section]:
    aggregates: Section = []
    for protocol, split in tables.scored_ways(records):
        for aggregate in tables.aggregates(records, protocol, split):
            aggregates.append(aggregate.table)
            if len(aggregate.estimates) > 1:
                aggregates.append(painter.intervals(aggregate))

    def pictures(*drawn: Picture | None) -> Section:
        preset = presets.lasting(records[0].preset)
        return [dataclasses.replace(each, title=f"{each.title}, preset {preset}") for each in drawn if each]

    by_benchmark, cost = grouped(records, lambda each: each.benchmark).values(), tables.cost_table(records)
    floors = adaptation.floors_table(records)
    return {
        "Adaptation scores": [*adaptation.score_tables(records), *([floors] if floors.rows else [])],
        "Scores": list(tables.score_tables(records)),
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


def _tables(sections: Mapping[str, Section]) -> list[Table]:
    return [part for parts in sections.values() for part in parts if isinstance(part, Table)]


def _finish(table: Table, findings: Findings, names: Mapping[str, str]) -> None:
    """Add what only the whole report knows."""
    table.note += deployment.behaviour_note(table, findings.records)
    if findings.shared_settings:
        table.note += f" All runs have {', '.join(findings.shared_settings)}."
    privileged = {each.name for each in findings.records if each.privileged}
    if privileged & {line.get(key) for line in table.numbers for key in ("method", "ceiling_source")}:
        table.note += f" {tables.PRIVILEGED_NOTE}"
    if table.has_method_columns:
        table.header[1:] = [names[name] for name in table.header[1:]]
    elif table.header[0] == "Method":
        table.rows = [[tables.Cell(names[method.text]), *cells] for method, *cells in table.rows]


def _write_figures(sections: Mapping[str, Section], folder: Path) -> dict[Picture, str]:
    """Returns where each picture's PDF is, from the page."""
    places: dict[Picture, str] = {}
    for picture in (part for parts in sections.values() for part in parts if isinstance(part, Picture)):
        stem = "-".join(re.findall(r"[a-z0-9_]+", picture.title.lower()))[:160]
        # A number at the end would run into the preset's version.
        free = (f"figures/{f'{count}-' if count > 1 else ''}{stem}.pdf" for count in itertools.count(1))
        places[picture] = next(place for place in free if place not in places.values())
    # The last page links to its figures, so those that this one lacks can go without touching a user's files.
    for place in re.findall(r'href="(figures/[\w-]+\.pdf)"', _earlier(folder / "index.html")):
        (folder / place).unlink(missing_ok=True)
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for picture, place in places.items():
        (folder / place).write_bytes(picture.pdf)
    return places


def _write_tables(written: list[Table], folder: Path) -> None:
    files = {f"{table.name}.{ending}": form(table) for table in written for ending, form in formats.FORMATS.items()}
    files["all.tex"] = formats.latex_document(written)
    folder.mkdir(parents=True, exist_ok=True)
    # Likewise, the last report's document lists its tables.
    listed = re.findall(r"\\input\{([\w.-]+)\}", _earlier(folder / "all.tex"))
    for name, ending in itertools.product(listed, formats.FORMATS):
        (folder / f"{name}.{ending}").unlink(missing_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def _earlier(file: Path) -> str:
    return file.read_text(encoding="utf-8") if file.exists() else ""
