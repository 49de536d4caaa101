"""What the commands share: parsing with tyro, and errors as one line."""

import contextlib
import sys
from collections.abc import Callable, Sequence

from cdcwm_agent.errors import TrainingDivergedError, UsageError
from contextual_envs.plumbing import exits
from contextual_envs.plumbing.parsing import parse

__all__ = ["parse", "run", "short_errors"]


def run(main: Callable[[Sequence[str]], None]) -> None:
    with short_errors():
        exits.become_a_command()
        main(sys.argv[1:])


def short_errors() -> contextlib.AbstractContextManager[None]:
    return exits.short_errors(UsageError, TrainingDivergedError)
