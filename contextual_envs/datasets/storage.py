"""Benchmarks in Minari's store: their names, their folders and their metadata."""

import contextlib
import hashlib
import io
import itertools
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import h5py
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from contextual_envs import registry
from contextual_envs.episodes import Episode
from contextual_envs.plumbing import files, locks
from contextual_envs.plumbing.errors import UsageError, newer_format

FORMAT_VERSION = 1
MINARI_FORMAT = "0.5.4"  # later versions write the same files, but a Minari refuses any that name a later one
BUILT_IN_PREFIX = "contextual"  # ids under it always mean a standard recipe
GOAL_SUFFIX, LABELS_SUFFIX = "-goal-observable", "-labelled"  # of a tier's name
NAMESPACE_FILE = "namespace_metadata.json"
DATA_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"
CHECKPOINTS = ".checkpoints"  # in a namespace, for datasets that take long to make
EPISODES_PER_WRITE = 100
EARLIER = "earlier_versions"  # in a namespace's metadata: what it said of each earlier version of its data
PART_OF = "part_of"  # in a published split's metadata: the benchmark, whose own metadata readers need
MOST_TASKS = 10_000
BYTES_PER_ARRAY = 3_000  # HDF5's own, for each array of each episode


def root() -> Path:
    return get_dataset_path().resolve()


def checked_namespace(namespace: str) -> str:
    # Minari takes any folder that holds a `data` for a dataset.
    if not re.fullmatch(r"[\w-]{2,}(/[\w-]+)*", namespace) or "data" in namespace.split("/"):
        raise UsageError(
            f"{namespace!r} cannot be a namespace. Use letters, digits, - and _, with / between parts, "
            "two characters or more in the first, and none named 'data': for example my-lab/cheetah-small."
        )
    return namespace


def full_namespace(name: str) -> str:
    """A family's name stands for its mixed tier."""
    name = name.rstrip("/")
    return f"{BUILT_IN_PREFIX}/{name}/mixed" if "/" not in name and name in registry.family_names() else name


def is_built_in(namespace: str) -> bool:
    return namespace.split("/")[0] == BUILT_IN_PREFIX


def dataset_id(namespace: str, split: str, task: int, version: int = 0) -> str:
    return f"{namespace}/{split}/task{task:02d}-v{version}"


def recipe_hash(recipe: dict[str, Any]) -> str:
    """MuJoCo's version is left out and compared on its own, so that a whole benchmark outlasts an upgrade."""
    hashed = {key: value for key, value in recipe.items() if key != "mujoco"}
    return hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:16]


def installed_mujoco() -> str:
    return version("mujoco")


def made_with(metadata: dict[str, Any]) -> str | None:
    """The version of MuJoCo behind a dataset or a benchmark, or None if that is not known."""
    recipe, versions = (each if isinstance(each := metadata.get(key), dict) else {} for key in ("recipe", "versions"))
    if recipe.get("source") == "import":  # version 0.1.0 recorded the importer's own
        return None
    named = [str(record["mujoco"]) for record in (versions, recipe) if "mujoco" in record]
    if isinstance(requirements := metadata.get("requirements"), list):
        named += [pin[1] for line in requirements if (pin := re.fullmatch(r"mujoco\s*==\s*([\w.]+)", str(line)))]
    installed = installed_mujoco()
    return min(named, key=lambda each: each == installed, default=None)  # if they disagree, the one that matters


def checksum(data_folder: Path) -> str:
    """The SHA-256 of a dataset's data files. For HDF5 there is one, and our datasets record this as `sha256`."""
    digest = hashlib.sha256()
    for path in sorted(Path(data_folder).rglob("[!.]*")):
        if path.suffix in (".hdf5", ".arrow", ".parquet"):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def namespace_metadata(namespace: str) -> dict[str, Any]:
    """That of the newest version of its data. Empty if the namespace has none."""
    path = root() / checked_namespace(namespace) / NAMESPACE_FILE
    try:
        metadata = {**(json.loads(path.read_bytes()) or {})} if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{path} is not valid JSON of keys and values ({error}). Repair it, or move it aside."
        ) from error
    refuse_newer_format(namespace, metadata)
    if not isinstance(earlier := metadata.get(EARLIER, []), list) or not all(
        isinstance(each, dict) for each in earlier
    ):
        raise UsageError(f"`{EARLIER}` in {path} is not a list of keys and values. Repair it, or remove it.")
    for tasks in (each.get("tasks", []) for each in (metadata, *earlier)):
        for name in tasks if isinstance(tasks, list) else [None]:
            if not re.fullmatch(rf"{re.escape(namespace)}(/[\w-]+)+", str(name)):
                raise UsageError(f"`tasks` in {path} holds {name or tasks!r}. Give a list of ids under {namespace}/.")
    return metadata


def data_version(record: dict[str, Any]) -> int:
    """Of anything that records a recipe: a namespace's metadata, a dataset's, or a run's account of its data."""
    return recipe.get("data_version", 0) if isinstance(recipe := record.get("recipe"), dict) else 0


def as_of(metadata: dict[str, Any], version: int | None) -> dict[str, Any]:
    """What a namespace's metadata says of that version of its data, or else of the newest."""
    return next((each for each in metadata.get(EARLIER, ()) if data_version(each) == version), metadata)


def history(metadata: dict[str, Any], before: int) -> list[dict[str, Any]]:
    """What a namespace's metadata says of each version of its data below that one."""
    newest = {key: value for key, value in metadata.items() if key != EARLIER}
    return [each for each in (*metadata.get(EARLIER, ()), newest) if data_version(each) < before]


def superseded(metadata: dict[str, Any]) -> set[str]:
    """The ids of the datasets of a namespace's earlier versions."""
    return {name for each in metadata.get(EARLIER, ()) for name in each.get("tasks", ())}


def is_whole(metadata: dict[str, Any]) -> bool:
    """Whether a namespace's metadata lists its tasks, and all are there."""
    return bool(metadata.get("tasks")) and not missing(metadata["tasks"])


def dataset_metadata(name: str) -> dict[str, Any] | None:
    """None if it cannot be read."""
    try:
        return {**json.loads((root() / name / "data" / METADATA_FILE).read_bytes())}
    except (OSError, ValueError, TypeError):
        return None


def is_sealed(metadata: dict[str, Any]) -> bool:
    """Whether we wrote the dataset and it keeps its checksum, which whoever edits one on purpose takes out."""
    return "recipe_hash" in metadata and "sha256" in metadata


def is_simulated(metadata: dict[str, Any]) -> bool:
    """Whether the dataset is as `build` or `collect` made it."""
    recipe = metadata.get("recipe")
    return is_sealed(metadata) and isinstance(recipe, dict) and recipe.get("source") in ("teacher", "collect")


def belongs(metadata: dict[str, Any], name: str, declared: dict[str, Any]) -> bool:
    """Whether a dataset's metadata says that it was made under this name, by its namespace's recipe."""
    return metadata.get("dataset_id") == name and metadata.get("recipe_hash", "") == declared.get("recipe_hash")


def refuse_newer_format(name: str, metadata: dict[str, Any]) -> None:
    """Other people's data may use the key for a format of their own, so ours is known by its `recipe_hash`."""
    found = metadata.get("format_version")
    if "recipe_hash" in metadata and found not in range(1, FORMAT_VERSION + 1):
        raise newer_format(name, "dataset", found, FORMAT_VERSION)


def census(namespace: str) -> str:
    """How many of a benchmark's datasets are there, as a line for the terminal."""
    expected = namespace_metadata(namespace)["tasks"]
    done = len(expected) - len(missing(expected))
    return f"{namespace}: {done} of {len(expected)} datasets are in {root() / namespace}"


def present(namespace: str) -> list[str]:
    """The ids of the datasets under a namespace, linked ones included."""
    store = root()

    def found(folder: Path, above: frozenset[Path]) -> Iterator[str]:
        if (folder / "data").is_dir():
            yield folder.relative_to(store).as_posix()
        elif (real := folder.resolve()) not in above:  # links may form a loop
            for child in folder.glob("[!.]*/"):
                yield from found(child, above | {real})

    return sorted(found(store / namespace, frozenset()))


def benchmarks() -> list[str]:
    """The namespaces in the store that have a training split."""
    found = {path.parent.relative_to(root()).as_posix() for path in root().glob("**/train/")}
    return sorted(name for name in found if not name.startswith("."))


def parents(dataset_ids: Iterable[str]) -> list[str]:
    """Every namespace that holds one of these, at any depth."""
    return sorted({parent.as_posix() for name in dataset_ids for parent in Path(name).parents[:-1]})


def has_dataset(name: str) -> bool:
    return not missing([name])


def missing(dataset_ids: Iterable[str]) -> list[str]:
    folder = root()
    return [name for name in dataset_ids if not (folder / name / "data").is_dir()]


def exclusively(name: str) -> contextlib.AbstractContextManager[None]:
    """Other processes that want this namespace or dataset wait."""
    return locks.held(root() / ".locks" / hashlib.sha256(name.encode()).hexdigest(), name, wait=True)


def estimated_bytes(episodes: int, steps: int, numbers_per_step: int, reports: int = 0) -> int:
    """The size of a dataset on disk."""
    return 4 * (steps + episodes) * (numbers_per_step + 2 + reports) + BYTES_PER_ARRAY * episodes * (5 + 2 * reports)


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
        storage = MinariStorage.new(data, *spaces, env_spec=env_spec, data_format="hdf5")
        h5py.File(empty := io.BytesIO(), "w").close()
        (data / DATA_FILE).write_bytes(empty.getvalue())
        remaining = iter(episodes)
        while chunk := list(itertools.islice(remaining, EPISODES_PER_WRITE)):
            first, steps = storage.total_episodes, sum(len(episode.rewards) for episode in chunk)
            numbers = sum(map(gymnasium.spaces.flatdim, spaces)) + sum(
                values[0].size - 1 for values in chunk[0].reports.values()
            )
            _reserve(data / DATA_FILE, 2 * estimated_bytes(len(chunk), steps, numbers, len(chunk[0].reports)))
            storage.update_episodes(map(_buffer, chunk))
            _reserve(data / DATA_FILE, BYTES_PER_ARRAY * len(chunk))
            storage.update_episode_metadata([episode.metadata for episode in chunk], range(first, first + len(chunk)))
        identity = {"dataset_id": name, "minari_version": MINARI_FORMAT, "sha256": checksum(data)}
        storage.update_metadata(identity | provenance(recipe) | metadata)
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
    simulator = {} if recipe["source"] == "import" else {"mujoco": installed_mujoco()}
    return {
        "format_version": FORMAT_VERSION,
        "versions": {package: version(package) for package in ("contextual-envs", "minari")} | simulator,
        "tier": recipe["tier"],
        "recipe": recipe | simulator,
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
