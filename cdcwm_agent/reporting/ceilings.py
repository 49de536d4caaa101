"""What the curves of `in_context` are drawn beside: a teacher that is told the task, and a searcher that is not."""

from collections.abc import Sequence

import numpy as np

from cdcwm_agent.reporting.rows import Record
from contextual_envs import registry
from contextual_envs.datasets import floors
from contextual_envs.parameters import Context
from contextual_envs.teachers.searchers import SEARCHES, searcher_returns

TEACHER, SEARCHER = "teacher, told the task", "scripted searcher"


def ceilings(record: Record, split: str) -> dict[str, list[float]]:
    """Of those that are known, the mean return in each episode, on the very tasks that were scored."""
    entry, found = record.entry("in_context", split), {}
    if entry["expert_return"] is not None:
        found[TEACHER] = [entry["expert_return"]] * entry["episodes"]
    if not (keys := record.entry("family_tasks", split)):
        return found
    for family in map(registry.family, SEARCHES):
        tasks = {floors.task_key(family, task): task for split in family.splits for task in family.tasks(split)}
        if set(keys) <= set(tasks):
            found[SEARCHER] = searcher_curve(family.name, [tasks[key] for key in keys], entry["episodes"]).tolist()
            break
    return found


def searcher_curve(family: str, tasks: Sequence[Context], episodes: int) -> np.ndarray:
    return np.mean([searcher_returns(family, task, episodes, seed) for seed, task in enumerate(tasks)], 0)
