"""Finding a benchmark's datasets in Minari's local store."""

import hashlib
import json
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import minari
from minari.dataset.minari_dataset import parse_dataset_id
from minari.storage import get_dataset_path

from cdcwm_agent.data import built_in
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.errors import UsageError, not_one_of

SPLITS = ("train", "val", "id", "ood")
VARIES = ("reward", "dynamics", "both")


@dataclass(frozen=True)
class Benchmark:
    """A namespace's datasets by split; one dataset is one task."""

    namespace: str
    splits: dict[str, list[minari.MinariDataset]]
    spaces: Spaces
    metadata: dict[str, Any]

    @property
    def varies(self) -> str:
        return self.metadata.get("varies", "both")

    def tasks(self, split: str) -> list[minari.MinariDataset]:
        refuse_absent_splits(self.namespace, [split], self.splits)
        return self.splits[split]


def checksum(dataset: minari.MinariDataset) -> str:
    """The SHA-256 of its data files. For HDF5 there is one, and our datasets record this as `sha256`."""
    digest = hashlib.sha256()
    for path in sorted(Path(dataset.storage.data_path).rglob("[!.]*")):
        if path.suffix in (".hdf5", ".arrow", ".parquet"):
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def refuse_damage(dataset: minari.MinariDataset) -> None:
    """HDF5 notices a truncated file, and not a changed number."""
    metadata = dataset.storage.metadata
    if "recipe_hash" in metadata and "sha256" in metadata and metadata["sha256"] != checksum(dataset):
        raise UsageError(
            f"{dataset.id} does not match its checksum. Delete it, and build or download it again; "
            "or, if you edited it, remove `sha256` from its metadata.json."
        )


def checked_namespace(benchmark: str) -> str:
    namespace = built_in.full_name(benchmark.rstrip("/"))
    if not re.fullmatch(r"[\w-]+(/[\w-]+)*", namespace):
        raise UsageError(f"{benchmark!r} is not a benchmark's name. Give a family or a Minari namespace, not a path.")
    return namespace


def split_names(namespace: str) -> list[str]:
    """Without building it."""
    if built_in.can_build(namespace):
        return built_in.splits_of(namespace.split("/")[1])
    return list(open_benchmark(namespace).splits)


def refuse_absent_splits(namespace: str, wanted: Iterable[str], present: Collection[str]) -> None:
    if absent := [split for split in wanted if split not in present]:
        raise UsageError(f"{namespace} has no split {absent[0]!r}. Choose from: {', '.join(present)}.")


def is_present(namespace: str) -> bool:
    return any(get_dataset_path(namespace).glob("train/**/data"))


def open_benchmark(namespace: str) -> Benchmark:
    folder = get_dataset_path(namespace)
    metadata = _namespace_metadata(namespace)
    dataset_ids = metadata.get("tasks") or _newest_datasets(namespace)
    if not dataset_ids and not folder.is_dir():
        root = get_dataset_path()
        local = {path.parent.relative_to(root).as_posix() for path in root.glob("**/train") if path.is_dir()}
        raise not_one_of(
            "benchmark", namespace, built_in.tiers_beside(namespace) or [*built_in.names(), *sorted(local)]
        )
    if len(dataset_ids) > (most := built_in.MOST_TASKS):
        raise UsageError(f"{namespace} has {len(dataset_ids):,} tasks, above {most:,}. List fewer in `tasks`.")
    if missing := [name for name in dataset_ids if not get_dataset_path(name).joinpath("data").is_dir()]:
        raise UsageError(
            f"{namespace} is incomplete: {len(missing)} of its {len(dataset_ids)} datasets are missing "
            f"({', '.join(missing[:3])}{', …' * (len(missing) > 3)}). Finish building or downloading it."
        )
    datasets = [_opened(name) for name in dataset_ids]
    by_split = {split: [task for task in datasets if task.id.startswith(f"{namespace}/{split}/")] for split in SPLITS}
    if not by_split["train"]:
        raise UsageError(f"{namespace} has no training tasks. Give each task a dataset {namespace}/train/NAME-v0.")

    _warn_of_other_physics(namespace, datasets)
    first = by_split["train"][0]
    spaces = Spaces.checked(first.observation_space, first.action_space, first.id)
    for task in datasets:
        other = Spaces.checked(task.observation_space, task.action_space, task.id)
        if other.action != spaces.action or _layout(other.observation) != _layout(spaces.observation):
            raise UsageError(
                f"{task.id} has other spaces than {first.id}: observations {_layout(other.observation)} and actions "
                f"{other.action}, against {_layout(spaces.observation)} and {spaces.action}. Give all tasks the same."
            )
    return Benchmark(namespace, {split: tasks for split, tasks in by_split.items() if tasks}, spaces, metadata)


def _warn_of_other_physics(namespace: str, datasets: list[minari.MinariDataset]) -> None:
    recorded = (task.storage.metadata.get("versions") for task in datasets)
    made_with = {str(each["mujoco"]) for each in recorded if isinstance(each, dict) and "mujoco" in each}
    if others := sorted(made_with - {version("mujoco")}):
        warnings.warn(
            f"{namespace} was made with mujoco {', '.join(others)}, and this is {version('mujoco')}. "
            "Replays may differ, and so may scores.",
            stacklevel=3,
        )


def _layout(space: Any) -> Any:
    """Keys and shapes. Observation bounds go unused, so they may differ between tasks."""
    return {key: _layout(part) for key, part in space.items()} if hasattr(space, "items") else space.shape


def _namespace_metadata(namespace: str) -> dict[str, Any]:
    metadata = built_in.namespace_metadata(namespace)
    if metadata.get("varies", "both") not in VARIES:
        raise not_one_of(f"`varies` in the metadata of {namespace}:", metadata["varies"], VARIES)
    return metadata


def _newest_datasets(namespace: str) -> list[str]:
    # Not minari.list_local_datasets, which skips a damaged dataset with only a warning.
    root, newest = get_dataset_path(), {}
    for split in SPLITS:
        found = (path.parent.relative_to(root).as_posix() for path in (root / namespace / split).glob("**/[!.]*/data"))
        for parent, name, number in sorted(parse_dataset_id(each) for each in found if re.search(r"-v\d+$", each)):
            newest[parent, name] = f"{parent}/{name}-v{number}"
    return list(newest.values())


def _opened(dataset_id: str) -> minari.MinariDataset:
    try:
        # First, since a newer format may be one that Minari cannot open.
        metadata = json.loads(get_dataset_path(dataset_id).joinpath("data", "metadata.json").read_bytes())
        built_in.refuse_newer_format(dataset_id, metadata)
        dataset = minari.load_dataset(dataset_id)
        is_empty = dataset.total_steps < 1 or dataset.total_episodes < 1
    except UsageError:
        raise
    except Exception as error:  # damaged metadata can fail in any way inside Minari
        raise UsageError(f"Cannot open {dataset_id} ({error}). Delete it, and build or download it again.") from error
    if dataset.id != dataset_id:
        raise UsageError(f"The folder of {dataset_id} holds the dataset {dataset.id}. Minari datasets cannot be moved.")
    if is_empty:
        raise UsageError(f"{dataset_id} has no transitions; its creation may have been cut short. Delete or refill it.")
    return dataset
