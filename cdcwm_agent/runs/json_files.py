"""The JSON files of runs, sweeps and searches. Each names its format, and a damaged one is refused by name."""

import contextlib
import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cdcwm_agent.errors import UsageError
from cdcwm_agent.runs.upgrade import Kind, upgrade
from contextual_envs.plumbing import files
from contextual_envs.plumbing.errors import newer_format

FORMAT_VERSION = 3
CONFIG = "config.json"
STAMP = ("format_version", "versions")  # the keys that `write` adds


def write(path: Path, contents: dict[str, Any]) -> None:
    versions = {package: version(package) for package in ("contextual-envs", "mujoco", "torch")}
    stamped = contents | {"format_version": FORMAT_VERSION, "versions": versions}
    files.write_whole(path, json.dumps(stamped, indent=1).encode())


def read(path: Path, kind: Kind, recipe: Any = None) -> dict[str, Any]:
    """In today's format."""
    with reading(path, kind if kind in ("sweep", "search") else "run"):
        return upgrade(kind, not_newer(path, json.loads(path.read_bytes())), recipe)


@contextlib.contextmanager
def reading(path: Path, owner: str = "run") -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, AssertionError) as error:
        is_config = (owner, path.name) == ("run", CONFIG)
        remedy = "Give a folder that `train` wrote" if is_config else "Move it aside, and try again"
        raise UsageError(f"{path} is damaged, or is not a {owner}'s file. {remedy}.") from error


def not_newer(path: Path, contents: dict[str, Any]) -> dict[str, Any]:
    if (found := contents["format_version"]) > FORMAT_VERSION:
        raise newer_format(path, "run", found, FORMAT_VERSION)
    return contents
