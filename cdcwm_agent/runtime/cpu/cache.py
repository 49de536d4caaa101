"""Compiled kernels on disk, so that only a machine's first run waits for the compiler.

Numba's own cache fails where nothing can be written, overlooks edits to a kernel's callees in other files, and has
an index that two processes can leave pointing at each other's code.
"""

import contextlib
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from contextual_envs.plumbing.files import write_whole

NO_FOLDER = OSError, RuntimeError  # the second where the user has no home
SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()


def compiled(function: Callable[..., Any]) -> Any:
    """Reordering sums lets loops vectorise. NaN keeps its meaning, so that divergence is still noticed."""
    options: Any = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "nogil": True, "no_cfunc_wrapper": True}
    kernel: Any = numba.njit(error_model="numpy", **options)(function)
    kernel._cache = _Cache(function.__name__)
    return kernel


class _Cache(caching.NullCache):
    """One file for each kernel, named after all that its code depends on. Its digest comes first."""

    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(*NO_FOLDER):
            stored = self._path(sig, target_context.codegen()).read_bytes()
            if stored[:32] == hashlib.sha256(stored[32:]).digest():
                rtsys.initialize(target_context)
                return compiler.CompileResult._rebuild(target_context, *pickle.loads(stored[32:]))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        code = serialize.dumps(cres._reduce())
        with contextlib.suppress(*NO_FOLDER):
            write_whole(self._path(sig, cres.codegen), hashlib.sha256(code).digest() + code)

    def _path(self, signature: Any, codegen: Any) -> Path:
        made_by = SOURCES, signature, codegen.magic_tuple(), numba.__version__, sys.version
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "contextual-envs", "kernels")
        return folder / f"{self._name}-{hashlib.sha256(repr(made_by).encode()).hexdigest()[:32]}"
