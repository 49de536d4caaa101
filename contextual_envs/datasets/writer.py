"""Writing a dataset, under a hidden name that is then renamed, so that it is whole or absent."""

import io
import itertools
import shutil
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from contextual_envs.datasets import storage
from contextual_envs.episodes import Episode
from contextual_envs.plumbing import files, room
from contextual_envs.plumbing.errors import UsageError

MINARI_FORMAT = "0.5.4"  # later versions write the same files, but a Minari refuses any that name a later one
EPISODES_PER_WRITE = 100
BYTES_PER_ARRAY = 3_000  # HDF5's own, for each array of each episode


def estimated_bytes(episodes: int, steps: int, numbers_per_step: int, reports: int = 0) -> int:
    """The size of a dataset on disk."""
    return 4 * (steps + episodes) * (numbers_per_step + 2 + reports) + BYTES_PER_ARRAY * episodes * (5 + 2 * reports)


def refuse_without_room(namespace: str, sizes: Sequence[int], remedy: str) -> None:
    """`sizes` are those of the datasets still to be written."""
    if lacking := room.shortfall(disk=sum(sizes), folder=storage.root() / namespace):
        raise UsageError(f"{namespace} needs {lacking}. {remedy}, or make room; MINARI_DATASETS_PATH moves the store.")


def write_dataset(
    datasets_root: Path,
    name: str,
    episodes: Iterable[Episode],
    spaces: tuple[gymnasium.Space, gymnasium.Space],
    env_spec: EnvSpec | None,
    recipe: dict[str, Any],
    metadata: dict[str, Any],
) -> None:
    """Write one task's dataset. `spaces` are those of observations and actions."""
    target = datasets_root / name
    draft = files.draft_of(target)
    data = draft / "data"
    try:
        draft.mkdir(parents=True)
        written = MinariStorage.new(data, *spaces, env_spec=env_spec, data_format="hdf5")
        h5py.File(empty := io.BytesIO(), "w").close()
        (data / storage.DATA_FILE).write_bytes(empty.getvalue())
        remaining = iter(episodes)
        while chunk := list(itertools.islice(remaining, EPISODES_PER_WRITE)):
            first, steps = written.total_episodes, sum(len(episode.rewards) for episode in chunk)
            numbers = sum(map(gymnasium.spaces.flatdim, spaces)) + sum(
                values[0].size - 1 for values in chunk[0].reports.values()
            )
            _reserve(data / storage.DATA_FILE, 2 * estimated_bytes(len(chunk), steps, numbers, len(chunk[0].reports)))
            written.update_episodes(map(_buffer, chunk))
            _reserve(data / storage.DATA_FILE, BYTES_PER_ARRAY * len(chunk))
            written.update_episode_metadata([episode.metadata for episode in chunk], range(first, first + len(chunk)))
        identity = {"dataset_id": name, "minari_version": MINARI_FORMAT, "sha256": storage.checksum(data)}
        written.update_metadata(identity | provenance(recipe) | metadata)
        for file in data.iterdir():
            files.sync(file)
        draft.rename(target)
    except OSError as error:
        error.filename = error.filename or str(target)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _reserve(file: Path, size: int) -> None:
    """HDF5 crashes the process when a write fails, so Python takes the room first. HDF5 gives back what is unused."""
    with file.open("ab") as opened:
        opened.write(bytes(size + 2**16))


def provenance(recipe: dict[str, Any]) -> dict[str, Any]:
    """What both a benchmark and its datasets record. Which MuJoCo made imported data is not known."""
    simulator = {} if recipe["source"] == "import" else {"mujoco": storage.installed_mujoco()}
    return {
        "format_version": storage.FORMAT_VERSION,
        "versions": {package: version(package) for package in ("contextual-envs", "minari")} | simulator,
        "tier": recipe["tier"],
        "recipe": recipe | simulator,
        "recipe_hash": storage.recipe_hash(recipe),
    }


def _buffer(episode: Episode) -> EpisodeBuffer:
    is_last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
    arrays: dict[str, Any] = {
        "observations": episode.observations,
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminations": is_last & episode.terminated,
        "truncations": is_last & (not episode.terminated),
    }
    return EpisodeBuffer(**arrays, infos=episode.reports or None)
