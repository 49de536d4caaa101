"""When a kernel is called, and how: on views of tensors, with their rows shared among threads."""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

LEAST_NUMBERS = 2**13  # in a tensor, for a kernel to repay compiling it
NUMBERS_PER_THREAD = 2**17


def suits_kernels(x: Tensor, numbers: int) -> bool:
    return numbers >= LEAST_NUMBERS and x.is_cpu and x.dtype == torch.float32


def arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.contiguous().numpy() for tensor in tensors]


def over_rows(kernel: Callable[..., Any], rows: np.ndarray, *others: Any) -> list[Any]:
    """The results of `kernel(first, last, rows, …)`, one for each of torch's threads that the rows give work."""
    threads = min(torch.get_num_threads(), rows.size // NUMBERS_PER_THREAD)
    if threads <= 1:
        return [kernel(0, len(rows), rows, *others)]
    shares = itertools.pairwise(len(rows) * part // threads for part in range(threads + 1))
    return list(_pool().map(lambda share: kernel(*share, rows, *others), shares))


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()
