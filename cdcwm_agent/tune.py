"""python -m cdcwm_agent.tune"""

import dataclasses
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from tyro.conf import FlagCreatePairsOff, Positional, arg

from cdcwm_agent import command_line
from cdcwm_agent.errors import UsageError
from cdcwm_agent.experiments import search_file, sweep_file
from cdcwm_agent.experiments.plan import Plan
from cdcwm_agent.runs.config import path_text
from contextual_envs.extras import missing_extra
from contextual_envs.plumbing import files, locks

if TYPE_CHECKING:
    from cdcwm_agent.experiments.trials import Trials

PROG = "python -m cdcwm_agent.tune"
REPLACING = ("trials", "out", "workers")


@dataclass(frozen=True)
class Arguments:
    """Search a method's settings on the val split. Repeating the command does only what remains.

    Flags from --trials on replace the file's keys of the same name.
    """

    file: Annotated[
        Positional[Path], arg(help=f"A file, or one of: {', '.join(sweep_file.shipped_names(search_file.SHIPPED))}.")
    ]
    dry_run: FlagCreatePairsOff[bool] = False
    """Check the file, and say how far the search is."""
    local: FlagCreatePairsOff[bool] = False
    """Run here, though the file has a [slurm] table."""
    name: str | None = None
    """Of the search and its variant, if not the file's."""
    trials: int | None = None
    out: str | None = None
    workers: int | None = None


def main(arguments: Sequence[str]) -> None:
    given = command_line.parse(Arguments, arguments, PROG)
    if find_spec("optuna") is None:
        raise UsageError(missing_extra("tune", "optuna", "agent"))
    from cdcwm_agent.experiments import search_rounds
    from cdcwm_agent.experiments.trials import Trials

    search = search_file.read(given.file, {key: value for key in REPLACING if (value := vars(given)[key]) is not None})
    if given.name is not None:
        if not given.name or path_text(given.name) != given.name:
            raise UsageError(
                f"--name cannot be {given.name!r}, since it names files. Give letters, digits and hyphens."
            )
        search = dataclasses.replace(search, name=given.name)
    trials, first = Trials(search), Plan(search.unchanged, retrain=not given.dry_run)
    trials.refuse_stale_scores(first)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    ended = len(trials.having("finished", "pruned", "refused"))
    each = f"Each has up to {len(first.runs)} runs." if first.runs[1:] else "Each has one run, so none can be pruned."
    console.print(f"{ended:,} of {search.settings.trials:,} trials have ended. {each}")
    if given.dry_run:
        return

    trials.file(".lock").parent.mkdir(parents=True, exist_ok=True)
    with locks.held(trials.file(".lock"), trials.file(".json")):
        trials = Trials(search)  # another process may have been here since
        search_rounds.carry_out(trials, given.local, console)
        _conclude(trials, console)
    if failed := trials.having("failed"):
        sys.exit(
            "\n".join([*dict.fromkeys(trial.reason for trial in failed), "Repeat the command to try these again."])
        )


def _conclude(trials: "Trials", console: Console) -> None:
    from cdcwm_agent.reporting.search import picture

    if (best := trials.best()) is None:
        return
    variant, first = trials.search.variant(best.changes), trials.all[0]
    files.write_together({trials.file("-best.toml"): variant.encode(), trials.file(".png"): picture(trials)})
    states = ("finished", "pruned", "failed", "refused")
    counts = ", ".join(f"{len(some)} {state}" for state in states if (some := trials.having(state)))
    console.print(f"\nOf {len(trials.all)} trials ({counts}), the best scored {best.score:z.3f} on val.")
    if best is first:
        console.print("That is the first, so no change did better.")
    else:
        unchanged = f"With no change, the score is {first.score:z.3f}. " if first.state == "finished" else ""
        console.print(f"{unchanged}The best of many is partly luck, so try it on other seeds.")
    console.print(f"Paste this into a sweep file:\n\n{variant}")
    console.print(f"It is also in {trials.file('-best.toml')}, and the plot is in {trials.file('.png')}")


if __name__ == "__main__":
    command_line.run(main)
