"""A piece of work that any launcher can run in a process of its own."""

import os
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import submitit

from cdcwm_agent import command_line
from contextual_envs.plumbing import exits

State = Literal["waiting", "running"]


@dataclass(frozen=True)
class Job:
    """Repeating a job carries on from wherever it stopped. Whether it has finished is read from what it wrote."""

    name: str
    log: Path
    steps: Sequence[Callable[[], Any]]
    is_done: Callable[[], bool]
    metrics: Path | None = None

    def __call__(self) -> None:
        with self.log.open("ab") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
        warnings.formatwarning = exits.one_line_warning
        try:
            with command_line.short_errors():
                for step in self.steps:
                    step()
        except Exception:  # submitit would keep the traceback out of the log
            traceback.print_exc()
            sys.exit(1)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """What submitit requeues after a pre-emption or a time limit."""
        return submitit.helpers.DelayedSubmission(self)
