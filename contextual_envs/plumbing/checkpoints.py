"""Nested state in safetensors files, which hold no code. A checksum tells a damaged file from a sound one."""

import hashlib
import json
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

from contextual_envs.plumbing import files

PARTS = 20  # of the work, each followed by a checkpoint
LONGEST_SECONDS = 120


class DamagedError(ValueError):
    """A file is not as it was written."""


class Checkpoints:
    """The latest state, and the one before it. Only one process may use a path at a time."""

    def __init__(self, path: Path) -> None:
        self.latest, self.previous = path, path.with_suffix(f".previous{path.suffix}")
        self._saved_at = time.monotonic()

    def is_due(self, before: int, after: int, total: int) -> bool:
        """Whether to save, now that the work done has gone from `before` to `after`."""
        return after * PARTS // total > before * PARTS // total or time.monotonic() - self._saved_at > LONGEST_SECONDS

    def save(self, state: dict[str, Any]) -> None:
        files.write_whole(self.latest, encoded(state), keep_as=self.previous)
        self._saved_at = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        """The newest sound state, if there is one. A damaged file is set aside, so that it displaces no sound one."""
        files.remove_drafts(self.latest)
        for path in filter(Path.exists, (self.latest, self.previous)):
            try:
                return read(path)
            except DamagedError:
                aside = path.replace(path.with_suffix(".damaged"))
                fallback = "the checkpoint before it" if self.previous.exists() else "the start"
                warnings.warn(f"{path} is damaged, and is now {aside.name}. Falling back to {fallback}.", stacklevel=2)
        return None

    def clear(self) -> None:
        for path in (self.previous, self.latest):
            path.unlink(missing_ok=True)
            path.with_suffix(".damaged").unlink(missing_ok=True)


def encoded(state: dict[str, Any]) -> bytes:
    """`state` nests dicts, lists, tensors, arrays and JSON's scalars. A tensor is named by its dotted path."""
    arrays: dict[str, np.ndarray] = {}

    def outlined(value: Any, *path: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            name = ".".join(map(str, path))
            arrays[name] = np.asarray(torch.as_tensor(value).numpy(force=True), order="C")
            return {"array" if isinstance(value, np.ndarray) else "tensor": name}
        if isinstance(value, dict):
            return {"pairs": [[key, outlined(part, *path, key)] for key, part in value.items()]}
        if isinstance(value, list | tuple):
            return [outlined(part, *path, index) for index, part in enumerate(value)]
        return value

    outline = json.dumps(outlined(state))
    # One key, because safetensors would write several in a random order.
    return safetensors.numpy.save(arrays, {"outline": f"{_checksum(outline, arrays)} {outline}"})


def read(path: Path) -> dict[str, Any]:
    contents = path.read_bytes()  # a fault of the disk or the network is an OSError, and no verdict on the file
    try:
        tensors = safetensors.torch.load(contents)
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(str(path)) from error
    with safetensors.safe_open(path, "pt", backend="pread") as file:  # not every filesystem can map a file
        checksum, _, outline = (file.metadata() or {}).get("outline", "").partition(" ")
    if checksum != _checksum(outline, arrays):
        raise DamagedError(str(path))

    def filled(node: dict[str, Any]) -> Any:
        ((kind, value),) = node.items()
        return dict(value) if kind == "pairs" else arrays[value] if kind == "array" else tensors[value]

    return json.loads(outline, object_hook=filled)


def _checksum(outline: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(outline.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {torch.from_numpy(array).dtype} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
