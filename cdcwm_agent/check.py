"""python -m cdcwm_agent.check"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from tyro.conf import Positional

from cdcwm_agent import command_line
from cdcwm_agent.data.annotations import EXPERT_ACTIONS
from cdcwm_agent.methods import METHODS
from cdcwm_agent.runs.config import configure
from cdcwm_agent.training.conformance import verdicts

PROG = "python -m cdcwm_agent.check"


@dataclass(frozen=True)
class Arguments:
    """Check at the smoke preset that a method trains, resumes, loads, keeps copies apart and is what it declares."""

    method: Positional[str]
    """One of ours by name, or your own as MODULE:NAME."""
    learner: str | None = None
    """If not the method's own choice."""
    benchmark: str | None = None
    """A family's name, or any Minari namespace. By default point-robot, with labels if the method reads them."""


def main(arguments: Sequence[str]) -> None:
    given, failed = command_line.parse(Arguments, arguments, PROG), 0
    labelled = EXPERT_ACTIONS in METHODS.find(given.method).columns
    benchmark = given.benchmark or ("contextual/point-robot/mixed-labelled" if labelled else "point-robot")
    for verdict in verdicts(configure(benchmark, given.method, "smoke", given.learner)):
        print(f"{verdict.outcome:<9}{verdict.claim}. {verdict.remark}".rstrip(), flush=True)
        failed += verdict.outcome == "FAILED"
    if failed:
        sys.exit(f"{given.method} failed {failed} of the checks.")


if __name__ == "__main__":
    command_line.run(main)
