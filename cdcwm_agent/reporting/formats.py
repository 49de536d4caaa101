"""A table as CSV, Markdown and LaTeX. Users' names stay text in each."""

import csv
import io
import itertools
import re
from collections.abc import Callable
from typing import Any

from pylatexenc.latexencode import UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from cdcwm_agent.reporting.tables import Cell, Table

Block = tuple[list[str], list[list[Cell]]]


def as_csv(table: Table) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    writer = csv.writer(text := io.StringIO())
    writer.writerows([table.numbers[0], *(map(inert, line.values()) for line in table.numbers)])
    return text.getvalue()


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]|~$#!]", r"\\\g<0>", text).replace("&", "&amp;").replace("<", "&lt;")
        return "<br>".join(text.splitlines())

    def grid(block: Block) -> str:
        header, *body = _lines(block, escaped, bold="**{}**", italic="*{}*")
        return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---", *["--:"] * (len(header) - 1)], *body])

    return "\n\n".join([f"**{escaped(table.title)}**", *map(grid, table.blocks()), escaped(table.note)]) + "\n"


def as_latex(table: Table) -> str:
    """A float for each block, for \\input. They need booktabs and graphicx."""
    specials = {
        "−": "$-$",
        "±": r"$\pm$",
        '"': r"\texttt{\char34}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
    rule = UnicodeToLatexConversionRule(0, {ord(key): value for key, value in specials.items()})
    encoder = UnicodeToLatexEncoder(
        conversion_rules=[rule, "defaults"],
        unknown_char_policy=lambda letter: f"{{[U+{ord(letter):04X}]}}",
        unknown_char_warning=False,
    )

    def escaped(text: str) -> str:
        return encoder.unicode_to_latex(" ".join(text.splitlines()))

    captions = itertools.chain([f"{table.title}. {table.note}"], itertools.repeat(f"{table.title}, continued."))
    return "".join(_float(block, caption, escaped) for block, caption in zip(table.blocks(), captions, strict=False))


def _float(block: Block, caption: str, escaped: Callable[[str], str]) -> str:
    header, *body = (" & ".join(line) + r" \\" for line in _lines(block, escaped, r"\textbf{{{}}}", r"\textit{{{}}}"))
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering",
            rf"\caption{{{escaped(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(block[0]) - 1)}}}",
            *[r"\toprule", header, r"\midrule", *body, r"\bottomrule"],
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )


def latex_document(tables: list[Table]) -> str:
    preamble = [r"\documentclass{article}", r"\usepackage[T1]{fontenc}", r"\usepackage{booktabs,graphicx}"]
    inputs = [rf"\input{{{table.name}}}\clearpage" for table in tables]
    return "\n".join([*preamble, r"\begin{document}", *inputs, r"\end{document}", ""])


FORMATS = {"csv": as_csv, "md": as_markdown, "tex": as_latex}


def _lines(block: Block, escaped: Callable[[str], str], bold: str, italic: str) -> list[list[str]]:
    def text(cell: Cell) -> str:
        style = bold if cell.bold else italic if cell.italic and cell.text else "{}"
        return f"{style.format(escaped(cell.text))} {escaped(cell.aside)}".rstrip()

    header, rows = block
    return [list(map(escaped, header)), *(list(map(text, row)) for row in rows)]
