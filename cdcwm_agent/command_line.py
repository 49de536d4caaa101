"""What the commands share: parsing with tyro, and errors as one line."""

import contextlib
import io
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tyro

from cdcwm_agent.errors import TrainingDivergedError, UsageError, not_one_of

T = TypeVar("T")


def parse(schema: type[T], arguments: Sequence[str], prog: str, **options: Any) -> T:
    def attempt(arguments: Sequence[str]) -> tuple[T, list[str]]:
        return tyro.cli(schema, args=arguments, prog=prog, return_unknown_args=True, **options)

    try:
        with contextlib.redirect_stderr(io.StringIO()) as complaint:
            parsed, unknown = attempt(arguments)
    except SystemExit as stop:
        if not stop.code:
            raise
        # tyro draws a box, whose first compartment holds the cause.
        cause = re.split("─+", complaint.getvalue().partition("\n")[2])[0]
        raise UsageError(f"{' '.join(cause.replace('│', ' ').split()).rstrip('.')}. See {prog} --help.") from None
    if unknown:
        with contextlib.redirect_stdout(io.StringIO()) as manual, contextlib.suppress(SystemExit):
            attempt(["--help"])
        raise not_one_of("flag", unknown[0], dict.fromkeys(re.findall(r"(?<=│ )--[\w.-]+", manual.getvalue())))
    return parsed


def run(main: Callable[[Sequence[str]], None]) -> None:
    try:
        main(sys.argv[1:])
    except (UsageError, TrainingDivergedError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. Repeat the command to carry on.", file=sys.stderr)
        sys.exit(130)
