"""The agent's one import of `contextual_envs`: making a missing benchmark, and the plumbing that both use."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

import contextual_envs
from cdcwm_agent.errors import UsageError, not_one_of
from contextual_envs.datasets import building, storage, tiers
from contextual_envs.errors import ContextualError
from contextual_envs.teaching.collect import collect, planned_datasets
from contextual_envs.teaching.collector_recipe import CollectorRecipe, paper_recipe

TINY_PREFIX = "smoke"
TINY_TASKS, TINY_EPISODES = 2, 3
GOAL_SUFFIX = "-goal-observable"
MOST_TASKS = storage.MOST_TASKS


def names() -> list[str]:
    return contextual_envs.family_names()


def full_name(benchmark: str) -> str:
    """`cheetah-ls` is short for `contextual/cheetah-ls/mixed`."""
    return f"{storage.BUILT_IN_PREFIX}/{benchmark}/mixed" if benchmark in names() else benchmark


def short_name(namespace: str) -> str:
    return next((name for name in names() if full_name(name) == namespace), namespace)


def splits_of(family: str) -> list[str]:
    return list(contextual_envs.family(family).splits)


def family_of(namespace: str) -> str | None:
    """The family whose data one of our own namespaces holds."""
    prefix, _, rest = namespace.partition("/")
    return rest.partition("/")[0] if prefix in (storage.BUILT_IN_PREFIX, TINY_PREFIX) else None


def tiers_beside(namespace: str) -> list[str]:
    """The built-in benchmarks of the family that a namespace names, if it names one."""
    family = family_of(namespace)
    return [f"{storage.BUILT_IN_PREFIX}/{family}/{tier}" for tier in tiers.TIERS] if family in names() else []


def can_build(namespace: str) -> bool:
    prefix, name, tier = parts if len(parts := namespace.split("/")) == 3 else ("", "", "")
    is_ours = prefix in (storage.BUILT_IN_PREFIX, TINY_PREFIX)
    return is_ours and name in names() and tier.removesuffix(GOAL_SUFFIX) in tiers.TIERS


def namespace_metadata(namespace: str) -> dict[str, Any]:
    with _as_usage_errors():
        return storage.namespace_metadata(namespace)


def refuse_newer_format(name: str, metadata: dict[str, Any]) -> None:
    with _as_usage_errors():
        storage.refuse_newer_format(name, metadata)


def has_dataset(dataset_id: str) -> bool:
    return not storage.missing([dataset_id])


def is_whole(namespace: str) -> bool:
    expected = namespace_metadata(namespace).get("tasks")
    return bool(expected) and not storage.missing(expected or [])


def to_read(namespace: str, tiny_will_do: bool) -> str:
    """With `tiny_will_do`, a tiny stand-in takes the place of a built-in benchmark that is not whole yet."""
    if tiny_will_do and can_build(namespace) and not is_whole(namespace):
        return f"{TINY_PREFIX}/{namespace.partition('/')[2]}"
    return namespace


def ensure(namespace: str, tiny_will_do: bool = False) -> str:
    """Build the namespace if it is a built-in one, and return the namespace to read."""
    if not can_build(namespace := to_read(namespace, tiny_will_do)):
        return namespace
    prefix, name, tier = namespace.split("/")
    tiny: dict[str, Any] = {"episodes": TINY_EPISODES, "max_tasks": TINY_TASKS, "workers": 1, "overwrite": True}
    with _as_usage_errors():
        return building.build(
            name,
            tier.removesuffix(GOAL_SUFFIX),
            namespace=namespace,
            goal_observable=tier.endswith(GOAL_SUFFIX),
            **tiny if prefix == TINY_PREFIX else {},
        )


@dataclass(frozen=True)
class Collection:
    """A benchmark that `collect` makes, one task at a time."""

    family: str
    recipe: CollectorRecipe
    namespace: str
    datasets: list[str]

    def collect(self, task: int, device: str, threads: int) -> None:
        torch.set_num_threads(threads)
        with _as_usage_errors():
            report = functools.partial(print, flush=True)
            collect(contextual_envs.family(self.family), self.recipe, self.namespace, task, device, report)


def collection(namespace: str, options: Mapping[str, Any]) -> Collection:
    """`options` are a family, and any departures from its paper's recipe."""
    changes = {key.replace("-", "_"): value for key, value in options.items()}
    if not isinstance(name := changes.pop("family", None), str):
        raise UsageError('It names no family. Add a line such as family = "cheetah-ls".')
    with _as_usage_errors():
        family = contextual_envs.family(name)
        recipe = paper_recipe(family, changes.pop("algorithm", None))
        for key, value in changes.items():
            if key not in vars(recipe):
                raise not_one_of("key", key, ["family", *vars(recipe)])
            if type(value) not in (int, kind := type(getattr(recipe, key))):
                raise UsageError(f"{key} cannot be {value!r}. Give a {'whole ' * (kind is int)}number.")
        recipe = dataclasses.replace(recipe, **changes)
        return Collection(name, recipe, namespace, list(planned_datasets(family, recipe, namespace)))


@contextlib.contextmanager
def _as_usage_errors() -> Iterator[None]:
    try:
        yield
    except ContextualError as error:
        raise UsageError(str(error)) from error
