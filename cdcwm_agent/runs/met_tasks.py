"""Knowing a task again in another benchmark, so that none that a run's weights were trained on counts as held out."""

from pathlib import PurePosixPath
from typing import Any

import minari

from cdcwm_agent.data.benchmark import Benchmark
from cdcwm_agent.data.identity import survey, trained_on
from cdcwm_agent.data.tasks import digest_of, environments_fingerprint
from cdcwm_agent.errors import UsageError
from cdcwm_agent.runs.description import Description

SIGNS = {"contents": "numbers", "unit": "unit name", "parameters": "task parameters", "environment": "environment"}


def marks(task: minari.MinariDataset, contents: str) -> dict[str, str]:
    """The dataset's id, and whichever SIGNS it has."""
    metadata, found = task.storage.metadata, {"dataset": task.id, "contents": contents}
    if metadata.get("unit") is not None:
        found["unit"] = str(metadata["unit"])
    elif metadata.get("source_file") and not metadata.get("context"):  # older imports name only the unit's file
        found["unit"] = PurePosixPath(metadata["source_file"]).stem
    if metadata.get("context"):
        found["parameters"] = digest_of(metadata["context"])
    elif metadata.get("env_spec"):
        found["environment"] = environments_fingerprint([task])
    return found


def training_marks(identity: dict[str, Any], benchmark: Benchmark) -> list[dict[str, str]]:
    tasks = {task.id: task for task in benchmark.tasks("train")}
    return [marks(tasks[name], identity["datasets"][name]["contents"]) for name in trained_on(identity)[0]]


def refuse_met_tasks(run: Description, benchmark: Benchmark) -> None:
    """For a run that started from another. A sign that the benchmark's own training split shows tells nothing."""
    if not run.started_from:
        return
    own = [marks(task, run.data["datasets"][task.id]["contents"]) for task in benchmark.tasks("train")]
    common = {mark for each in own for mark in _signs(each)}
    earlier = {mark: each["dataset"] for each in run.met_tasks or () for mark in _signs(each)}
    for task in (task for split, tasks in benchmark.splits.items() if split != "train" for task in tasks):
        for mark in _signs(marks(task, survey(task, benchmark.spaces).contents)):
            if mark in earlier and mark not in common:
                raise UsageError(
                    f"{task.id} is not held out, since the weights of {run.started_from['run']} were trained on "
                    f"{earlier[mark]}, which has the same {SIGNS[mark[0]]}. Move it to the train split, leave it out, "
                    "or start from another run." + " If it is another unit, rename it." * (mark[0] == "unit")
                )


def _signs(found: dict[str, str]) -> list[tuple[str, str]]:
    """As in an import, letter case does not tell units apart."""
    return [(sign, found[sign].casefold()) for sign in SIGNS if sign in found]
