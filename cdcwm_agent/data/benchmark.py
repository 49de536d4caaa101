"""Finding a benchmark's datasets in Minari's local store."""

import hashlib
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
            f"{dataset.id} does not match its checksum. If you edited it, remove `sha256` from its metadata.json. "
            f"{built_in.advice(dataset.id)}"
        )


def checked_namespace(benchmark: str) -> str:
    """The namespace that a user's name for a benchmark stands for."""
    return well_formed(built_in.full_name(benchmark.rstrip("/")))


def well_formed(namespace: str) -> str:
    if not re.fullmatch(r"[\w-]+(/[\w-]+)*", namespace):
        raise UsageError(f"{namespace!r} is not a benchmark's name. Give a family or a Minari namespace, not a path.")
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
    return bool(built_in.present(f"{namespace}/train"))


def open_benchmark(namespace: str) -> Benchmark:
    folder = get_dataset_path(namespace)
    metadata = _namespace_metadata(namespace)
    present = built_in.present(namespace)
    dataset_ids = metadata.get("tasks") or _newest(namespace, present)
    if not dataset_ids and not folder.is_dir():
        root = get_dataset_path()
        local = {path.parent.relative_to(root).as_posix() for path in root.glob("**/train") if path.is_dir()}
        raise not_one_of(
            "benchmark", namespace, built_in.tiers_beside(namespace) or [*built_in.names(), *sorted(local)]
        )
    if len(dataset_ids) > (most := built_in.most_tasks()):
        raise UsageError(f"{namespace} has {len(dataset_ids):,} tasks, above {most:,}. List fewer in `tasks`.")
    if missing := [name for name in dataset_ids if not get_dataset_path(name).joinpath("data").is_dir()]:
        raise UsageError(
            f"{namespace} is incomplete: {len(missing)} of its {len(dataset_ids)} datasets are missing "
            f"({_some(missing)}). {built_in.advice(missing[0])}"
        )
    datasets = [_opened(name) for name in dataset_ids]
    by_split = {split: [task for task in datasets if task.id.startswith(f"{namespace}/{split}/")] for split in SPLITS}
    if not by_split["train"]:
        raise UsageError(f"{namespace} has no training tasks. Give each task a dataset {namespace}/train/NAME-v0.")

    _warn_of_other_physics(namespace, datasets)
    _warn_of_unused(namespace, present, {task.id for tasks in by_split.values() for task in tasks}, metadata)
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
    made_with = set(filter(None, (built_in.made_with(task.storage.metadata) for task in datasets)))
    if others := sorted(made_with - {version("mujoco")}):
        warnings.warn(
            f"{namespace} was made with mujoco {', '.join(others)}, and this is {version('mujoco')}. "
            "Replays may differ, and so may scores.",
            stacklevel=3,
        )


def _warn_of_unused(namespace: str, present: list[str], used: set[str], metadata: dict[str, Any]) -> None:
    """Benchmarks that lie within this one have split folders of their own, and are not its business."""
    folders = {name: name.removeprefix(f"{namespace}/").split("/")[:-1] for name in present if name not in used}
    if unused := [name for name, parts in folders.items() if not set(parts) & set(SPLITS) or parts[0] in SPLITS]:
        rule = f"A task is the newest version of a dataset named SPLIT/NAME-vN, where SPLIT is {' or '.join(SPLITS)}."
        if metadata.get("tasks"):
            rule = "Its tasks are those listed as `tasks` in its namespace_metadata.json, under a split's folder."
        warnings.warn(f"{namespace} leaves out {len(unused)} of its datasets ({_some(unused)}). {rule}", stacklevel=3)


def _some(names: list[str]) -> str:
    return ", ".join([*names[:3], "…"] if len(names) > 3 else names)


def _layout(space: Any) -> Any:
    """Keys and shapes. Observation bounds go unused, so they may differ between tasks."""
    return {key: _layout(part) for key, part in space.items()} if hasattr(space, "items") else space.shape


def _namespace_metadata(namespace: str) -> dict[str, Any]:
    metadata = built_in.namespace_metadata(namespace)
    if metadata.get("varies", "both") not in VARIES:
        raise not_one_of(f"`varies` in the metadata of {namespace}:", metadata["varies"], VARIES)
    return metadata


def _newest(namespace: str, present: list[str]) -> list[str]:
    newest = {}
    for split in SPLITS:
        found = (each for each in present if re.fullmatch(rf"{namespace}/{split}/.+-v\d+", each))
        for parent, name, number in sorted(map(parse_dataset_id, found)):
            newest[parent, name] = f"{parent}/{name}-v{number}"
    return list(newest.values())


def _opened(dataset_id: str) -> minari.MinariDataset:
    try:
        dataset = built_in.open_dataset(dataset_id)
        is_empty = dataset.total_steps < 1 or dataset.total_episodes < 1
    except UsageError:
        raise
    except Exception as error:  # damaged metadata can fail in any way inside Minari
        raise UsageError(f"Cannot open {dataset_id} ({error}). {built_in.advice(dataset_id)}") from error
    if dataset.id != dataset_id:
        raise UsageError(f"The folder of {dataset_id} holds the dataset {dataset.id}. Minari datasets cannot be moved.")
    if is_empty:
        raise UsageError(
            f"{dataset_id} has no transitions; its creation may have been cut short. Refill it, or move it aside."
        )
    return dataset
