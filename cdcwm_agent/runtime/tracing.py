"""A graph replays one step's operations on the same memory. A trace shows whether that would be right."""

import contextlib
import itertools
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor, UntypedStorage, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cdcwm_agent.updates import Update

Choice = tuple[Update, ...]  # the updates of one step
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
        self._by_device: set[int] = set()  # memory on the host that a GPU's operation filled, such as attention's seed
        self.fault: str | None = None  # not raised, so that the step ends whole

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = tree_leaves((args, kwargs))
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        if len({each.device for each in tensors if each.ndim or not each.is_cpu}) > 1:
            self.fault = f"{func} mixes devices. Make tensors on the method's device, or keep them in buffers"
        # A tensor made from Python's numbers is a constant, as is a number that the host holds for another device.
        is_lifted, elsewhere = "lift_fresh" in str(func), any(not each.is_cpu for each in tensors)
        described = [self._described(each, is_lifted or elsewhere) for each in inputs]
        self.operations.append((str(func), described))
        outputs = func(*args, **kwargs or {})
        for each in tree_leaves(outputs):
            if isinstance(each, Tensor) and id(memory := each.untyped_storage()) not in self._older:
                self._made[id(memory)] = memory
                self._by_device |= {id(memory)} if elsewhere else set()
        return outputs

    def __exit__(self, *details: Any) -> None:
        self._made.clear()
        super().__exit__(*details)

    def _described(self, value: Any, host_is_constant: bool) -> Any:
        if isinstance(value, UntypedStorage):  # cuDNN lays its weights over one
            return self._placed(f"{value.nbytes()} bytes", value)
        if not isinstance(value, Tensor):
            return repr(value)
        if value.is_cpu and host_is_constant and id(value.untyped_storage()) not in self._by_device:
            return repr(value.tolist())
        return self._placed(f"{value.dtype}{list(value.shape)}+{value.storage_offset()}", value.untyped_storage())

    def _placed(self, layout: str, memory: UntypedStorage) -> str:
        if id(memory) in self._made:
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


class Witness:
    """Watches a method's steps, and raises NotAGraphError after one that a graph could not replay."""

    def __init__(self, method: nn.Module) -> None:
        self._method = method
        self.counts: Counter[Choice] = Counter()
        self._traces: dict[Choice, Trace] = {}

    @contextlib.contextmanager
    def watching(self, choice: Choice) -> Iterator[None]:
        """A choice's first step is free to make optimisers' memories and samplers' tables."""
        self.counts[choice] += 1
        is_first, before, trace = self.counts[choice] == 1, self._host_state(), Trace()
        try:
            with contextlib.nullcontext() if is_first else trace:
                yield
            if len(self.counts) > MOST_GRAPHS:
                raise NotAGraphError("the schedule keeps making new updates. Give it methods, not lambdas or partials")
            if not is_first:
                if trace.fault:
                    raise NotAGraphError(trace.fault)
                self._traces.setdefault(choice, trace).refuse_other(trace)
                if changed := [name for name, value in self._host_state().items() if before.get(name) != value]:
                    raise NotAGraphError(f"{changed[0]} changes outside torch. Keep it in a buffer, or use a Chore")
        except NotAGraphError as error:
            raise NotAGraphError(f"in {named(choice)}, {error}") from error

    def _host_state(self) -> dict[str, Any]:
        """A count or a draw in Python may change what an update does only many steps later."""
        state: dict[str, Any] = {"Python's random stream": random.getstate()}
        state["NumPy's random stream"] = np.random.get_state(legacy=False)["state"]["pos"]
        for path, module in self._method.named_modules():
            numbers = {name: value for name, value in vars(module).items() if isinstance(value, int | float)}
            state |= {f"{path}.{name}".lstrip("."): repr(value) for name, value in numbers.items()}
        return state


def named(updates: Sequence[Update]) -> str:
    return " + ".join(update.name for update in updates)
