"""What is known of a family's dataset, whether it is built, collected or imported."""

import contextlib
from importlib.metadata import version
from typing import Any

from contextual_envs import registry
from contextual_envs.datasets import storage
from contextual_envs.datasets.episodes import Level, Plan, Roller
from contextual_envs.parameters import Context


def task_metadata(family: registry.Family, split: str, task: int) -> dict[str, Any]:
    pinned = ["mujoco", *family.requirements]
    return {
        "context": family.tasks(split)[task],
        "split": split,
        "description": f"Task {task} of the {split} split of {family.name}. {family.summary}",
        "requirements": [f"{package}=={version(package)}" for package in pinned],
    }


def reference_returns(roller: Roller, context: Context, episodes: int) -> dict[str, Any]:
    """Minari's reference scores: uniformly random actions, and the expert's mean action."""

    def mean_return(level: Level) -> float:
        return roller.mean_return(Plan(context, seed, level, sampled=False) for seed in range(episodes))

    return {
        "ref_min_score": mean_return("random"),
        "ref_max_score": mean_return(roller.teacher.levels - 1),
        "num_episodes_average_score": episodes,
    }


def dataset_bytes(family: registry.Family, episodes: int) -> int:
    """As if no episode ended early."""
    with contextlib.closing(family.simulation()) as simulation:
        numbers = simulation.observation_size + simulation.action_size
        return storage.estimated_bytes(episodes, episodes * family.horizon, numbers, len(simulation.reports))
