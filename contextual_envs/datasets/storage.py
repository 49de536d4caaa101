"""Benchmarks on disk. A dataset is written under a hidden name and renamed, so it is whole or absent."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from filelock import FileLock
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from contextual_envs.datasets.episodes import Episode
from contextual_envs.errors import UsageError
from contextual_envs.files import replacing

FORMAT_VERSION = 1
NAMESPACE_FILE = "namespace_metadata.json"
EPISODES_PER_WRITE = 100


def root() -> Path:
    return get_dataset_path().resolve()


def checked_namespace(namespace: str) -> str:
    # Minari takes any folder that holds a `data` for a dataset.
    if not re.fullmatch(r"[\w-]{2,}(/[\w-]+)*", namespace) or "data" in namespace.split("/"):
        raise UsageError(
            f"{namespace!r} cannot be a namespace. Use letters, digits, - and _, with / between parts, "
            "and no part named 'data': for example my-lab/cheetah-small."
        )
    return namespace


def dataset_id(namespace: str, split: str, task: int) -> str:
    return f"{namespace}/{split}/task{task:02d}-v0"


def recipe_hash(recipe: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]


def checksum(data_folder: Path) -> str:
    with (data_folder / "main_data.hdf5").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def namespace_metadata(namespace: str) -> dict[str, Any]:
    """Empty if the namespace has none."""
    path = root() / checked_namespace(namespace) / NAMESPACE_FILE
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise UsageError(f"{path} is damaged ({error}). Delete {path.parent} and make it again.") from error


def present(namespace: str) -> list[str]:
    """The ids of the datasets under a namespace."""
    folder = root()
    found = (path.parent.relative_to(folder) for path in (folder / namespace).glob("**/data/"))
    return sorted(path.as_posix() for path in found if not any(part.startswith(".") for part in path.parts))


def missing(dataset_ids: Iterable[str]) -> list[str]:
    folder = root()
    return [name for name in dataset_ids if not (folder / name / "data").is_dir()]


@contextlib.contextmanager
def claim(
    namespace: str, dataset_ids: Sequence[str], recipe: dict[str, Any], varies: str, overwrite: bool = False
) -> Iterator[None]:
    """Hold a namespace for writing; other writers wait. Datasets already made by this recipe are kept.

    The expected ids are recorded first, so that readers can tell a half-made benchmark from a whole one.
    """
    folder = root() / checked_namespace(namespace)
    (root() / ".locks").mkdir(exist_ok=True)
    with FileLock(root() / ".locks" / hashlib.sha256(namespace.encode()).hexdigest()):
        existing = namespace_metadata(namespace)
        made = set(present(namespace))
        if foreign := sorted(made - set(existing.get("tasks", ()))):
            raise UsageError(f"{namespace} already holds other datasets, such as {foreign[0]}. Give another namespace.")
        if made and existing.get("recipe_hash") != recipe_hash(recipe):
            if not overwrite:
                before = existing.get("recipe", {})
                changed = ", ".join(key for key in recipe | before if recipe.get(key) != before.get(key))
                raise UsageError(
                    f"{namespace} was made by another recipe (it differs in: {changed}). "
                    "Give another --namespace, or replace it by running this build or import with --overwrite."
                )
            for name in made:
                (root() / name).rename(_hidden(root() / name))
        for leftover in folder.glob("*/.*.partial"):
            shutil.rmtree(leftover, ignore_errors=True)

        metadata = {"tasks": list(dataset_ids), "varies": varies} | _provenance(recipe)
        with replacing(folder / NAMESPACE_FILE) as file:
            file.write(json.dumps(metadata, indent=1).encode())
        for parent in {parent for name in dataset_ids for parent in Path(name).parents[:-1]}:
            if not (root() / parent / NAMESPACE_FILE).exists():
                with replacing(root() / parent / NAMESPACE_FILE) as file:
                    file.write(b"{}")
        yield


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
    partial = _hidden(target)
    partial.mkdir(parents=True)
    try:
        storage = MinariStorage.new(partial / "data", *spaces, env_spec=env_spec, data_format="hdf5")
        remaining = iter(episodes)
        while chunk := list(itertools.islice(remaining, EPISODES_PER_WRITE)):
            first = storage.total_episodes
            storage.update_episodes(map(_buffer, chunk))
            storage.update_episode_metadata([episode.metadata for episode in chunk], range(first, first + len(chunk)))
        identity = {
            "dataset_id": name,
            "minari_version": minari.__version__,
            "sha256": checksum(partial / "data"),
        }
        storage.update_metadata(identity | _provenance(recipe) | metadata)
        if not target.exists():  # a worker that outlived a killed build may have got there first
            partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _hidden(dataset_folder: Path) -> Path:
    return dataset_folder.with_name(f".{dataset_folder.name}.{os.getpid()}.partial")


def _provenance(recipe: dict[str, Any]) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "versions": {package: version(package) for package in ("contextual-envs", "mujoco")},
        "tier": recipe["tier"],
        "recipe": recipe,
        "recipe_hash": recipe_hash(recipe),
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
