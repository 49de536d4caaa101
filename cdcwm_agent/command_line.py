"""What the commands share: parsing with tyro, and errors as one line."""

import contextlib
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence

from cdcwm_agent.errors import EditedCodeError, TrainingDivergedError, UsageError
from contextual_envs.plumbing import exits
from contextual_envs.plumbing.parsing import parse

__all__ = ["offering_to_retrain", "parse", "run", "short_errors"]


def run(main: Callable[[Sequence[str]], None]) -> None:
    with short_errors():
        exits.become_a_command()
        main(sys.argv[1:])


@contextlib.contextmanager
def offering_to_retrain(prog: str, arguments: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except EditedCodeError as error:
        raise EditedCodeError(f"{error} That is: {prog} {shlex.join(arguments)} --retrain") from None


def short_errors() -> contextlib.AbstractContextManager[None]:
    return exits.short_errors(UsageError, TrainingDivergedError)
