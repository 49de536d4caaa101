"""What the curves of `in_context` are drawn beside: a teacher that is told the task, and a searcher that is not."""

from collections.abc import Sequence

import numpy as np

from cdcwm_agent.reporting.rows import Record
from contextual_envs import registry
from contextual_envs.datasets import floors
from contextual_envs.teachers.searchers import SEARCHES, searcher_returns

TEACHER, SEARCHER = "teacher, told the task", "scripted searcher"


def ceilings(record: Record, split: str) -> dict[str, list[float]]:
    """Of those that are known, the mean return in each episode, on the very tasks that were scored."""
    entry, found = record.entry("in_context", split), {}
    if entry["expert_return"] is not None:
        found[TEACHER] = [entry["expert_return"]] * entry["episodes"]
    if searches := _searches(record.entry("family_tasks", split) or [], entry["episodes"]):
        found[SEARCHER] = np.mean(searches, 0).tolist()
    return found


def _searches(keys: Sequence[str], episodes: int) -> list[list[float]]:
    """For each task, or for none unless all are of a family that has a searcher."""
    for family in map(registry.family, SEARCHES):
        tasks = {floors.task_key(family, task): task for split in family.splits for task in family.tasks(split)}
        if set(keys) <= set(tasks):
            return [searcher_returns(family.name, tasks[key], episodes, seed) for seed, key in enumerate(keys)]
    return []
