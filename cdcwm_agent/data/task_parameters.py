"""The tasks' true parameters, as datasets record them. Only plots, scores and privileged methods may use them."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import minari
import numpy as np

from cdcwm_agent.errors import UsageError

# By name, a parameter's value in each training task.
ParameterTable = dict[str, list[Any]]


def recorded(datasets: Sequence[minari.MinariDataset]) -> dict[str, Any]:
    """By dataset id."""
    return {dataset.id: dataset.storage.metadata.get("context") for dataset in datasets}


def entries(parameters: Any, prefix: str = "") -> dict[str, Any]:
    """Single values by name: lists and nested dicts are split up."""
    if not (prefix or isinstance(parameters, Mapping)):
        return {}
    if isinstance(parameters, np.ndarray | np.generic):
        parameters = parameters.tolist()
    if isinstance(parameters, Mapping):
        parts = {f"{prefix}.{key}" if prefix else key: value for key, value in parameters.items()}
    elif isinstance(parameters, list | tuple):
        parts = {f"{prefix}[{index}]": value for index, value in enumerate(parameters)}
    else:
        return {prefix: parameters} if parameters is not None else {}
    return {name: value for key, part in parts.items() for name, value in entries(part, key).items()}


def table_of(tasks: Mapping[str, Any]) -> ParameterTable:
    """The parameters that differ between these tasks, which are by name."""
    table = _table(dict.fromkeys(name for parameters in tasks.values() for name in entries(parameters)), tasks)
    if not (varying := {name: values for name, values in table.items() if len(set(values)) > 1}):
        raise UsageError(
            "This method is told each task's parameters, but the training datasets record none that differ. "
            'Give each dataset a `context` in its metadata, such as {"mass": 2.0}, or use another method.'
        )
    return varying


def encoded(table: ParameterTable, tasks: Mapping[str, Any]) -> np.ndarray:
    """(task, feature). Numbers are standardised over the training tasks, and words are one-hot among theirs."""
    return features(table, _table(table, tasks))


def features(table: ParameterTable, given: ParameterTable) -> np.ndarray:
    columns: list[Any] = []
    for name, known in table.items():
        if len({isinstance(value, str) for value in (*known, *given[name])}) > 1:
            raise UsageError(f"The task parameter {name!r} is a number in some tasks and a word in others. Use one.")
        if isinstance(known[0], str):
            columns += [[value == word for value in given[name]] for word in dict.fromkeys(known)]
        else:
            columns.append((np.array(given[name], float) - np.mean(known)) / np.std(known))
    return np.array(columns, np.float32).T


def _table(names: Collection[str], tasks: Mapping[str, Any]) -> ParameterTable:
    rows = {task: entries(parameters) for task, parameters in tasks.items()}
    for name, (task, row) in itertools.product(names, rows.items()):
        if not is_usable([row.get(name)]):
            raise UsageError(
                f"This method is told each task's parameters, but {task} has no usable {name!r}. "
                "Give it a finite number or a word, as the training tasks have in their `context`."
            )
    return {name: [row[name] for row in rows.values()] for name in names}


def is_usable(values: Sequence[Any]) -> bool:
    are_numbers = all(isinstance(value, int | float) and np.isfinite(value) for value in values)
    return are_numbers or all(isinstance(value, str) for value in values)
