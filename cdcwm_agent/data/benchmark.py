"""Finding a benchmark's datasets in Minari's local store."""

import hashlib
import json
import re
from dataclasses import dataclass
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
        if split not in self.splits:
            raise UsageError(f"{self.namespace} has no split {split!r}. Choose from: {', '.join(self.splits)}.")
        return self.splits[split]

    def fingerprint(self) -> str:
        """Changes when the training data's names, sizes or recorded checksums do."""
        facts = [(task.id, task.total_steps, task.storage.metadata.get("sha256")) for task in self.splits["train"]]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def checked_namespace(benchmark: str) -> str:
    namespace = built_in.full_name(benchmark.rstrip("/"))
    if not re.fullmatch(r"[\w-]+(/[\w-]+)*", namespace):
        raise UsageError(f"{benchmark!r} is not a benchmark's name. Give a family or a Minari namespace, not a path.")
    return namespace


def open_benchmark(namespace: str) -> Benchmark:
    folder = get_dataset_path(namespace)
    metadata = _namespace_metadata(namespace)
    dataset_ids = metadata.get("tasks") or _newest_datasets(namespace)
    if not dataset_ids and not folder.is_dir():
        root = get_dataset_path()
        local = {path.parent.relative_to(root).as_posix() for path in root.glob("**/train") if path.is_dir()}
        raise not_one_of("benchmark", namespace, [*built_in.names(), *sorted(local)])
    if missing := [name for name in dataset_ids if not get_dataset_path(name).joinpath("data").is_dir()]:
        raise UsageError(
            f"{namespace} is incomplete: {len(missing)} of its {len(dataset_ids)} datasets are missing "
            f"({', '.join(missing[:3])}{', …' * (len(missing) > 3)}). Finish building or downloading it."
        )
    datasets = [_opened(name) for name in dataset_ids]
    by_split = {split: [task for task in datasets if task.id.startswith(f"{namespace}/{split}/")] for split in SPLITS}
    if not by_split["train"]:
        raise UsageError(f"{namespace} has no training tasks. Give each task a dataset {namespace}/train/NAME-v0.")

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


def _layout(space: Any) -> Any:
    """Keys and shapes. Observation bounds go unused, so they may differ between tasks."""
    return {key: _layout(part) for key, part in space.items()} if hasattr(space, "items") else space.shape


def _namespace_metadata(namespace: str) -> dict[str, Any]:
    path = get_dataset_path(namespace) / "namespace_metadata.json"
    try:
        metadata = json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON ({error}). Repair or delete it.") from error
    if metadata.get("varies", "both") not in VARIES:
        raise not_one_of(f"`varies` in {path}:", metadata["varies"], VARIES)
    return metadata


def _newest_datasets(namespace: str) -> list[str]:
    # Not minari.list_local_datasets, which skips a damaged dataset with only a warning.
    root, newest = get_dataset_path(), {}
    for split in SPLITS:
        found = (path.parent.relative_to(root).as_posix() for path in (root / namespace / split).glob("**/[!.]*/data"))
        for parent, name, version in sorted(parse_dataset_id(each) for each in found if re.search(r"-v\d+$", each)):
            newest[parent, name] = f"{parent}/{name}-v{version}"
    return list(newest.values())


def _opened(dataset_id: str) -> minari.MinariDataset:
    try:
        dataset = minari.load_dataset(dataset_id)
    except (ValueError, KeyError, OSError) as error:
        raise UsageError(f"Cannot open {dataset_id} ({error}). Delete it, and build or download it again.") from error
    if dataset.id != dataset_id:
        raise UsageError(f"The folder of {dataset_id} holds the dataset {dataset.id}. Minari datasets cannot be moved.")
    if not dataset.total_steps:
        raise UsageError(f"{dataset_id} has no transitions; its creation may have been cut short. Delete or refill it.")
    return dataset
