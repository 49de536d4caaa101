"""The numbers among the tasks' true parameters, for plots and disentanglement scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cdcwm_agent.data.task_parameters import entries


def varying_parameters(contexts: Sequence[Any]) -> dict[str, np.ndarray]:
    """The numbers that every context has and that are not the same in all, (task,) each. Lists are split up."""
    numbers = [_numbers(context) for context in contexts]
    shared = [name for name in (numbers[0] if numbers else ()) if all(name in each for each in numbers)]
    columns = {name: np.array([each[name] for each in numbers]) for name in shared}
    return {name: column for name, column in columns.items() if np.ptp(column) > 0}


def _numbers(context: Any) -> dict[str, float]:
    return {
        name: float(value)
        for name, value in entries(context).items()
        if isinstance(value, int | float) and np.isfinite(value)
    }
