"""Files that appear whole or not at all, and text as editors save it."""

import contextlib
import errno
import glob
import hashlib
import json
import os
import re
import tomllib
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from contextual_envs.plumbing.errors import UsageError


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def draft_of(path: Path) -> Path:
    """A hidden neighbour that no other process uses, on this machine or another."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def write_whole(path: Path, contents: bytes, keep_as: Path | None = None) -> None:
    """Replace `path`, once the contents are on disk. What it held before moves to `keep_as`."""
    with _drafted(path, contents) as draft:
        if keep_as is not None and path.exists():
            path.replace(keep_as)
        draft.replace(path)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replace files that belong together, in order. None is touched until all are on disk."""
    remove_drafts(*contents)
    with contextlib.ExitStack() as stack:
        drafts = {path: stack.enter_context(_drafted(path, each)) for path, each in contents.items()}
        for path, draft in drafts.items():
            draft.replace(path)


@contextlib.contextmanager
def _drafted(path: Path, contents: bytes) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    try:
        try:
            if path.is_dir():
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            draft.write_bytes(contents)
            sync(draft)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Without this, a rename could outlast a power cut that the contents do not."""
    with path.open("ab") as file:
        os.fsync(file.fileno())


def remove_drafts(*paths: Path) -> None:
    """What killed writers left. The caller must be the only one that writes these paths."""
    for path in paths:
        for draft in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
            draft.unlink(missing_ok=True)


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32, with any line ends."""
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise UsageError(f"{path}: Line {line} is not {error.encoding.upper()} text. Save the file as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        lines = (
            text.split("\n")[int(number) - 1] for number in re.findall(r"\(at line (\d+), column \d+\)$", str(error))
        )
        shown = "".join(f": {line[:100]!a}" for line in lines)  # escapes reveal odd spaces and curly quotes
        raise UsageError(f"{path}: {error}{shown}. Correct the TOML there.") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path}: It holds a number too long, or lists too deep, to read. Correct the TOML.") from None
