"""Telling whether training data is still what a run was started on."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import minari

from cdcwm_agent.data import task_parameters
from cdcwm_agent.data.annotations import episode_metadata, info_columns
from cdcwm_agent.data.benchmark import Benchmark, checksum
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.store import Store
from cdcwm_agent.data.tasks import digest_of, once_per_dataset

_checksum = once_per_dataset(checksum)  # a sweep asks for each of its runs


def identity(benchmark: Benchmark, data: Store) -> dict[str, Any]:
    """`data` is the training split, as loaded. The fingerprint follows its numbers, and not how files hold them."""
    datasets = {
        task.id: {"steps": task.total_steps, "files": checksum(task)[:16], "contents": _digest(data, index)}
        for index, task in enumerate(benchmark.tasks("train"))
    }
    contents = json.dumps([facts["contents"] for facts in datasets.values()])
    return {
        "namespace": benchmark.namespace,
        "fingerprint": hashlib.sha256(contents.encode()).hexdigest()[:16],
        "datasets": datasets,
    } | {key: benchmark.metadata.get(key) for key in ("tier", "recipe", "recipe_hash")}


def privileged_identity(benchmark: Benchmark, columns: Sequence[str]) -> dict[str, Any]:
    """What a privileged method adds to `identity`, since it also reads columns, metadata and task parameters."""
    datasets = benchmark.tasks("train")
    digest = hashlib.sha256(digest_of(episode_metadata(datasets, privileged=True)).encode())
    for column in info_columns(datasets, columns).values():
        digest.update(column.numpy().data)
    return {"columns": list(columns), "labels": digest.hexdigest()[:16], "parameters": _parameters(benchmark)}


def _parameters(benchmark: Benchmark) -> str:
    return digest_of(list(task_parameters.recorded(benchmark.tasks("train")).values()))


def changes(earlier: dict[str, Any], benchmark: Benchmark) -> Iterator[str]:
    """How the training split differs from an earlier `identity`. A dataset is read only if its files have changed."""
    before, now = earlier["datasets"], {task.id: task for task in benchmark.tasks("train")}
    yield from (f"{name} is gone" for name in before if name not in now)
    for name, task in now.items():
        if name not in before:
            yield f"{name} is new"
        elif task.total_steps != before[name]["steps"]:
            yield f"{name} has {task.total_steps:,} steps, not {before[name]['steps']:,}"
        elif _checksum(task)[:16] != before[name]["files"] and (
            _contents(task, benchmark.spaces) != before[name]["contents"]
        ):
            yield f"{name} holds other numbers"
    if set(before) == set(now) and list(before) != list(now):
        yield "its tasks are in another order"
    if "parameters" in earlier and earlier["parameters"] != _parameters(benchmark):
        yield "its tasks' parameters differ"
    is_rewritten = any(_checksum(now[name])[:16] != before[name]["files"] for name in before.keys() & now.keys())
    if "labels" in earlier and is_rewritten:
        today = privileged_identity(benchmark, earlier["columns"])
        if today["labels"] != earlier["labels"]:
            yield "its labels or its episodes' metadata differ"


@once_per_dataset
def _contents(task: minari.MinariDataset, spaces: Spaces) -> str:
    return _digest(Store.load([task], spaces), 0)


def _digest(data: Store, task: int) -> str:
    episodes = slice(*data.first_episodes[task : task + 2].tolist())
    lengths, first_row = data.lengths[episodes], int(data.first_rows[episodes][0])
    digest = hashlib.sha256()
    for part in (data.table[first_row : first_row + int((lengths + 1).sum())], lengths, data.terminated[episodes]):
        digest.update(part.numpy().data)
    return digest.hexdigest()[:16]
