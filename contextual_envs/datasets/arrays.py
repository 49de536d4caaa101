"""A split of a benchmark as flat arrays, for code that knows nothing of Minari."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import minari
import numpy as np

from contextual_envs.datasets import reader, storage
from contextual_envs.episodes import PRIVILEGED_LABELS
from contextual_envs.parameters import Context
from contextual_envs.plumbing.errors import UsageError, not_one_of


@dataclass(frozen=True, repr=False)
class Transitions:
    """One row per transition, task after task and episode after episode, in the dtypes that are stored.

    Where a space is a Dict, its entry is a dict of such arrays.
    """

    observations: Any  # (N, observation)
    actions: Any  # (N, action)
    rewards: np.ndarray  # (N,)
    next_observations: Any  # (N, observation)
    terminations: np.ndarray  # (N,) bool
    truncations: np.ndarray  # (N,) bool; set on every episode's last row, unless it terminated
    tasks: np.ndarray  # (N,) int; places in `contexts` and `dataset_ids`
    contexts: list[Context | None]  # each task's parameters, where its dataset records them
    dataset_ids: list[str]
    privileged_expert_actions: np.ndarray | None = None  # (N, action), from `build --labels`

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"<{len(self):,} transitions of {len(self.dataset_ids):,} tasks>"


def load(namespace: str, split: str = "train") -> Transitions:
    """Read and check every episode of a split. A family's name stands for its mixed tier."""
    namespace = storage.full_namespace(namespace)
    splits = reader.splits(namespace, storage.namespace_metadata(namespace))
    if split not in splits:
        raise not_one_of(f"split of {namespace}:", split, splits)
    datasets = reader.open_datasets(namespace, splits[split])
    reader.refuse_other_layouts(datasets)
    columns, row, rows = None, 0, sum(dataset.total_steps for dataset in datasets)
    for task, dataset in enumerate(datasets):
        for episode in reader.episodes(dataset):
            columns = _filled(columns, _columns(dataset, episode, task), row, rows)
            row += len(episode.rewards)
    return Transitions(
        **columns or {},
        contexts=[dataset.storage.metadata.get("context") for dataset in datasets],
        dataset_ids=splits[split],
    )


def _columns(dataset: minari.MinariDataset, episode: minari.EpisodeData, task: int) -> dict[str, Any]:
    length = len(episode.rewards)
    terminations, truncations = (np.ravel(flags).astype(bool) for flags in (episode.terminations, episode.truncations))
    columns = {
        "observations": _rows(dataset.observation_space, episode.observations, slice(-1)),
        "actions": _rows(dataset.action_space, episode.actions, slice(None)),
        "rewards": np.ravel(episode.rewards),
        "next_observations": _rows(dataset.observation_space, episode.observations, slice(1, None)),
        "terminations": terminations,
        "truncations": (truncations | (np.arange(length) == length - 1)) & ~terminations,
        "tasks": np.full(length, task),
    }
    if PRIVILEGED_LABELS in (episode.infos or {}):
        columns["privileged_expert_actions"] = episode.infos[PRIVILEGED_LABELS][:length]
    return columns


def _rows(space: gymnasium.Space, values: Any, which: slice) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _rows(part, values[key], which) for key, part in space.items()}
    if space.shape is None:
        raise UsageError(f"`load` cannot make an array of {space}. Read such data with Minari.")
    return values.reshape(len(values), *space.shape)[which]


def _filled(whole: Any, part: Any, row: int, rows: int) -> Any:
    """The first part claims the memory for all, so that too much data fails at once. A key stays if all have it."""
    if isinstance(part, dict):
        keys = part if whole is None else [key for key in whole if key in part]
        return {key: _filled(whole and whole[key], part[key], row, rows) for key in keys}
    if whole is None:
        whole = np.empty((rows, *part.shape[1:]), part.dtype)
    whole = whole.astype(np.result_type(whole, part), copy=False)
    whole[row : row + len(part)] = part
    return whole
