"""CUDA graphs, which repeat a step of training without waiting for Python."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

WARM_UPS = 3  # eager steps, in which torch sets up what a capture cannot


def own_stream(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """The default stream cannot be captured. On a CPU this does nothing."""
    return torch.cuda.stream(torch.cuda.Stream(device)) if device.type == "cuda" else contextlib.nullcontext()


def captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Records the step without running it. Each call of the result runs it, into the same tensor."""
    graph = torch.cuda.CUDAGraph()
    # On torch's shared stream, the graphs of several runs would share cuBLAS's workspace, and spoil one another.
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        outputs = step()

    def replay() -> Tensor:
        graph.replay()
        return outputs

    return replay


def graphed(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Each call runs the step once: eagerly at first, and then as a graph."""
    calls, graph = itertools.count(), functools.cache(lambda: captured(step))

    def run() -> Tensor:
        if next(calls) >= WARM_UPS:
            return graph()()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # Adam's advice for those who never capture
            return step()

    return run
