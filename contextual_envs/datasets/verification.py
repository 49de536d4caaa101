"""Checking that a benchmark is complete and well formed, and that its environments do not contradict it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import minari
import numpy as np

from contextual_envs.datasets import overlap, reader, remedies, storage
from contextual_envs.datasets.replays import Outcome, numbers, replay
from contextual_envs.plumbing.errors import UsageError

CONTRADICTED = "Keep it, since its environment cannot make it again. If you edited that environment, undo the edit."


@dataclass
class Verdict:
    datasets: int
    replayed: int = 0
    faults: dict[str, str] = field(default_factory=dict)  # each bad dataset's first fault
    advice: dict[str, str] = field(default_factory=dict)  # for each bad dataset
    unreplayed: dict[str, str] = field(default_factory=dict)  # sound datasets that could not be replayed, and why
    remarks: dict[str, list[str]] = field(default_factory=dict)  # on sound datasets: what is unusual, and harmless


def verify(namespace: str, replays: int = 3) -> Verdict:
    """Check every episode of every dataset, and replay `replays` of each dataset's episodes."""
    if replays < 0:
        raise UsageError(f"--replays is {replays}. Give 0 or more.")
    declared, present = storage.namespace_metadata(namespace), storage.present(namespace)
    # A namespace may hold several benchmarks, each with its own list of tasks.
    inner = [storage.namespace_metadata(name) for name in storage.parents(present) if name.startswith(f"{namespace}/")]
    listed = [name for metadata in (declared, *inner) for name in metadata.get("tasks", ())]
    if not (dataset_ids := list(dict.fromkeys(listed + present))):
        raise remedies.no_datasets(namespace)

    verdict = Verdict(len(dataset_ids), faults=dict.fromkeys(storage.missing(dataset_ids), "missing"))
    for name in dataset_ids:
        if name in verdict.faults:
            continue
        remarks: set[str] = set()
        try:
            dataset = _checked(name, declared, remarks)
            with reader.blaming(name):
                outcome = replay(dataset, replays) if replays else Outcome()
        except reader.BadDatasetError as error:
            verdict.faults[name] = error.fault
            continue
        verdict.replayed += outcome.replayed
        if outcome.contradiction:
            verdict.faults[name], verdict.advice[name] = outcome.contradiction, CONTRADICTED
        elif remarks:
            verdict.remarks[name] = sorted(remarks)
        if outcome.obstacle:
            verdict.unreplayed[name] = outcome.obstacle
    for benchmark in {name.rpartition("/train/")[0] for name in present if "/train/" in name}:
        if f"{benchmark}/".startswith(f"{namespace}/"):
            for name, fault in _leaks(benchmark, verdict.faults).items():
                verdict.faults[name], verdict.advice[name] = fault, overlap.REMEDY
    verdict.advice = {name: verdict.advice.get(name) or remedies.remedy(name) for name in verdict.faults}
    return verdict


def _checked(name: str, declared: dict[str, Any], remarks: set[str]) -> minari.MinariDataset:
    dataset = reader.open_dataset(name)
    if name in storage.superseded(declared):
        declared = storage.as_of(declared, storage.data_version(dataset.storage.metadata))
    if name not in declared.get("tasks", [name]):
        raise reader.bad(name, "is not one of the namespace's tasks")
    if "recipe_hash" in declared and dataset.storage.metadata.get("recipe_hash") != declared["recipe_hash"]:
        raise reader.bad(name, "was made by another recipe than the namespace's")
    for _ in reader.episodes(dataset, remarks):
        pass
    return dataset


def _leaks(benchmark: str, faults: dict[str, str]) -> dict[str, str]:
    """Among its sound datasets."""
    splits = {
        split: [reader.open_dataset(name) for name in names if name not in faults]
        for split, names in reader.splits(benchmark, storage.namespace_metadata(benchmark)).items()
    }
    if reader.are_drawn_apart(splits):
        return {}
    train, held_out = splits.pop("train", []), [dataset for datasets in splits.values() for dataset in datasets]
    found = overlap.overlaps(map(_task, train), map(_task, held_out))
    return {each.held_out: str(each).removeprefix(f"{each.held_out} ") for each in found}


def _task(dataset: minari.MinariDataset) -> overlap.Task:
    def flat(space: Any, values: Any, rows: int) -> np.ndarray:  # the zeros stand in where there are only images
        return np.hstack([np.zeros((rows, 1)), *(np.reshape(each, (rows, -1)) for each in numbers(space, values))])

    def episodes() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for each in filter(len, dataset.iterate_episodes()):
            observations = flat(dataset.observation_space, each.observations, len(each) + 1)
            yield observations, flat(dataset.action_space, each.actions, len(each)), each.rewards

    return overlap.Task(dataset.id, episodes(), dataset.env_spec is not None)
