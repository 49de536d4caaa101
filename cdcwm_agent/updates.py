"""How a method declares its training: for each step, a schedule chooses among a few named updates."""

from collections.abc import Callable, Sequence

from torch import Tensor

from cdcwm_agent.data.batches import Batch, Request
from cdcwm_agent.data.store import Store

Metrics = dict[str, Tensor]


class Update:
    """`function(batch)`, after each of `wants` has been drawn into the batch under its name.

    A name is drawn once in a step, for the first update that wants it. The function touches only tensors of fixed
    shape: it reads no value back, does not know the step, and changes state in place. It may return metrics.
    """

    def __init__(self, function: Callable[..., Metrics | None], **wants: Request) -> None:
        self.function, self.wants = function, wants

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def run(self, data: Store, batch: Batch) -> Metrics | None:
        return self.function(batch)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Update) and (type(self), vars(self)) == (type(other), vars(other))

    def __hash__(self) -> int:
        return hash((self.name, *self.wants))


class Chore(Update):
    """`function(data, batch)`, which may do anything. A step that has a chore never runs as a graph."""

    def run(self, data: Store, batch: Batch) -> Metrics | None:
        return self.function(data, batch)


class Schedule:
    """`choose(step, steps)` runs on the host, and gives that step's updates in order.

    `prepare(data)` runs before the first step in each process, for what follows from the data and the checkpoint.
    """

    def __init__(
        self, choose: Callable[[int, int], Sequence[Update]], prepare: Callable[[Store], None] | None = None
    ) -> None:
        self._choose, self._prepare = choose, prepare

    @classmethod
    def always(cls, *updates: Update) -> "Schedule":
        return cls(lambda step, steps: updates)

    def updates(self, data: Store, step: int, steps: int) -> tuple[Update, ...]:
        if self._prepare is not None:
            self._prepare(data)
            self._prepare = None
        return tuple(self._choose(step, steps))

    def __call__(self, data: Store, step: int, steps: int) -> Metrics:
        return run_step(self.updates(data, step, steps), data)


def run_step(updates: Sequence[Update], data: Store) -> Metrics:
    """Draws and runs, in order."""
    batch = Batch(fixed_shapes=data.fixed_shapes)
    metrics: Metrics = {}
    requests: dict[str, Request] = {}
    for update in updates:
        for name, request in update.wants.items():
            if requests.setdefault(name, request) != request:
                raise ValueError(f"{update.name} wants another `{name}` than an earlier update. Give it a new name.")
            if not hasattr(batch, name):
                setattr(batch, name, request(data, batch))
        metrics |= update.run(data, batch) or {}
    return metrics


def suits_a_graph(updates: Sequence[Update]) -> bool:
    return bool(updates) and not any(isinstance(update, Chore) for update in updates)
