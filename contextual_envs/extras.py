"""Advice on installing the optional dependencies."""

import sys


def missing_extra(purpose: str, module: str | None, extra: str) -> str:
    """The message for when `purpose` needs a module that comes with `extra`."""
    # No index has this project. This Python's pip takes the installed one, and adds only the extra's packages.
    command = f'"{sys.executable}" -m pip install "contextual-envs[{extra}]"'
    return f"{purpose} needs {module}, which is not installed. To add the extra [{extra}], run: {command}"
