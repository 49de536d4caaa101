"""Advice on installing the optional dependencies, which works although no package index has this project."""

import importlib.metadata
import importlib.util
import os
import shlex
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
# MuJoCo 4 is several packages. Going back to 3, pip replaces only the first, and the others' files then break it.
MUJOCO_PARTS = ("mujoco", "mujoco-core", "mujoco-studio", "mujoco-studio-wasm")


def missing_extra(purpose: str, module: str | None, extra: str) -> str:
    """The message for when `purpose` needs a module that comes with `extra`."""
    return (
        f"{purpose} needs {module}, which is not installed. To add the extra [{extra}], run: {install_command(extra)}"
    )


def install_command(extra: str) -> str:
    """A shell command that adds the extra to the running Python, from any folder."""
    if (CHECKOUT / "pyproject.toml").is_file():
        wanted = ["--editable", f"{CHECKOUT}[{extra}]"]
    else:
        # The wheel or the clone that we came from may be gone, so the extra's own packages are named.
        listed = (line.partition(";") for line in importlib.metadata.requires("contextual-envs") or ())
        wanted = [package.strip() for package, _, marker in listed if f"extra == '{extra}'" in marker]
    if extra == "metaworld" and _version("mujoco-core"):
        return _replacing_mujoco(*wanted)
    return _pip("install", *wanted)


def mixed_mujoco() -> str | None:
    """The message for when an older MuJoCo was installed over the parts of a newer one."""
    whole, core = _version("mujoco"), _version("mujoco-core")
    if not whole or not core or whole == core:
        return None
    return (
        f"mujoco {whole} and mujoco-core {core} are both installed, and overwrite each other's files. "
        f"To keep {whole}, run: {_replacing_mujoco(f'mujoco=={whole}')}"
    )


def _replacing_mujoco(*wanted: str) -> str:
    return f"{_pip('uninstall', *MUJOCO_PARTS)} && {_pip('install', *wanted)}"


def _version(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def _pip(verb: str, *arguments: str) -> str:
    if importlib.util.find_spec("pip"):
        words = [sys.executable, "-m", "pip", verb, *(["--yes"] if verb == "uninstall" else []), *arguments]
    else:  # uv makes environments without pip
        words = ["uv", "pip", verb, "--python", sys.executable, *arguments]
    if os.name == "nt":  # the space has it quoted, and an unquoted > would redirect
        return subprocess.list2cmdline(f"{word} " if set(word) & set("<>") else word for word in words)
    return shlex.join(words)
