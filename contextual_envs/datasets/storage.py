"""Benchmarks in Minari's store: their names, their folders and their metadata."""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from minari.storage import get_dataset_path

from contextual_envs import registry
from contextual_envs.plumbing import locks
from contextual_envs.plumbing.errors import UsageError, newer_format

FORMAT_VERSION = 1
BUILT_IN_PREFIX = "contextual"  # ids under it always mean a standard recipe
GOAL_SUFFIX, LABELS_SUFFIX = "-goal-observable", "-labelled"  # of a tier's name
NAMESPACE_FILE = "namespace_metadata.json"
DATA_FILE = "main_data.hdf5"
METADATA_FILE = "metadata.json"
CHECKPOINTS = ".checkpoints"  # in a namespace, for datasets that take long to make
EARLIER = "earlier_versions"  # in a namespace's metadata: what it said of each earlier version of its data
PART_OF = "part_of"  # in a published split's metadata: the benchmark, whose own metadata readers need
MOST_TASKS = 10_000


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


@functools.cache  # reading a package's metadata takes milliseconds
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
