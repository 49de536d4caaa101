"""Running updates on a GPU: in TF32, and on request as CUDA graphs. `make test-gpu` is the test on a real one."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import torch

from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Method, Phase
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.runtime.tracing import NotAGraphError, Trace, count, named, refuse_unscheduled
from cdcwm_agent.updates import Metrics, Update, suits_a_graph

WARM_UPS = 3  # the first makes optimisers' memories, and the other two are compared


class EagerOnCuda(Executor):
    """With `fast` arithmetic, matrix products round their inputs to TF32."""

    def step(self, phase: Phase, step: int) -> Metrics:
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high" if self.method.settings.arithmetic == "fast" else "highest")
        try:
            return super().step(phase, step)
        finally:
            torch.set_float32_matmul_precision(before)


class Graphs(EagerOnCuda):
    """One graph for each choice of updates, the drawing of its batch included. Warming up is real training."""

    def __init__(self, method: Method, data: Store) -> None:
        super().__init__(method, data)
        for optimiser in method.optimisers():
            optimiser.hold_rate_in_a_tensor()
        self._counts: Counter[tuple[Update, ...]] = Counter()
        self._traces: dict[tuple[Update, ...], Trace] = {}
        self.replays: dict[tuple[Update, ...], Callable[[], Metrics]] = {}

    def step(self, phase: Phase, step: int) -> Metrics:
        try:
            refuse_unscheduled(phase)
            return super().step(phase, step)
        except NotAGraphError as error:
            raise UsageError(f"This method cannot run as a graph: {error}, or leave out --graphs.") from error

    def run(self, updates: Sequence[Update]) -> Metrics:
        if not suits_a_graph(choice := tuple(updates)):
            return super().run(choice)
        if choice not in self.replays:
            if self._counts[choice] < WARM_UPS:
                return self._warm_up(choice)
            eagerly = super().run
            self.replays[choice] = self.capture(lambda: _detached(eagerly(choice)))
        return self.replays[choice]()

    def _warm_up(self, choice: tuple[Update, ...]) -> Metrics:
        count(choice, self._counts)
        try:
            with self.aside(), Trace() as trace:
                metrics = _detached(super().run(choice))
            if self._counts[choice] > 1:
                self._traces.setdefault(choice, trace).refuse_other(trace)
        except NotAGraphError as error:
            raise NotAGraphError(f"in {named(choice)}, {error}") from error
        return metrics

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """torch asks that a graph be warmed up away from the default stream."""
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            yield
        torch.cuda.synchronize()

    def capture(self, step: Callable[[], Metrics]) -> Callable[[], Metrics]:
        """Records the step without running it. Each call of the result runs it, into the same metrics."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            metrics = step()

        def replay() -> Metrics:
            graph.replay()
            return metrics

        return replay


def _detached(metrics: Metrics) -> Metrics:
    """An autograd graph that outlived its step would tie the parameters to that step's stream."""
    return {name: value.detach() for name, value in metrics.items()}
