"""python -m cdcwm_agent.report"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from cdcwm_agent import command_line
from cdcwm_agent.reporting import page, paper, records

PROG = "python -m cdcwm_agent.report"


@dataclass(frozen=True)
class Arguments:
    """Write one HTML page about a folder's runs, a paper's table and figure, and every other table and figure."""

    folder: Positional[Path]
    """A sweep's `out`, or any folder that holds runs."""
    sweep: str | None = None
    """Where several sweeps share the folder, cover only this one: its file's name, without .toml."""
    against: Literal["leaderboard"] | None = None
    """Rank the runs with the leaderboard's published ones, which come with the package."""
    methods: tuple[str, ...] = ()
    """Show only these, in this order. Each is a row's name, or a method's, which stands for its variants."""
    highlight: str | None = None
    """Mark this method. The paper's table tests it against each of the others."""


def main(arguments: Sequence[str]) -> None:
    given = command_line.parse(Arguments, arguments, PROG)
    published = records.published_records() if given.against else ()
    report = page.write(given.folder, given.sweep, published, given.methods, given.highlight)
    folder, findings, headline, verdict = report
    for problem in findings.problems + findings.outdated:
        print(f"warning: {problem}", file=sys.stderr)
    if missing := len(findings.missing):
        print(f"{missing} of {len(findings.records)} sets of scores are missing; the page lists them.")
    if headline:
        print(f"{headline.title}.{headline.caveats()}", *verdict, sep="\n")
        print(f"For a paper, take {folder / paper.TABLE} and {folder / paper.FIGURE}")
    print(f"The report is {folder / 'index.html'}, and tables/ and figures/ lie beside it.")


if __name__ == "__main__":
    command_line.run(main)
