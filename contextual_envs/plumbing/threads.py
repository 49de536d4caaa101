"""torch's number of threads belongs to the whole process, so a library call only borrows it."""

import torch


class torch_threads:
    """A class, since a generator would take twice as long at every step of an agent."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __enter__(self) -> None:
        self._before = torch.get_num_threads()
        torch.set_num_threads(self._count)

    def __exit__(self, *error: object) -> None:
        torch.set_num_threads(self._before)
