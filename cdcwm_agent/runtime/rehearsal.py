"""Showing without a GPU that a method's updates can run as graphs."""

import copy
from collections import Counter
from collections.abc import Sequence

import torch
from torch import nn

from cdcwm_agent.data.store import Store
from cdcwm_agent.methods.base import Method, Phase
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.runtime.tracing import NotAGraphError, Trace, count, named, refuse_unscheduled
from cdcwm_agent.updates import Metrics, Update, run_step, suits_a_graph


class Rehearsal(Executor):
    """Trains on the CPU, and raises NotAGraphError at an update that a graph could not replay.

    Each choice of updates must make the same operations at every step. It must also run on torch's meta device,
    whose tensors hold no values, so that reading one back fails there.
    """

    def __init__(self, method: Method, data: Store) -> None:
        super().__init__(method, copy.copy(data))
        self.data.fixed_shapes = True
        for optimiser in method.optimisers():
            optimiser.hold_rate_in_a_tensor()
        self.counts: Counter[tuple[Update, ...]] = Counter()
        self._traces: dict[tuple[Update, ...], Trace] = {}

    def step(self, phase: Phase, step: int) -> Metrics:
        refuse_unscheduled(phase)
        return super().step(phase, step)

    def run(self, updates: Sequence[Update]) -> Metrics:
        if not suits_a_graph(choice := tuple(updates)):
            return super().run(choice)
        count(choice, self.counts)
        try:
            if self.counts[choice] == 1:  # which makes optimisers' memories and samplers' tables
                metrics = super().run(choice)
                self._run_on_meta(choice)
                return metrics
            with Trace() as trace:
                metrics = super().run(choice)
            self._traces.setdefault(choice, trace).refuse_other(trace)
        except NotAGraphError as error:
            raise NotAGraphError(f"in {named(choice)}, {error}") from error
        return metrics

    def _run_on_meta(self, updates: tuple[Update, ...]) -> None:
        method = self.method
        moved = [*method.buffers(), *(each for optimiser in method.optimisers() for each in optimiser.tensors())]
        twins: dict[int, object] = {id(each): each.to("meta") for each in moved}
        # torch's Adam has a meta form only for a rate that is a number.
        twins |= {id(optimiser.rate): float(optimiser.rate) for optimiser in method.optimisers()}
        twins |= {id(each): nn.Parameter(each.detach().to("meta"), each.requires_grad) for each in method.parameters()}
        stream = torch.get_rng_state()
        with Trace() as trace:
            try:
                run_step(copy.deepcopy(updates, twins), self.data.to(torch.device("meta")))
            except NotAGraphError:
                raise
            except (RuntimeError, TypeError) as error:
                raise NotAGraphError(
                    f"{trace.operations[-1][0]} or the line after it needs a tensor's values on the host "
                    f"({str(error).partition('.')[0]}). Use masks and torch.where, or move that to a Chore"
                ) from error
        if not torch.equal(stream, torch.get_rng_state()):
            raise NotAGraphError("random numbers are drawn on the host. Draw them on the method's device")
