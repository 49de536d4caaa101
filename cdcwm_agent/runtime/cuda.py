"""Running updates on a GPU, as CUDA graphs or eagerly. `make test-gpu` is the test on a real one."""

import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Method
from cdcwm_agent.runtime.compiled import compilable, compiled
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.runtime.tracing import Choice, NotAGraphError, Witness, named
from cdcwm_agent.updates import Metrics, Update, suits_a_graph
from contextual_envs.plumbing.graphs import captured

WARM_UPS = 3  # the first makes optimisers' memories, and the other two are compared


class EagerOnCuda(Executor):
    """With `fast` arithmetic, matrix products round their inputs to TF32."""

    def run(self, updates: Sequence[Update]) -> Metrics:
        matmul = torch.backends.cuda.matmul
        # torch has two switches for this. Only the newer can always be read, and only the older sets both.
        before, matmul.allow_tf32 = matmul.fp32_precision, self.method.architecture.fast
        try:
            return super().run(updates)
        finally:
            matmul.allow_tf32, matmul.fp32_precision = before == "tf32", before


class Graphs(EagerOnCuda):
    """One graph for each choice of updates, the drawing of its batch included. Warming up is real training.

    Use it within a `Lane`. A method that a graph would get wrong runs eagerly from then on.
    """

    def __init__(self, method: Method, data: Store, compiles: bool = False) -> None:
        super().__init__(method, data)
        for optimiser in method.optimisers():
            optimiser.hold_rate_in_a_tensor()
        self._compiles = compiles and method.architecture.fast and bool(compilable(method))
        self._witness = Witness(method)
        self.replays: dict[Choice, Callable[[], Metrics]] = {}
        self.obstacle: str | None = None

    def run(self, updates: Sequence[Update]) -> Metrics:
        if replay := self.replays.get(choice := tuple(updates)):
            return replay()
        if self.obstacle or not suits_a_graph(choice):
            return super().run(choice)
        if self._witness.counts[choice] < WARM_UPS:
            return self._warm_up(choice)
        with compiled(self.method) if self._compiles else contextlib.nullcontext():
            metrics = super().run(choice)  # which compiles, as a capture cannot
            self.replays[choice] = self._replay_of(choice)
        return metrics

    def _warm_up(self, choice: Choice) -> Metrics:
        metrics: Metrics = {}
        try:
            with self._witness.watching(choice), self.without_waiting(self._witness.counts[choice] > 1):
                metrics = super().run(choice)
        except NotAGraphError as error:
            self.obstacle, self.replays = str(error), {}
            print(f"This method runs without CUDA graphs, since {error}.", file=sys.stderr)
        return metrics

    @contextlib.contextmanager
    def without_waiting(self, matters: bool) -> Iterator[None]:
        """Raises NotAGraphError afterwards if the host waited for the GPU, which it cannot during a capture."""
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode(before)
        if matters and any("called a synchronizing" in str(each.message) for each in caught):
            raise NotAGraphError("numbers pass between the host and the GPU. Use masks and torch.where, or a Chore")

    def _replay_of(self, choice: Choice) -> Callable[[], Metrics]:
        names: list[str] = []
        eagerly = super().run

        def step() -> Tensor:
            names.extend(metrics := eagerly(choice))
            return torch.stack([each.float() for each in metrics.values()]) if metrics else torch.zeros(0)

        try:
            replay = self.capture(step)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"{named(choice)} could not become a graph ({cause}). Give --no-graphs.") from error
        return lambda: dict(zip(names, replay().clone().unbind(), strict=True))

    def capture(self, step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return captured(step)
