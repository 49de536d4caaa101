"""Formulas that run in NumPy or in torch, by the type of their inputs.

On a few numbers a call of NumPy's costs a third of one of torch's, but only torch runs on a GPU and can be exported.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # NumPy's or torch's


def quickest(tensor: Tensor) -> Array:
    return tensor.numpy() if tensor.is_cpu and not torch.jit.is_tracing() else tensor


def library(array: Array) -> Any:
    return np if type(array) is np.ndarray else torch


def like(array: Array, tensor: Tensor) -> Array:
    """The tensor, in the library of the array."""
    if type(array) is not np.ndarray:
        return tensor
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def as_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array) if type(array) is np.ndarray else array


def as_type(array: Array, name: str) -> Array:
    return array.astype(name) if type(array) is np.ndarray else array.to(getattr(torch, name))
