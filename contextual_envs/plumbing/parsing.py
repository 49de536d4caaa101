"""Reading a command line with tyro."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tyro

from contextual_envs.plumbing.errors import not_one_of

T = TypeVar("T")


def parse(schema: Callable[..., T], arguments: Sequence[str], prog: str, **options: Any) -> T:
    """A dataclass's fields, or a function's parameters, are the flags. A misspelt one is refused with the nearest."""
    parsed, unknown = tyro.cli(schema, args=arguments, prog=prog, return_unknown_args=True, **options)
    if unknown:
        raise not_one_of("flag", unknown[0], [*_flags(schema), "--help"])
    return parsed


def flag(*path: str) -> str:
    return "--" + ".".join(path).replace("_", "-")


def _flags(schema: Callable[..., Any], *path: str) -> Iterator[str]:
    for name, parameter in inspect.signature(schema).parameters.items():
        if isinstance(group := parameter.annotation, type) and dataclasses.is_dataclass(group):
            yield from _flags(group, *path, name)
        elif parameter.default is not parameter.empty:
            yield flag(*path, name)
