"""python -m cdcwm_agent.sweep"""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from rich.console import Console
from tyro.conf import FlagCreatePairsOff, Positional, arg

from cdcwm_agent import command_line
from cdcwm_agent.experiments import supervisor, sweep_file
from cdcwm_agent.experiments.plan import Plan, PlannedRun
from cdcwm_agent.runs.freshness import Standing

PROG = "python -m cdcwm_agent.sweep"
REPLACING = ("benchmarks", "methods", "seeds", "preset", "out", "workers")


@dataclass(frozen=True)
class Arguments:
    """Run every combination in a TOML file. Repeating the command does only what remains.

    Flags from --benchmarks on replace the file's keys of the same name.
    """

    file: Annotated[Positional[Path], arg(help=f"A file, or one of: {', '.join(sweep_file.shipped_names())}.")]
    dry_run: FlagCreatePairsOff[bool] = False
    """Check the file and list its runs."""
    data_only: FlagCreatePairsOff[bool] = False
    """Build or collect the benchmarks, and train nothing."""
    local: FlagCreatePairsOff[bool] = False
    """Run here, though the file has a [slurm] table."""
    retrain: FlagCreatePairsOff[bool] = False
    """Move aside the runs whose method's code has changed since, and train them again."""
    benchmarks: list[str] | None = None
    methods: list[str] | None = None
    seeds: list[int] | None = None
    preset: str | None = None
    out: str | None = None
    workers: int | None = None


def _listing(run: PlannedRun) -> str:
    if Standing.UNTRAINED in (standings := run.standings):
        state = "started" if run.folder.config.exists() else "to do"
    else:
        state = "done" if standings == {Standing.CURRENT} else "to score"
    line = f"{state:8} {run.name}"
    if rescored := len(run.entries.keys() - {run.folder.results}):
        line += f", scored in {rescored} more {'ways' if rescored > 1 else 'way'}"
    return line


def main(arguments: Sequence[str]) -> None:
    given = command_line.parse(Arguments, arguments, PROG)
    sweep = sweep_file.read(given.file, {key: value for key in REPLACING if (value := getattr(given, key)) is not None})
    with command_line.offering_to_retrain(PROG, arguments):
        plan = Plan(sweep, given.retrain and not given.dry_run)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if given.dry_run:
        for run in plan.runs:
            console.print(_listing(run))
    console.print(f"{len(plan.runs) - len(plan.unfinished):,} of {len(plan.runs):,} runs in {sweep.out} are done.")
    if given.dry_run:
        return

    launcher = supervisor.launcher_for(plan, given.local)
    plan.write_manifest()
    failures = supervisor.carry_out(plan, launcher, console, given.data_only)
    for omission in plan.omissions():
        console.print(omission)
    if failures:
        sys.exit("\n".join([*failures, "Repeat the command to try these again."]))
    if not given.data_only:
        console.print(f"For tables and figures: python -m cdcwm_agent.report {shlex.quote(str(sweep.out))}")


if __name__ == "__main__":
    command_line.run(main)
