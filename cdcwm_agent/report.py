"""python -m cdcwm_agent.report"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from cdcwm_agent import command_line
from cdcwm_agent.reporting import page

PROG = "python -m cdcwm_agent.report"


@dataclass(frozen=True)
class Arguments:
    """Write one HTML page about a folder's runs, its tables as CSV, Markdown and LaTeX, and its figures as PDF."""

    folder: Positional[Path]
    """A sweep's `out`, or any folder that holds runs."""
    sweep: str | None = None
    """Where several sweeps share the folder, cover only this one: its file's name, without .toml."""


def main(arguments: Sequence[str]) -> None:
    given = command_line.parse(Arguments, arguments, PROG)
    file, findings = page.write(given.folder, given.sweep)
    for problem in findings.problems + findings.outdated:
        print(f"warning: {problem}", file=sys.stderr)
    if missing := len(findings.missing):
        print(f"{missing} of {len(findings.records)} sets of scores are missing; the page lists them.")
    print(
        f"The report is {file}. Its tables are in {file.parent / 'tables'}, and its PDFs in {file.parent / 'figures'}"
    )


if __name__ == "__main__":
    command_line.run(main)
