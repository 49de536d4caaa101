"""Building a benchmark by rolling out a family's teacher."""

import contextlib
import dataclasses
import functools
import json
import os
import warnings
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
from joblib.externals.loky import get_reusable_executor
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from contextual_envs import registry
from contextual_envs.datasets import storage, tiers
from contextual_envs.datasets.catalogue import load_teacher, teacher_file
from contextual_envs.datasets.describing import dataset_bytes, reference_returns, task_metadata
from contextual_envs.datasets.episodes import Roller
from contextual_envs.errors import ContextualError, UsageError, unknown
from contextual_envs.plumbing import room, stopping

WORKER_BYTES = 300_000_000  # of memory, whatever the number of episodes


@dataclass(frozen=True)
class Order:
    """Everything that decides a benchmark's contents."""

    name: str
    tier: str = "mixed"
    episodes: int | None = None
    max_tasks: int | None = None
    teacher: Path | None = None
    goal_observable: bool = False

    def __post_init__(self) -> None:
        if self.tier not in tiers.TIERS:
            raise unknown("tier", self.tier, tiers.TIERS)
        for flag, value in (("--episodes", self.episodes), ("--max-tasks", self.max_tasks)):
            if value is not None and value < 1:
                raise UsageError(f"{flag} is {value}. Give 1 or more.")
        if (self.episodes or 0) > storage.MOST_EPISODES:
            raise UsageError(f"--episodes is {self.episodes:,}. Give at most {storage.MOST_EPISODES:,} per task.")
        if (count := len(self.tasks())) > storage.MOST_TASKS:
            raise UsageError(f"{self.name} has {count:,} tasks, above {storage.MOST_TASKS:,}. Give --max-tasks.")
        if self.goal_observable and "goal_observable" not in self.family.options:
            raise UsageError(f"{self.family.name} has no goal to show. Use --goal-observable with Meta-World only.")

    @property
    def family(self) -> registry.Family:
        return registry.family(self.name)

    @property
    def options(self) -> dict[str, Any]:
        return {"goal_observable": True} if self.goal_observable else {}

    @property
    def tier_name(self) -> str:
        return self.tier + "-goal-observable" * self.goal_observable

    @property
    def default_namespace(self) -> str:
        return f"{storage.BUILT_IN_PREFIX}/{self.family.name}/{self.tier_name}"

    def tasks(self) -> list[tuple[str, int]]:
        family = self.family
        return [(split, task) for split in family.splits for task in range(len(family.tasks(split)[: self.max_tasks]))]

    def episodes_in(self, split: str) -> int:
        return self.episodes or tiers.default_episodes(self.family, self.tier, split)

    def recipe(self) -> dict[str, Any]:
        family = self.family
        recipe = {
            "source": "teacher",
            "family": family.address,
            "env_id": family.env_id,
            "tier": self.tier_name,
            "episodes": {split: self.episodes_in(split) for split in family.splits},
            "max_tasks": self.max_tasks,
            "tasks_hash": storage.recipe_hash({split: family.tasks(split) for split in family.splits}),
            "teacher": load_teacher(family, self.teacher).description,
        }
        return json.loads(json.dumps(recipe))


def build(
    name: str,
    tier: str = "mixed",
    *,
    episodes: int | None = None,
    namespace: str | None = None,
    max_tasks: int | None = None,
    teacher: Path | str | None = None,
    goal_observable: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
) -> str:
    """Build whichever of a benchmark's datasets are missing, and return its namespace.

    The arguments are those of `python -m contextual_envs build`.
    """
    order = Order(name, tier, episodes, max_tasks, Path(teacher).resolve() if teacher else None, goal_observable)
    is_custom = any(choice is not None for choice in (episodes, max_tasks, teacher))
    namespace = storage.checked_namespace(namespace or order.default_namespace)
    if storage.is_built_in(namespace) and (is_custom or namespace != order.default_namespace):
        raise UsageError(
            f"Ids under {storage.BUILT_IN_PREFIX}/ always mean the standard recipe and size. "
            f"Give a custom build its own namespace, such as --namespace my-lab/{order.family.name}."
        )
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}. Give 1 or more.")
    if order.family.module == "__main__":
        workers = 1  # other processes cannot import the family
    if order.teacher is None and not order.family.built_in:  # workers may run in another folder
        order = dataclasses.replace(order, teacher=teacher_file(order.family).resolve())

    recipe = order.recipe()
    tasks = {storage.dataset_id(namespace, split, task): (split, task) for split, task in order.tasks()}
    if storage.is_made(namespace, recipe):
        return namespace
    sizes = {split: dataset_bytes(order.family, order.episodes_in(split)) for split in order.family.splits}
    storage.refuse_without_room(
        namespace, [sizes[tasks[name][0]] for name in storage.missing(tasks)], "Give fewer --episodes"
    )
    workers = workers or room.workers_that_fit(joblib.cpu_count(), WORKER_BYTES)
    with storage.claim(namespace, list(tasks), recipe, order.family.varies, overwrite):
        jobs = [
            joblib.delayed(_build_task)(order, json.dumps(recipe), storage.root(), dataset, *tasks[dataset])
            for dataset in storage.missing(tasks)
        ]
        if jobs:
            _run(jobs, min(workers, len(jobs)), f"Building {namespace}")
    return namespace


def _run(jobs: list[Any], workers: int, title: str) -> None:
    """joblib starts its workers afresh, as `spawn` does, but does not import the user's script in them again."""
    pool = joblib.Parallel(
        workers, return_as="generator_unordered", initializer=stopping.end_with, initargs=(os.getpid(),)
    )
    with stopping.starting_workers():
        finished = pool(jobs)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="joblib")  # it counts the jobs that an interrupt cancels
            with contextlib.closing(finished), Progress(console=Console(stderr=True)) as progress:
                bar = progress.add_task(title, total=len(jobs))
                for _ in finished:
                    progress.advance(bar)
    except BrokenProcessPool:
        raise ContextualError(
            "A worker was killed, perhaps for lack of memory. Repeat the command, with fewer --workers if it was."
        ) from None
    finally:
        if workers > 1:  # joblib would keep them for five minutes, and a sweep's job could not end until then
            get_reusable_executor(reuse=True).shutdown()


@functools.lru_cache(maxsize=1)
def _roller(order: Order, recipe_json: str) -> Roller:
    """Kept between a worker's tasks; the recipe is in the key so that a retrained teacher is read again."""
    return Roller(order.family, load_teacher(order.family, order.teacher), **order.options)


def _build_task(order: Order, recipe_json: str, root: Path, dataset: str, split: str, task: int) -> None:
    family, roller, count = order.family, _roller(order, recipe_json), order.episodes_in(split)
    metadata = task_metadata(family, split, task) | {"algorithm_name": f"{roller.teacher.description['kind']} teacher"}
    # More threads would only slow such small products, and could change their rounding.
    with threadpool_limits(1), family.make(split=split, task=task, **order.options) as env:
        metadata |= reference_returns(
            roller, family.tasks(split)[task], min(roller.teacher.reference_episodes, -(-count // 4))
        )
        episodes = roller.run(tiers.plans(family, roller.teacher, order.tier, split, task, count))
        spaces = env.observation_space, env.action_space
        storage.write_dataset(root, dataset, episodes, spaces, env.spec, json.loads(recipe_json), metadata)
