"""What is known of a family's dataset, whether it is built, collected or imported."""

import contextlib
from importlib.metadata import version
from typing import Any

from contextual_envs.datasets import writer
from contextual_envs.parameters import Context
from contextual_envs.task_family import Family
from contextual_envs.teachers.rollouts import Level, Plan, Roller


def task_identity(family: Family, split: str, task: int, drawn: Context | None = None) -> dict[str, Any]:
    """`drawn` is a task from the split's ranges that takes the place of the family's own."""
    origin = "drawn from the ranges of" if drawn else "of"
    return {
        "context": drawn or family.tasks(split)[task],
        "split": split,
        "description": f"Task {task} {origin} the {split} split of {family.name}. {family.summary}",
    }


def task_metadata(family: Family, split: str, task: int, drawn: Context | None = None) -> dict[str, Any]:
    """For data that this installation's simulator makes."""
    pinned = [f"{package}=={version(package)}" for package in ("mujoco", *family.requirements)]
    return task_identity(family, split, task, drawn) | {"requirements": pinned}


def reference_returns(roller: Roller, context: Context, episodes: int) -> dict[str, Any]:
    """Minari's reference scores: uniformly random actions, and the expert's mean action."""

    def mean_return(level: Level) -> float:
        return roller.mean_return(Plan(context, seed, level, sampled=False) for seed in range(episodes))

    return {
        "ref_min_score": mean_return("random"),
        "ref_max_score": mean_return(roller.teacher.levels - 1),
        "num_episodes_average_score": episodes,
    }


def dataset_bytes(family: Family, episodes: int, labels: bool = False) -> int:
    """As if no episode ended early."""
    with contextlib.closing(family.simulation()) as simulation:
        numbers, reports = simulation.observation_size + simulation.action_size, len(simulation.reports)
        if labels:
            numbers, reports = numbers + simulation.action_size, reports + 1
        return writer.estimated_bytes(episodes, episodes * family.horizon, numbers, reports)
