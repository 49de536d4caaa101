"""Many runs in one process, taking turns. On a GPU their updates overlap, and one small run cannot fill it."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence

import torch

from cdcwm_agent.runtime.lanes import Lane
from cdcwm_agent.training.run import Loaded, Run


def trained_together(
    runs: Sequence[Callable[[], Run]],
    device: torch.device,
    at_once: int,
    between_turns: Callable[[], object] = lambda: None,
) -> Iterator[tuple[int, Exception | None]]:
    """Trains, and scores nothing. Yields each run's place as it ends, with the error that stopped it, if any."""
    loaded, waiting = Loaded(), deque(enumerate(runs))
    free = [Lane(device) for _ in range(min(at_once, len(runs)))]
    active: dict[int, tuple[Lane, Generator[None, None, None]]] = {}

    def stages(run: Callable[[], Run]) -> Generator[None, None, None]:
        yield from run().stages(device, loaded, scores=False)

    with contextlib.ExitStack() as unfinished:
        while waiting or active:
            while waiting and free:
                place, run = waiting.popleft()
                active[place] = free.pop(), unfinished.enter_context(contextlib.closing(stages(run)))
            between_turns()
            for place, (lane, steps) in list(active.items()):
                failure = None
                try:
                    with lane.turn():
                        next(steps)
                    continue
                except StopIteration:
                    pass
                except Exception as error:
                    failure = error
                free.append(active.pop(place)[0])
                yield place, failure
