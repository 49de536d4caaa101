"""A split of a benchmark as flat arrays, for code that knows nothing of Minari."""

from dataclasses import dataclass
from typing import Any

import gymnasium
import minari
import numpy as np
from minari.dataset.minari_dataset import parse_dataset_id

from contextual_envs.datasets import opening, storage, verification
from contextual_envs.datasets.remedies import remedy
from contextual_envs.parameters import Context
from contextual_envs.plumbing import room
from contextual_envs.plumbing.errors import UsageError, not_one_of
from contextual_envs.splits import SPLITS
from contextual_envs.teachers.rollouts import PRIVILEGED_LABELS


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
    datasets = [_opened(name) for name in _dataset_ids(opening.full_namespace(namespace), split)]
    first = datasets[0]
    for dataset in datasets:
        if _layout(dataset.observation_space, dataset.action_space) != _layout(
            first.observation_space, first.action_space
        ):
            raise UsageError(f"{dataset.id} has other spaces than {first.id}. Give all tasks the same.")
    numbers = 2 * gymnasium.spaces.flatdim(first.observation_space) + gymnasium.spaces.flatdim(first.action_space) + 4
    # Episodes and the arrays that join them are in memory together.
    if lacking := room.shortfall(memory=2 * 4 * numbers * sum(dataset.total_steps for dataset in datasets)):
        raise UsageError(f"Loading {split} of {namespace} needs {lacking}. Read its datasets one by one with Minari.")

    episodes = [episode for task, dataset in enumerate(datasets) for episode in _episodes(dataset, task)]
    in_all = [key for key in episodes[0] if all(key in episode for episode in episodes)]
    return Transitions(
        **{key: _joined([episode[key] for episode in episodes]) for key in in_all},
        contexts=[dataset.storage.metadata.get("context") for dataset in datasets],
        dataset_ids=[dataset.id for dataset in datasets],
    )


def _dataset_ids(namespace: str, split: str) -> list[str]:
    """Those that the namespace lists, or else the newest version of each that it holds."""
    if not (names := storage.namespace_metadata(namespace).get("tasks")):
        versions = sorted(parse_dataset_id(name) for name in storage.present(namespace))
        names = list({(parent, name): f"{parent}/{name}-v{number}" for parent, name, number in versions}.values())
    by_split = {each: [name for name in names if name.startswith(f"{namespace}/{each}/")] for each in SPLITS}
    if not names:
        raise opening.no_datasets(namespace)
    if not any(by_split.values()):
        raise UsageError(f"{namespace} is not a benchmark. Give the namespace that holds train/, as in {names[0]}.")
    if split not in SPLITS or not by_split[split]:
        raise not_one_of(f"split of {namespace}:", split, [each for each in SPLITS if by_split[each]])
    if missing := storage.missing(by_split[split]):
        raise UsageError(
            f"{len(missing)} of the {len(by_split[split])} datasets in {namespace}/{split} are missing, "
            f"such as {missing[0]}. {remedy(missing[0]).advice}"
        )
    return by_split[split]


def _opened(name: str) -> minari.MinariDataset:
    try:
        dataset = opening.open_dataset(name)
    except UsageError:
        raise
    except Exception as error:  # damaged metadata can fail in any way inside Minari
        raise _bad(name, f"cannot be opened ({error})") from error
    if dataset.id != name:
        raise _bad(name, f"holds the dataset {dataset.id}")
    if not dataset.total_steps:
        raise _bad(name, "has no transitions")
    return dataset


def _episodes(dataset: minari.MinariDataset, task: int) -> list[dict[str, Any]]:
    columns, steps = [], 0
    try:
        for episode in dataset.iterate_episodes():
            for fault in verification.episode_faults(dataset, episode, set()):
                raise _bad(dataset.id, f"episode {episode.id}: {fault}")
            columns.append(_columns(dataset, episode, task))
            steps += len(episode.rewards)
        for fault in verification.total_faults(dataset, steps):
            raise _bad(dataset.id, fault)
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # a damaged file can fail in any way inside h5py, pyarrow or Minari
        raise _bad(dataset.id, f"cannot be read ({error})") from error
    return columns


def _bad(name: str, fault: str) -> UsageError:
    return UsageError(f"{name}: {fault}. {remedy(name).advice}")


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


def _layout(*spaces: gymnasium.Space) -> list[Any]:
    """Keys and shapes; bounds may differ between tasks."""
    layouts: list[Any] = []
    for space in spaces:
        if isinstance(space, gymnasium.spaces.Dict):
            layouts.append({key: _layout(part) for key, part in space.items()})
        elif space.shape is None:
            raise UsageError(f"`load` cannot make an array of {space}. Read such data with Minari.")
        else:
            layouts.append(space.shape)
    return layouts


def _rows(space: gymnasium.Space, values: Any, which: slice) -> Any:
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _rows(part, values[key], which) for key, part in space.items()}
    return values.reshape(len(values), *space.shape or ())[which]


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: _joined([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)
