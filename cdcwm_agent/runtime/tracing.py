"""A graph replays one step's operations on the same memory. A trace shows whether that would be right."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cdcwm_agent.methods.base import Phase
from cdcwm_agent.updates import Schedule, Update

MOST_GRAPHS = 16


class NotAGraphError(RuntimeError):
    """Replaying a step would not do what running it does."""


class Trace(TorchDispatchMode):
    """Records each operation with its constants, its tensors' shapes, and which older memory it touches."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[str, list[Any]]] = []
        self._made: dict[int, UntypedStorage] = {}
        self._older: dict[int, UntypedStorage] = {}  # held, so that no other memory can take their ids

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = tree_leaves((args, kwargs))
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        if len({each.device for each in tensors if each.ndim or not each.is_cpu}) > 1:
            raise NotAGraphError(f"{func} mixes devices. Make tensors on the method's device, or keep them in buffers")
        # A tensor made from Python's numbers is a constant, as is a number that the host holds for another device.
        is_lifted, elsewhere = "lift_fresh" in str(func), any(not each.is_cpu for each in tensors)
        described = [self._described(each, is_lifted or elsewhere) for each in inputs]
        self.operations.append((str(func), described))
        outputs = func(*args, **kwargs or {})
        for each in tree_leaves(outputs):
            if isinstance(each, Tensor) and id(memory := each.untyped_storage()) not in self._older:
                self._made[id(memory)] = memory
        return outputs

    def __exit__(self, *details: Any) -> None:
        self._made.clear()
        super().__exit__(*details)

    def _described(self, value: Any, host_is_constant: bool) -> Any:
        if not isinstance(value, Tensor):
            return repr(value)
        if value.is_cpu and host_is_constant:
            return repr(value.tolist())
        layout = f"{value.dtype}{list(value.shape)}+{value.storage_offset()}"
        if id(memory := value.untyped_storage()) in self._made:
            return layout
        self._older[id(memory)] = memory
        return f"{layout} at {id(memory):#x}"

    def refuse_other(self, other: "Trace") -> None:
        end: tuple[str, list[Any]] = ("nothing", [])
        for ours, theirs in itertools.zip_longest(self.operations, other.operations, fillvalue=end):
            if ours[0] != theirs[0]:
                raise NotAGraphError(
                    f"it runs {ours[0]} at one step, and {theirs[0]} at another. Branch in the schedule"
                )
            for first, second in itertools.zip_longest(ours[1], theirs[1]):
                if first != second:
                    raise NotAGraphError(
                        f"{ours[0]} gets {first} at one step, and {second} at another. "
                        "Keep what changes in a buffer of fixed shape, and change it in place"
                    )


def refuse_unscheduled(phase: Phase) -> None:
    if not isinstance(phase.update, Schedule):
        raise NotAGraphError(f"the phase {phase.name!r} is one function of the step. Give it a Schedule")


def count(choice: tuple[Update, ...], counts: Counter[tuple[Update, ...]]) -> None:
    """Each different choice of updates needs a graph of its own."""
    counts[choice] += 1
    if len(counts) > MOST_GRAPHS:
        raise NotAGraphError("the schedule keeps making new updates. Give it methods, not lambdas or partials")


def named(updates: Sequence[Update]) -> str:
    return " + ".join(update.name for update in updates)
