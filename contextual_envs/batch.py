"""Stepping many simulations at once, on one thread or several."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, ClassVar

import numpy as np

from contextual_envs.simulation import Simulation

# With fewer copies, NumPy's cost per call outweighs what computing for all at once saves.
FEWEST_TO_BATCH = 12

_BATCHES: dict[type[Simulation], type["Batch"]] = {}


class Batch:
    """Steps each copy through its own `step` and `observe`. Subclasses give the same bits with less work."""

    # The exact classes that a subclass stands in for. Their own subclasses may have other rewards.
    serves: ClassVar[tuple[type[Simulation], ...]] = ()

    def __init_subclass__(cls) -> None:
        _BATCHES.update(dict.fromkeys(vars(cls).get("serves", ()), cls))

    def __init__(self, simulations: Sequence[Any], threads: int) -> None:
        self.simulations, self.threads = simulations, min(threads, len(simulations))
        self._pool: ThreadPoolExecutor | None = None

    def __reduce__(self) -> tuple[type, tuple[Sequence[Any], int]]:
        return type(self), (self.simulations, self.threads)

    def step(self, actions: np.ndarray, copies: Sequence[int], out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step these copies, write observations into `out`, and return rewards and terminations.

        All arrays have a row for every simulation. Those of the other copies hold anything afterwards.
        """
        simulations = self.simulations
        rewards, terminated = [0.0] * len(simulations), [False] * len(simulations)

        def work(indices: Iterator[int]) -> None:
            for index in indices:
                simulation = simulations[index]
                rewards[index], terminated[index] = simulation.step(actions[index])
                simulation.observe(out[index])

        self.share(work, copies)
        return np.array(rewards, np.float64), np.array(terminated, bool)

    def share(self, work: Callable[[Iterator[int]], None], copies: Sequence[int]) -> None:
        """Call `work` on each thread with one iterator, so that a thread takes the next copy when it is free."""
        indices = iter(copies)
        if self.threads == 1:
            return work(indices)
        self._pool = self._pool or ThreadPoolExecutor(self.threads - 1, "contextual-envs")
        helpers = [self._pool.submit(work, indices) for _ in range(self.threads - 1)]
        try:
            work(indices)
        finally:
            # One that has not started has nothing left to do, and in a forked process it never would start.
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None


def batch_of(simulations: Sequence[Simulation], threads: int) -> Batch:
    kinds = {type(simulation) for simulation in simulations}
    if len(kinds) > 1 or len(simulations) < FEWEST_TO_BATCH:
        return Batch(simulations, threads)
    return _BATCHES.get(kinds.pop(), Batch)(simulations, threads)


class Rows:
    """Live, contiguous float64 arrays of every copy, read or written as one array with a row per copy.

    Going through bytes costs a fraction of what a NumPy assignment per copy does.
    """

    def __init__(self, arrays_by_copy: Iterable[Iterable[np.ndarray]]) -> None:
        self.views_by_copy = [[array.data.cast("B") for array in arrays] for arrays in arrays_by_copy]
        self.views = [view for views in self.views_by_copy for view in views]
        self._shape = len(self.views_by_copy), sum(map(len, self.views_by_copy[0])) // 8

    def read(self) -> np.ndarray:
        return np.ndarray(self._shape, np.float64, b"".join(self.views))

    def write(self, rows: np.ndarray) -> None:
        list(map(io.BytesIO(rows.astype(np.float64, order="C").data).readinto, self.views))
