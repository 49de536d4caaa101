"""What keeps runs in one process apart, so that each gets the weights that it would get alone."""

import contextlib
import os
from collections.abc import Iterator

import torch

MOST_LANES = 30  # torch has 32 CUDA streams


def give_each_lane_a_queue() -> None:
    """For the whole process, before it first uses CUDA. With the usual eight queues, lanes wait for one another."""
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")


class Lane:
    """A run's own random streams and, on a GPU, its own queue of work. Nothing else may use them meanwhile."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._host_state = device, torch.get_rng_state()
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._generator = torch.cuda.default_generators[self._stream.device_index]
            self._state = self._generator.clone_state()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        others = torch.get_rng_state()
        torch.set_rng_state(self._host_state)
        try:
            with self._on_gpu() if self.device.type == "cuda" else contextlib.nullcontext():
                yield
        finally:
            self._host_state = torch.get_rng_state()
            torch.set_rng_state(others)

    @contextlib.contextmanager
    def _on_gpu(self) -> Iterator[None]:
        # A graph goes on drawing from the state that it was captured with, so states are swapped and not copied.
        others = self._generator.graphsafe_get_state()
        self._generator.graphsafe_set_state(self._state)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self._generator.graphsafe_set_state(others)
