"""A report: one page that needs no other file, and its tables and figures beside it."""

import base64
import dataclasses
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2
import matplotlib

from cdcwm_agent import presets
from cdcwm_agent.reporting import adaptation, folder, formats, offline, tables
from cdcwm_agent.reporting.figures import STYLE, Painter, Picture, as_picture, ranking_figure
from cdcwm_agent.reporting.ranking import Ranking, aggregate_tables, rankings
from cdcwm_agent.reporting.records import Findings, find
from cdcwm_agent.reporting.rows import Record, grouped
from cdcwm_agent.reporting.tables import Table
from cdcwm_agent.reporting.titles import titles
from contextual_envs.splits import SPLITS

Section = list[Table | Picture]
PRIVILEGED_NOTE = "A privileged method may see task parameters or expert labels, which the others do not."


def write(root: Path, sweep: str | None = None) -> tuple[Path, Findings]:
    """Returns the page, and what it was made from."""
    findings = find(root, sweep)
    by_preset, names = grouped(findings.records, lambda each: each.preset).values(), titles(findings.records)
    ranked = sorted(filter(None, map(rankings, by_preset)), key=lambda own: own[0].weight, reverse=True)
    # The browser draws the text, with its own fonts.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        painter = Painter(findings.records)
        sections = {"Rankings": [part for own in ranked for part in _ranking_parts(own, names)]}
        for records in by_preset:
            for heading, parts in _sections(records, painter).items():
                sections.setdefault(heading, []).extend(
                    each for each in parts if isinstance(each, Picture) or each.rows
                )
        for table in _tables(sections):
            _finish(table, findings, names)
        sections["Offline estimates"] = list(offline.parts(findings.estimates))

    pdfs, written = _pdf_names(sections), _tables(sections)
    texts = {f"tables/{each.name}.{end}": form(each) for each in written for end, form in formats.FORMATS.items()}
    texts["tables/all.tex"] = formats.latex_document(written)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["preset_version"] = lambda results: "{}-{}".format(*presets.recorded(results))
    environment.tests["table"] = lambda part: isinstance(part, Table)
    answer = sections["Rankings"].pop(0) if ranked else None
    texts["index.html"] = environment.get_template("page.html").render(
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
    place = root / (f"report-{sweep}" if sweep else "report")
    contents = {name: picture.pdf for picture, name in pdfs.items()}
    folder.replace(place, contents | {name: text.encode() for name, text in texts.items()})
    return place / "index.html", findings


def _ranking_parts(ranked: Sequence[Ranking], names: Mapping[str, str]) -> Section:
    picture = as_picture(ranking_figure(ranked[0].places, ranked[0].measure, names), ranked[0].title, ranked[0].note)
    return [picture, *(each.table(count) for count, each in enumerate(ranked, start=1))]


def _sections(records: Sequence[Record], painter: Painter) -> dict[str, Section]:
    def pictures(*drawn: Picture | None) -> Section:
        preset = presets.lasting(records[0].preset)
        return [dataclasses.replace(each, title=f"{each.title}, preset {preset}") for each in drawn if each]

    by_benchmark = grouped(records, lambda each: each.benchmark).values()
    curves = (painter.learning_curves(records, by_time) for by_time in (False, True))
    return {
        "Adaptation scores": [*adaptation.score_tables(records), adaptation.floors_table(records)],
        "Scores": list(tables.score_tables(records)),
        "Aggregates": list(aggregate_tables(records)),
        "Recovery": list(tables.recovery_tables(records)),
        "Learning": [*pictures(*curves), tables.cost_table(records)],
        "Episode by episode": pictures(*(painter.in_context(records, split) for split in tables.SPLITS_AS_SHOWN)),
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
    if findings.shared_settings:
        table.note += f" All runs have {', '.join(findings.shared_settings)}."
    privileged = {each.name for each in findings.records if each.privileged}
    if privileged & {line.get(key) for line in table.numbers for key in ("method", "ceiling_source")}:
        table.note += f" {PRIVILEGED_NOTE}"
    if table.header[0] == "Method":
        table.rows = [[tables.Cell(names[method.text]), *cells] for method, *cells in table.rows]


def _pdf_names(sections: Mapping[str, Section]) -> dict[Picture, str]:
    """Within the report's folder. A number at the end of a name would run into the preset's version."""
    pictures = dict.fromkeys(part for parts in sections.values() for part in parts if isinstance(part, Picture))
    by_stem = grouped(pictures, lambda each: "-".join(re.findall(r"[a-z0-9_]+", each.title.lower()))[:160])
    return {
        picture: f"figures/{f'{count}-' if count > 1 else ''}{stem}.pdf"
        for stem, same in by_stem.items()
        for count, picture in enumerate(same, start=1)
    }
