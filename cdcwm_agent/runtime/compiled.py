"""Compiled forms of the functions that a method's modules name in `compilable`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


def compilable(method: nn.Module) -> list[tuple[nn.Module, str]]:
    """A subclass must declare them again, since it may have put state into them."""
    return [(module, name) for module in method.modules() for name in vars(type(module)).get("compilable", ())]


@contextlib.contextmanager
def compiled(method: nn.Module) -> Iterator[None]:
    """Within this, they run in bfloat16 and return float32. Where torch cannot compile, it runs them as they are."""
    for module, name in (functions := compilable(method)):
        vars(module)[name] = functools.partial(_compiled(getattr(type(module), name)), module)
    try:
        with torch._dynamo.config.patch(suppress_errors=True):
            yield
    finally:
        for module, name in functions:
            del vars(module)[name]


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Shared by all runs in the process."""
    quick = torch.compile(function, dynamic=False)

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():  # one calls another
            return function(*arguments)
        # A cached cast would be older than the weights at a graph's next replay.
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            return tree_map_only(Tensor, Tensor.float, quick(*arguments))

    return call
