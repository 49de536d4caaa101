"""Showing without a GPU that a method's updates can run as graphs."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from cdcwm_agent.data.store import Store
from cdcwm_agent.methods.base import Method
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.runtime.tracing import NotAGraphError, Trace, Witness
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
        self._witness = Witness(method)
        self.counts = self._witness.counts

    def run(self, updates: Sequence[Update]) -> Metrics:
        if not suits_a_graph(choice := tuple(updates)):
            return super().run(choice)
        with self._witness.watching(choice):
            metrics = super().run(choice)
            if self.counts[choice] == 1:
                self._run_on_meta(choice)
        return metrics

    def _run_on_meta(self, updates: tuple[Update, ...]) -> None:
        method = self.method
        moved = [*method.buffers(), *(each for optimiser in method.optimisers() for each in optimiser.tensors())]
        twins: dict[int, object] = {id(each): each.to("meta") for each in moved}
        # torch's Adam has a meta form only for a rate that is a number.
        twins |= {id(optimiser.rate): float(optimiser.rate) for optimiser in method.optimisers()}
        twins |= {id(each): nn.Parameter(each.detach().to("meta"), each.requires_grad) for each in method.parameters()}
        # A tensor with a gradient's history cannot be copied.
        kept = (each for module in method.modules() for each in tree_leaves(vars(module)) if isinstance(each, Tensor))
        twins |= {id(each): each.detach().to("meta") for each in kept if not each.is_leaf}
        try:
            copied, stream = copy.deepcopy(updates, twins), torch.get_rng_state()
        except (RuntimeError, TypeError) as error:
            raise NotAGraphError(
                f"the method holds something that cannot be copied ({error}). Keep state in buffers"
            ) from error
        with Trace() as trace:
            try:
                run_step(copied, self.data.to(torch.device("meta")))
            except (RuntimeError, TypeError) as error:
                place = f"{trace.operations[-1][0]} or the line after it" if trace.operations else "its first line"
                raise NotAGraphError(
                    trace.fault
                    or f"{place} needs a tensor's values on the host ({str(error).partition('.')[0]}). "
                    "Use masks and torch.where, or move that to a Chore"
                ) from error
        if trace.fault:
            raise NotAGraphError(trace.fault)
        if not torch.equal(stream, torch.get_rng_state()):
            raise NotAGraphError("random numbers are drawn on the host. Draw them on the method's device")
