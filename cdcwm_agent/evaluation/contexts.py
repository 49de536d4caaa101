"""The tasks' true parameters, as datasets record them. Only plots and disentanglement scores may use them."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def varying_parameters(contexts: Sequence[Any]) -> dict[str, np.ndarray]:
    """The numbers that every context has and that are not the same in all, (task,) each. Lists are split up."""
    numbers = [_numbers(context) for context in contexts]
    shared = [name for name in (numbers[0] if numbers else ()) if all(name in each for each in numbers)]
    columns = {name: np.array([each[name] for each in numbers]) for name in shared}
    return {name: column for name, column in columns.items() if np.ptp(column) > 0}


def _numbers(context: Any) -> dict[str, float]:
    entries: dict[str, Any] = {}
    for name, value in context.items() if isinstance(context, dict) else ():
        entries |= (
            {f"{name}[{index}]": each for index, each in enumerate(value)} if isinstance(value, list) else {name: value}
        )
    return {
        name: float(value) for name, value in entries.items() if isinstance(value, int | float) and np.isfinite(value)
    }
