"""Advice on installing the optional dependencies, which works although no package index has this project."""

import importlib.metadata
import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def missing_extra(purpose: str, module: str | None, extra: str) -> str:
    """The message for when `purpose` needs a module that comes with `extra`."""
    return (
        f"{purpose} needs {module}, which is not installed. To add the extra [{extra}], run: {install_command(extra)}"
    )


def install_command(extra: str) -> str:
    """A shell command that adds the extra to the running Python, from any folder."""
    if importlib.util.find_spec("pip"):
        words = [sys.executable, "-m", "pip", "install"]
    else:  # uv makes environments without pip
        words = ["uv", "pip", "install", "--python", sys.executable]
    if (CHECKOUT / "pyproject.toml").is_file():
        words += ["--editable", f"{CHECKOUT}[{extra}]"]
    else:
        # The wheel or the clone that we came from may be gone, so the extra's own packages are named.
        listed = (line.partition(";") for line in importlib.metadata.requires("contextual-envs") or ())
        words += [package.strip() for package, _, marker in listed if f"extra == '{extra}'" in marker]
    if os.name == "nt":  # the space has it quoted, and an unquoted > would redirect
        return subprocess.list2cmdline(f"{word} " if set(word) & set("<>") else word for word in words)
    return shlex.join(words)
