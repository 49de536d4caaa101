"""Compare the experts of teachers that `teach` wrote with the shipped ones, on the same seeds."""

import sys
from pathlib import Path

import numpy as np
import tyro
from threadpoolctl import threadpool_limits

import contextual_envs
from contextual_envs import UsageError
from contextual_envs.teachers import catalogue
from contextual_envs.teachers.rollouts import Plan, Roller

SPLITS = ("train", "val", "id")
ALLOWED_LOSS = 0.03  # of the shipped teacher's return on `id`


def expert_returns(roller: Roller, split: str, episodes: int) -> np.ndarray:
    """(task, episode), from the mean actions of the expert that makes this split's data."""
    tasks, expert = roller.family.tasks(split), roller.teacher.levels - 1
    plans = (Plan(task, seed, expert, sampled=False) for seed, task in enumerate(tasks * episodes))
    return np.reshape([episode.total_reward for episode in roller.for_split(split).run(plans)], (episodes, -1)).T


def with_error(returns: np.ndarray) -> str:
    """The tasks are fixed, so only the spread within each counts towards the standard error."""
    return f"{returns.mean():.2f} ± {np.sqrt(returns.var(1, ddof=1).mean() / returns.size):.2f}"


def compare(file: Path, episodes: int) -> None:
    family = contextual_envs.family(file.stem)
    rollers = [Roller(family, catalogue.load_teacher(family, path)) for path in (file, None)]
    for split in filter(family.splits.__contains__, SPLITS):
        candidate, shipped = (expert_returns(roller, split, episodes) for roller in rollers)
        gain = (candidate - shipped) / abs(shipped.mean())
        verdict = "" if split != "id" else ": on target" if gain.mean() >= -ALLOWED_LOSS else ": BELOW TARGET"
        print(
            f"{family.name}, {split}: candidate {with_error(candidate)}, shipped {with_error(shipped)}, "
            f"gain {with_error(100 * gain)}%{verdict}",
            flush=True,
        )


def main(files: tuple[Path, ...], /, episodes: int = 10) -> None:
    """Args:
    files: The candidates, each named FAMILY.npz.
    episodes: Per task and teacher.
    """
    if episodes < 2:
        raise UsageError(f"--episodes is {episodes}. Give 2 or more, for a standard error.")
    with threadpool_limits(1):
        for file in files:
            compare(file, episodes)


if __name__ == "__main__":
    try:
        tyro.cli(main, description=__doc__)
    except UsageError as error:
        sys.exit(f"error: {error}")
