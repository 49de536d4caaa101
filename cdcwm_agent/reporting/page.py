"""A report: one page that needs no other file, and its tables and figures beside it."""

import base64
import dataclasses
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib

from cdcwm_agent import presets
from cdcwm_agent.reporting import adaptation, folder, formats, offline, paper, tables, worst_tasks
from cdcwm_agent.reporting.choice import Choice
from cdcwm_agent.reporting.figures import AMOUNT_AXES, STYLE, Painter, Picture, amount_lines, has_z
from cdcwm_agent.reporting.ranking import Ranking, aggregate_tables, pairs_table, priority, rankings
from cdcwm_agent.reporting.records import Findings, find
from cdcwm_agent.reporting.rows import Record, grouped
from cdcwm_agent.reporting.tables import Table
from cdcwm_agent.reporting.titles import titles
from contextual_envs.splits import SPLITS

Section = list[Table | Picture]
PRIVILEGED_NOTE = "A privileged method may see task parameters or expert labels, which the others do not."


class Report(NamedTuple):
    folder: Path
    findings: Findings
    headline: Ranking | None
    verdict: list[str]  # in paragraphs


def write(
    root: Path,
    sweep: str | None = None,
    published: Sequence[Record] = (),
    methods: Sequence[str] = (),
    highlight: str | None = None,
) -> Report:
    findings = find(root, sweep, published)
    choice, names = Choice.of(findings.records, methods, highlight, published), titles(findings.records)
    findings, printed = _chosen(findings, choice), titles(findings.records, in_print=True)
    by_preset = grouped(findings.records, lambda each: each.preset).values()
    ranked = [own for records in by_preset if (own := rankings(records, choice))]
    ranked.sort(key=lambda own: priority(choice)(own[0]), reverse=True)
    headline = ranked[0][0] if ranked else None
    verdict = list(filter(None, (headline.standing(choice.highlight), headline.verdict))) if headline else []
    # The browser draws the text, with its own fonts.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        sections = {"Rankings": _ranking_parts(ranked, choice, names, printed)}
        painter = Painter(choice.ordered(findings.records, lambda each: each.name), choice.highlight)
        for records in by_preset:
            for heading, parts in _sections(records, painter).items():
                sections.setdefault(heading, []).extend(parts)
        sections = {heading: list(filter(_shows_something, parts)) for heading, parts in sections.items()}
        for table in _tables(sections):
            _finish(table, findings, choice, table.names or names)
        sections["Offline estimates"] = list(offline.parts(findings.estimates))

    pdfs, written = _pdf_names(sections), _tables(sections)
    contents = {name: picture.pdf for picture, name in pdfs.items()}
    texts = {f"tables/{each.name}.csv": formats.as_csv(each) for each in written}
    texts["tables/all.md"] = "\n".join(map(formats.as_markdown, written))
    texts["tables/all.tex"] = formats.latex_document(written)
    answer = None
    if headline:
        answer = sections["Rankings"].pop(0)
        contents[paper.FIGURE] = next(iter(pdfs)).pdf
        texts[paper.TABLE] = formats.as_latex(written[0])
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["preset_version"] = lambda results: "{}-{}".format(*presets.recorded(results))
    environment.tests["table"] = lambda part: isinstance(part, Table)
    texts["index.html"] = environment.get_template("page.html").render(
        title=sweep or root.resolve().name,
        answer=answer,
        verdict=verdict,
        sections={heading: parts for heading, parts in sections.items() if parts},
        pdfs=pdfs,
        titles=names,
        scored=[each for each in findings.records if each.results],
        missing=findings.missing,
        problems=findings.problems + findings.outdated,
        shared_settings=findings.shared_settings,
    )
    place = root / (f"report-{sweep}" if sweep else "report")
    folder.replace(place, contents | {name: text.encode() for name, text in texts.items()})
    return Report(place, findings, headline, verdict)


def _chosen(findings: Findings, choice: Choice) -> Findings:
    """References have given their floors and ceilings by now, so leaving them out changes no score."""
    records = [each for each in findings.records if choice.includes(each.name)]
    folders = {each.file.parent for each in records}
    estimates = [each for each in findings.estimates if not choice.methods or each.file.parent in folders]
    return dataclasses.replace(findings, records=records, estimates=estimates)


def _ranking_parts(
    ranked: Sequence[Sequence[Ranking]], choice: Choice, names: Mapping[str, str], printed: Mapping[str, str]
) -> Section:
    """`ranked` are by preset. The paper's figure and table come first."""
    parts: Section = []
    for own in ranked:
        parts += [
            paper.figure(own[0], choice, printed),
            *(each.table(count) for count, each in enumerate(own, start=1)),
        ]
    if ranked:
        every = [each for own in ranked for each in own]
        parts[1:1] = paper.table(every[0], choice, printed), pairs_table(every, choice, names)
    return parts


def _sections(records: Sequence[Record], painter: Painter) -> dict[str, Section]:
    def pictures(
        draw: Callable[..., Picture | None], *options: Any, of: Sequence[Record] = records, by: Painter = painter
    ) -> Section:
        drawn = [picture for group in by.groups(of) if (picture := draw(by, group, *options))]
        heading = f", preset {presets.lasting(records[0].preset)}" + ", part {}" * (len(drawn) > 1)
        return [dataclasses.replace(each, title=each.title + heading.format(n)) for n, each in enumerate(drawn, 1)]

    amounts: Section = []
    for setting in AMOUNT_AXES:
        lines = amount_lines(records, setting)
        for split in tables.SPLITS_AS_SHOWN:
            amounts += pictures(Painter.by_amount, setting, split, of=lines, by=Painter(lines))
    by_benchmark = grouped(filter(has_z, records), lambda each: each.benchmark).values()
    return {
        "Adaptation scores": [*adaptation.score_tables(records), adaptation.floors_table(records)],
        "Scores": list(tables.score_tables(records)),
        "Aggregates": list(aggregate_tables(records)),
        "Worst tasks": [worst_tasks.table(records)],
        "Amount of data": amounts,
        "Recovery": list(tables.recovery_tables(records)),
        "Learning": [
            *(each for by_time in (False, True) for each in pictures(Painter.learning_curves, by_time)),
            tables.cost_table(records),
        ],
        "Episode by episode": [
            each for split in tables.SPLITS_AS_SHOWN for each in pictures(Painter.in_context, split)
        ],
        "Adaptation": [each for split in SPLITS for each in pictures(Painter.adaptation, split)],
        "Generalisation": pictures(Painter.by_parameter),
        "Task representations": [
            *tables.disentanglement_tables(records),
            *(each for same in by_benchmark for each in pictures(Painter.representations, of=same)),
        ],
    }


def _shows_something(part: Table | Picture) -> bool:
    return isinstance(part, Picture) or bool(part.rows)


def _tables(sections: Mapping[str, Section]) -> list[Table]:
    return [part for parts in sections.values() for part in parts if isinstance(part, Table)]


def _finish(table: Table, findings: Findings, choice: Choice, names: Mapping[str, str]) -> None:
    """Add what only the whole report knows."""
    if findings.shared_settings:
        table.note += f" All runs have {', '.join(findings.shared_settings)}."
    privileged = {each.name for each in findings.records if each.privileged}
    if privileged & {line.get(key) for line in table.numbers for key in ("method", "ceiling_source")}:
        table.note += f" {PRIVILEGED_NOTE}"
    if table.header[0] == "Method":
        table.numbers = choice.ordered(table.numbers, lambda line: line["method"])
        table.rows = [
            [tables.Cell(names[method.text], bold=method.text == choice.highlight), *cells]
            for method, *cells in choice.ordered(table.rows, lambda row: row[0].text)
        ]


def _pdf_names(sections: Mapping[str, Section]) -> dict[Picture, str]:
    """Within the report's folder. A number at the end of a name would run into the preset's version."""
    pictures = dict.fromkeys(part for parts in sections.values() for part in parts if isinstance(part, Picture))
    by_stem = grouped(pictures, lambda each: "-".join(re.findall(r"[a-z0-9_]+", each.title.lower()))[:160])
    return {
        picture: f"figures/{f'{count}-' if count > 1 else ''}{stem}.pdf"
        for stem, same in by_stem.items()
        for count, picture in enumerate(same, start=1)
    }
