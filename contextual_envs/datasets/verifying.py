"""Checking that a benchmark is complete, well formed and replayable."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.metadata import version
from pathlib import Path

import gymnasium
import minari
import numpy as np
from gymnasium.spaces import Box, Dict

from contextual_envs.datasets import storage
from contextual_envs.errors import UsageError

REPLAY_TOLERANCE = 1e-4


@dataclass
class Verdict:
    datasets: int
    replayed: int = 0
    faults: dict[str, str] = field(default_factory=dict)  # each bad dataset's first fault
    unreplayed: dict[str, str] = field(default_factory=dict)  # sound datasets that could not be replayed, and why


def verify(namespace: str, replays: int = 3) -> Verdict:
    """Check every episode of every dataset, and replay `replays` of each dataset's episodes."""
    if replays < 0:
        raise UsageError(f"--replays is {replays}. Give 0 or more.")
    declared = storage.namespace_metadata(namespace)
    dataset_ids = list(dict.fromkeys([*declared.get("tasks", ()), *storage.present(namespace)]))
    if not dataset_ids:
        others = {path.parent.relative_to(storage.root()).as_posix() for path in storage.root().glob("**/train/")}
        guess = "".join(f" (did you mean {near!r}?)" for near in get_close_matches(namespace, others, n=1))
        raise UsageError(
            f"There are no datasets in {storage.root() / namespace}{guess}. Build them, or check the name."
        )

    verdict = Verdict(len(dataset_ids), faults=dict.fromkeys(storage.missing(dataset_ids), "missing"))
    for name in dataset_ids:
        if name in verdict.faults:
            continue
        try:
            dataset = minari.load_dataset(name)
            storage.refuse_newer_format(name, dataset.storage.metadata)
            fault = next(_record_faults(dataset, name, declared), None) or next(_content_faults(dataset), None)
            if fault is None and replays:
                fault = _replay(dataset, replays, verdict)
        except UsageError:
            raise
        except Exception as error:  # a damaged file can fail in any way inside h5py, Minari or the environment
            fault = f"cannot be read or replayed ({type(error).__name__}: {error})"
        if fault is not None:
            verdict.faults[name] = fault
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


def _content_faults(dataset: minari.MinariDataset) -> Iterator[str]:
    steps = 0
    for episode in dataset.iterate_episodes():
        length, ends = len(episode.rewards), episode.terminations | episode.truncations
        steps += length
        faults = [
            *_array_faults("observations", episode.observations, dataset.observation_space, length + 1),
            *_array_faults("actions", episode.actions, dataset.action_space, length),
        ]
        if not np.isfinite(episode.rewards).all():
            faults.append("rewards hold NaN or infinity")
        if len(ends) != length or ends[:-1].any() or not ends[-1]:
            faults.append("only its last step must be marked terminated or truncated")
        yield from (f"episode {episode.id}: {fault}" for fault in faults)
    metadata = dataset.storage.metadata
    if steps != dataset.total_steps:
        yield f"has {steps} steps, but its metadata says {dataset.total_steps}"
    if "sha256" in metadata and metadata["sha256"] != storage.checksum(Path(dataset.storage.data_path)):
        yield "its data file does not match its checksum"


def _array_faults(name: str, values: np.ndarray | dict, space: gymnasium.Space, rows: int) -> Iterator[str]:
    if isinstance(space, Dict):
        for key, part in space.items():
            yield from _array_faults(f"{name}[{key!r}]", values[key], part, rows)
    elif isinstance(space, Box) and isinstance(values, np.ndarray):
        if values.shape != (rows, *space.shape):
            yield f"{name} have shape {values.shape}, not {(rows, *space.shape)}"
        elif values.dtype != space.dtype:
            yield f"{name} are {values.dtype}, not {space.dtype}"
        elif not np.isfinite(values).all():
            yield f"{name} hold NaN or infinity"
        elif (values < space.low).any() or (values > space.high).any():
            yield f"{name} leave the bounds of their space"


def _replay(dataset: minari.MinariDataset, count: int, verdict: Verdict) -> str | None:
    """The first fault found, if any."""
    indices = np.unique(np.linspace(dataset.total_episodes - 1, 0, count).astype(int)).tolist()
    seeds = [metadata.get("seed") for metadata in dataset.storage.get_episode_metadata(indices)]
    installed = version("mujoco")
    made_with = dataset.storage.metadata.get("versions", {}).get("mujoco", installed)
    obstacles = {
        "no environment is recorded": dataset.env_spec is None,
        "no seeds are recorded": None in seeds,
        f"made with mujoco {made_with}, whose trajectories differ from {installed}'s": made_with != installed,
    }
    if reason := next((reason for reason, applies in obstacles.items() if applies), None):
        verdict.unreplayed[dataset.id] = reason
        return None

    with warnings.catch_warnings(action="ignore"), dataset.recover_environment() as env:
        for episode, seed in zip(dataset.iterate_episodes(indices), seeds, strict=True):
            seen, outcomes = [env.reset(seed=seed)[0]], []
            for action in episode.actions:
                observation, reward, terminated, _, _ = env.step(action)
                seen.append(observation)
                outcomes.append((reward, terminated))
            recorded_outcomes = np.stack([episode.rewards, episode.terminations], axis=1)
            if not (_agree(seen, episode.observations) and _agree(outcomes, recorded_outcomes)):
                return f"episode {episode.id}: replaying its actions from seed {seed} gives other results"
            verdict.replayed += 1
    return None


def _agree(replayed: list, recorded: np.ndarray | dict) -> bool:
    if isinstance(recorded, dict):
        return all(_agree([step[key] for step in replayed], part) for key, part in recorded.items())
    return np.allclose(np.asarray(replayed, float), recorded, rtol=REPLAY_TOLERANCE, atol=REPLAY_TOLERANCE)
