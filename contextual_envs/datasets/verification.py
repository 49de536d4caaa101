"""Checking that a benchmark is complete and well formed, and that its environments do not contradict it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from contextual_envs.datasets import opening, storage
from contextual_envs.datasets.replays import Outcome, replay
from contextual_envs.plumbing.errors import UsageError
from contextual_envs.plumbing.ranges import BOUNDS_SLACK


@dataclass
class Verdict:
    datasets: int
    replayed: int = 0
    faults: dict[str, str] = field(default_factory=dict)  # each bad dataset's first fault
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
        raise opening.no_datasets(namespace)

    verdict = Verdict(len(dataset_ids), faults=dict.fromkeys(storage.missing(dataset_ids), "missing"))
    for name in dataset_ids:
        if name in verdict.faults:
            continue
        remarks: set[str] = set()
        try:
            dataset = opening.open_dataset(name)
            fault = next(_record_faults(dataset, name, declared), None) or next(_content_faults(dataset, remarks), None)
            outcome = replay(dataset, replays) if fault is None and replays else Outcome()
        except (UsageError, MemoryError):
            raise
        except Exception as error:  # a damaged file can fail in any way inside h5py, pyarrow or Minari
            verdict.faults[name] = f"cannot be read ({type(error).__name__}: {error})"
            continue
        verdict.replayed += outcome.replayed
        if fault := fault or outcome.contradiction:
            verdict.faults[name] = fault
        elif remarks:
            verdict.remarks[name] = sorted(remarks)
        if outcome.obstacle:
            verdict.unreplayed[name] = outcome.obstacle
    return verdict


def _record_faults(dataset: minari.MinariDataset, name: str, declared: dict) -> Iterator[str]:
    metadata = dataset.storage.metadata
    if dataset.id != name:
        yield f"holds the dataset {dataset.id}"
    if name not in declared.get("tasks", [name]):
        yield "is not one of the namespace's tasks"
    if metadata.get("recipe_hash") != declared.get("recipe_hash", metadata.get("recipe_hash")):
        yield "was made by another recipe than the namespace's"
    if not dataset.total_episodes:
        yield "has no episodes"


def _content_faults(dataset: minari.MinariDataset, remarks: set[str]) -> Iterator[str]:
    steps = 0
    for episode in dataset.iterate_episodes():
        steps += len(episode.rewards)
        yield from (f"episode {episode.id}: {fault}" for fault in episode_faults(dataset, episode, remarks))
    yield from total_faults(dataset, steps)


def episode_faults(dataset: minari.MinariDataset, episode: minari.EpisodeData, remarks: set[str]) -> Iterator[str]:
    """`remarks` gains whatever departs from Minari's conventions without making the data wrong."""
    length = len(episode.rewards)
    for key, values, space, rows in (
        *_arrays("observations", episode.observations, dataset.observation_space, length + 1),
        *_arrays("actions", episode.actions, dataset.action_space, length),
    ):
        slack = BOUNDS_SLACK * np.nan_to_num(space.high.astype(float) - space.low, posinf=0)
        if len(values) != rows or values.size != rows * space.low.size:
            yield f"{key} have shape {values.shape}, not {(rows, *space.shape)}"
        elif not np.isfinite(values := values.reshape(rows, *space.shape)).all():
            yield f"{key} hold NaN or infinity"
        elif (values < space.low - slack).any() or (values > space.high + slack).any():
            if key.startswith("actions"):
                yield f"{key} leave the bounds of their space"
            else:
                remarks.add("observations leave the bounds of their space")
    if not np.isfinite(episode.rewards).all():
        yield "rewards hold NaN or infinity"
    terminations, truncations = (np.ravel(flags).astype(bool) for flags in (episode.terminations, episode.truncations))
    if not episode.rewards.size == len(terminations) == len(truncations) == length:
        yield "it needs one reward, one termination flag and one truncation flag for each step"
    elif terminations[:-1].any():
        yield "it goes on after terminating"
    elif truncations[:-1].any() or not (terminations | truncations).any():
        if "recipe_hash" in dataset.storage.metadata:  # we mark every episode's end
            yield "only its last step must be marked terminated or truncated"
        else:
            remarks.add("some episodes' flags do not mark their last step as the end")


def total_faults(dataset: minari.MinariDataset, steps: int) -> Iterator[str]:
    """`steps` were found in its episodes."""
    metadata = dataset.storage.metadata
    if steps != dataset.total_steps:
        yield f"has {steps} steps, but its metadata says {dataset.total_steps}"
    # Other people may keep a checksum of something else under this key.
    has_checksum = "recipe_hash" in metadata and "sha256" in metadata and dataset.storage.FORMAT == "hdf5"
    if has_checksum and metadata["sha256"] != storage.checksum(Path(dataset.storage.data_path)):
        yield "its data file does not match its checksum"


def _arrays(key: str, values: Any, space: gymnasium.Space, rows: int) -> Iterator[tuple[str, np.ndarray, Box, int]]:
    if isinstance(space, Dict):
        for name, part in space.items():
            yield from _arrays(f"{key}[{name!r}]", values[name], part, rows)
    elif isinstance(space, Box):
        yield key, values, space, rows
    elif isinstance(space, Discrete):
        yield key, values, Box(float(space.start), float(space.start + space.n - 1), ()), rows
