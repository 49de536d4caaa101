"""Building a benchmark by rolling out a family's teacher."""

import contextlib
import dataclasses
import functools
import json
import os
import sys
import warnings
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import joblib
from joblib.externals.loky import get_reusable_executor
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from contextual_envs.datasets import claims, storage, tiers, writer
from contextual_envs.datasets.descriptions import dataset_bytes, reference_returns, task_metadata
from contextual_envs.datasets.orders import Order
from contextual_envs.plumbing import exits, room
from contextual_envs.plumbing.errors import ContextualError, UsageError
from contextual_envs.teachers.catalogue import load_teacher, teacher_file
from contextual_envs.teachers.rollouts import Roller

WORKER_BYTES = 300_000_000  # of memory, whatever the number of episodes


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
    labels: bool = False,
    train_tasks: int | None = None,
) -> str:
    """Build whichever of a benchmark's datasets are missing, and return its namespace.

    The arguments are those of `python -m contextual_envs build`.
    """
    teacher = Path(teacher).resolve() if teacher else None
    order = Order(name, tier, episodes, max_tasks, teacher, goal_observable, labels, train_tasks)
    is_custom = any(choice is not None for choice in (episodes, max_tasks, teacher))
    is_unnamed = not namespace
    namespace = storage.checked_namespace(namespace or order.default_namespace)
    if (is_unnamed or storage.is_built_in(namespace)) and (is_custom or namespace != order.default_namespace):
        raise UsageError(
            f"Default names, and ids under {storage.BUILT_IN_PREFIX}/, always mean the standard recipe and size. "
            f"Give a custom build its own namespace, such as --namespace my-lab/{order.family.name}."
        )
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}. Give 1 or more.")
    if not order.family.is_importable:
        workers = 1
    if order.teacher is None and not order.family.built_in:  # workers may run in another folder
        order = dataclasses.replace(order, teacher=teacher_file(order.family).resolve())

    recipe = order.recipe()
    tasks = {storage.dataset_id(namespace, split, task, order.version): (split, task) for split, task in order.tasks()}
    _say_if_splits_fall_short(order)
    if claims.is_made(namespace, recipe, order.family, overwrite):
        if overwrite:
            print(f"{namespace} already has this recipe, so --overwrite replaces nothing.", file=sys.stderr)
        return namespace
    sizes = {split: dataset_bytes(order.family, order.episodes_in(split), labels) for split in order.family.splits}
    writer.refuse_without_room(
        namespace, [sizes[tasks[name][0]] for name in storage.missing(tasks)], "Give fewer --episodes"
    )
    workers = workers or room.workers_that_fit(joblib.cpu_count(), WORKER_BYTES)
    with claims.claim(namespace, list(tasks), recipe, order.family.varies, overwrite, order.family):
        jobs = [
            joblib.delayed(build_task)(order, json.dumps(recipe), storage.root(), dataset, *tasks[dataset])
            for dataset in storage.missing(tasks)
        ]
        if jobs:
            _run(jobs, min(workers, len(jobs)), f"Building {namespace}")
    return namespace


def _say_if_splits_fall_short(order: Order) -> None:
    sizes = {split: order.split_size(split) for split in order.family.splits}
    if short := [f"{size} tasks in {split}" for split, size in sizes.items() if size < (order.max_tasks or 0)]:
        advice = " --train-tasks draws more for train, if the family's ranges hold more."
        print(f"--max-tasks is {order.max_tasks}, but there are only {', '.join(short)}.{advice}", file=sys.stderr)


def _run(jobs: list[Any], workers: int, title: str) -> None:
    """joblib starts its workers afresh, as `spawn` does, but does not import the user's script in them again."""
    pool = joblib.Parallel(
        workers, return_as="generator_unordered", initializer=exits.end_with, initargs=(os.getpid(),)
    )
    with exits.starting_workers():
        finished = pool(jobs)
    try:
        with warnings.catch_warnings(), contextlib.closing(finished):
            warnings.filterwarnings("ignore", module="joblib")  # it counts the jobs that an interrupt cancels
            list(track(finished, title, len(jobs), console=Console(stderr=True)))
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


def build_task(order: Order, recipe_json: str, root: Path, dataset: str, split: str, task: int) -> None:
    family, roller, count = order.family, _roller(order, recipe_json), order.episodes_in(split)
    context, drawn = order.contexts(split)[task], order.drawn(split)
    metadata = task_metadata(family, split, task, context if drawn else None)
    is_learned = order.tier == "history" and family.solution
    metadata["algorithm_name"] = "tabular Q-learning" if is_learned else f"{roller.teacher.description['kind']} teacher"
    choice = {"context": context} if drawn else {"task": task}
    # More threads would only slow such small products, and could change their rounding.
    with threadpool_limits(1), family.make(split=split, **choice, **order.options) as env:
        metadata |= reference_returns(roller, context, min(roller.teacher.reference_episodes, -(-count // 4)))
        plans = tiers.plans(family, roller.teacher, order.tier, split, task, count, drawn)
        episodes = roller.for_split(split).run(plans, order.labels)
        spaces = env.observation_space, env.action_space
        writer.write_dataset(root, dataset, episodes, spaces, env.spec, json.loads(recipe_json), metadata)
