"""Training one agent per task, and recording its episodes as a dataset."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from contextual_envs.datasets import claims, storage, writer
from contextual_envs.datasets.collectors import Collector, Ensemble
from contextual_envs.datasets.descriptions import dataset_bytes, reference_returns, task_metadata
from contextual_envs.plumbing import graphs, room
from contextual_envs.plumbing.checkpoints import Checkpoints
from contextual_envs.plumbing.errors import UsageError
from contextual_envs.task_family import Family
from contextual_envs.teachers.collector_recipe import CollectorRecipe, paper_recipe

# Limits of one ensemble. They are the same on every machine, so that a job resumes with the agents that it began with.
MOST_AGENTS = 64
MOST_BYTES_ON_A_CPU, MOST_BYTES_ON_A_GPU = 2 * 10**9, 6 * 10**9
MOST_UNITS_ON_A_CPU = 2**19  # agents × batch × width; a larger ensemble is no faster for each agent


def collect(
    family: Family,
    recipe: CollectorRecipe,
    namespace: str | None = None,
    task: int | Sequence[int] | None = None,
    device: str | None = None,
    report: Callable[[str], None] = print,
) -> str:
    """Collect those tasks, counted across the splits in order, or else all that are missing. Returns the namespace."""
    namespace = storage.checked_namespace(namespace or _standard_namespace(family, recipe))
    tasks = planned_datasets(family, recipe, namespace)
    names = list(tasks)
    wanted = set(range(len(names)) if task is None else np.ravel(task).tolist())
    if unknown := wanted.difference(range(len(names))):
        raise UsageError(
            f"{family.name} has no task {min(unknown)}. Give 0 to {len(names) - 1}, counting its splits in turn."
        )
    device = _checked_device(device)
    parts = [[names[index] for index in part if index in wanted] for part in ensembles(family, recipe, device)]
    _refuse_without_room(family, recipe, namespace, [len(storage.missing(part)) for part in parts])

    record = {
        "source": "collect",
        "family": family.address,
        "tier": recipe.tier,
        "collector": dataclasses.asdict(recipe),
    }
    # The namespace is held only briefly, so that the jobs of a cluster can share it.
    claim = functools.partial(claims.claim, namespace, names, record, family.varies, family=family)
    with claim():
        pass
    for part in parts:
        collectors = [_collector(family, recipe, namespace, name, *tasks[name]) for name in part]
        with contextlib.ExitStack() as stack:
            for name in part:
                stack.enter_context(storage.exclusively(name))
            if unfinished := [each for each in collectors if not storage.has_dataset(each.dataset)]:
                stack.enter_context(graphs.own_stream(torch.device(device)))
                ensemble = stack.enter_context(contextlib.closing(Ensemble(family, unfinished, torch.device(device))))
                ensemble.train(report)
                with claim():
                    for agent in range(len(unfinished)):
                        _write(family, ensemble, agent, record)
                del ensemble  # before the next one takes its memory
            for collector in collectors:
                collector.checkpoints.clear()
    return namespace


def planned_datasets(family: Family, recipe: CollectorRecipe, namespace: str) -> dict[str, tuple[str, int]]:
    """Each dataset's id, with its split and its task's place there."""
    standard = _standard_namespace(family, recipe)
    is_standard = (namespace, recipe) == (standard, paper_recipe(family, recipe.algorithm))
    if storage.is_built_in(storage.checked_namespace(namespace)) and not is_standard:
        raise UsageError(f"{standard} always means the paper's recipe. Give other settings their own --namespace.")
    with family.make() as env:
        if not isinstance(env.action_space, Box):
            raise UsageError(f"`collect` needs continuous actions, which {family.name} does not have. Use `build`.")
    return {
        storage.dataset_id(namespace, split, index): (split, index)
        for split in family.splits
        for index in range(len(family.tasks(split)))
    }


def ensembles(family: Family, recipe: CollectorRecipe, device: str) -> list[list[int]]:
    """The tasks whose agents learn together: all of them, or else equal parts that are within the limits."""
    memory = _learning_bytes(family, recipe) + _recorded_bytes(family, recipe)
    if device == "cpu":
        most = min(MOST_BYTES_ON_A_CPU // memory, MOST_UNITS_ON_A_CPU // (recipe.batch * recipe.width))
    else:
        most = MOST_BYTES_ON_A_GPU // memory
    tasks = sum(len(family.tasks(split)) for split in family.splits)
    return [part.tolist() for part in np.array_split(range(tasks), math.ceil(tasks / min(max(most, 1), MOST_AGENTS)))]


def _standard_namespace(family: Family, recipe: CollectorRecipe) -> str:
    return f"{storage.BUILT_IN_PREFIX}/{family.name}/{recipe.tier}"


def _checked_device(device: str | None) -> str:
    devices = ["cpu"]
    if torch.cuda.is_available():
        devices += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if (device := device or devices[:2][-1]) not in devices:
        raise UsageError(f"The device {device!r} is not available. Choose from: {', '.join(devices)}.")
    return device


def _learning_bytes(family: Family, recipe: CollectorRecipe) -> int:
    """Of one agent: its replay, five networks with three's gradients and moments, and an update's hidden layers."""
    with contextlib.closing(family.simulation()) as simulation:
        columns = 2 * simulation.observation_size + simulation.action_size + 2
    return 4 * (
        recipe.steps * columns + 14 * recipe.width * (recipe.width + columns) + 24 * recipe.batch * recipe.width
    )


def _recorded_bytes(family: Family, recipe: CollectorRecipe) -> int:
    return dataset_bytes(family, recipe.episodes_kept(family.horizon))


def _refuse_without_room(family: Family, recipe: CollectorRecipe, namespace: str, ensemble_sizes: list[int]) -> None:
    recorded = _recorded_bytes(family, recipe)
    at_once = max(ensemble_sizes) * (_learning_bytes(family, recipe) + recorded)
    if lacking := room.shortfall(memory=at_once):
        raise UsageError(f"Collecting {namespace} needs {lacking}. Lower --steps, --width or --batch, or give --task.")
    # An agent keeps two checkpoints. A job that resumes has taken some or all of that room already.
    is_begun = any((storage.root() / namespace).glob(f"{storage.CHECKPOINTS}/*"))
    sizes = [sum(ensemble_sizes) * recorded, 0 if is_begun else 2 * at_once]
    writer.refuse_without_room(namespace, sizes, "Give fewer --episodes or --steps")


def _collector(family: Family, recipe: CollectorRecipe, namespace: str, name: str, split: str, task: int) -> Collector:
    file = storage.root() / namespace / storage.CHECKPOINTS / f"{split}{task:02}.safetensors"
    return Collector(name, split, task, family.tasks(split)[task], recipe, Checkpoints(file))


def _write(family: Family, ensemble: Ensemble, agent: int, record: dict[str, Any]) -> None:
    collector, roller = ensemble.collectors[agent], ensemble.roller(agent)
    metadata = (
        task_metadata(family, collector.split, collector.task)
        | reference_returns(roller, collector.context, roller.teacher.reference_episodes)
        | {"algorithm_name": collector.recipe.algorithm}
    )
    with family.make(split=collector.split, task=collector.task) as env:
        spaces = env.observation_space, env.action_space
        writer.write_dataset(storage.root(), collector.dataset, collector.recorded, spaces, env.spec, record, metadata)
