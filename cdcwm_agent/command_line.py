"""What the commands share: parsing with tyro, and errors as one line."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tyro

from cdcwm_agent.errors import TrainingDivergedError, UsageError, not_one_of
from cdcwm_agent.settings import flag
from contextual_envs.plumbing import exits, parsing

T = TypeVar("T")


def parse(schema: type[T], arguments: Sequence[str], prog: str, **options: Any) -> T:
    with parsing.complaints_as(UsageError, prog):
        parsed, unknown = tyro.cli(schema, args=arguments, prog=prog, return_unknown_args=True, **options)
    if unknown:
        raise not_one_of("flag", unknown[0], [*_flags(parsed), "--help"])
    return parsed


def _flags(arguments: Any, *path: str) -> Iterator[str]:
    for field in dataclasses.fields(arguments):
        if dataclasses.is_dataclass(value := getattr(arguments, field.name)):
            yield from _flags(value, *path, field.name)
        elif field.default is not dataclasses.MISSING:
            yield flag(*path, field.name)


def run(main: Callable[[Sequence[str]], None]) -> None:
    with short_errors():
        exits.become_a_command()
        main(sys.argv[1:])


def short_errors() -> contextlib.AbstractContextManager[None]:
    return exits.short_errors(UsageError, TrainingDivergedError)
