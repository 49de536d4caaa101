"""The agent's one use of `contextual_envs`, other than its plumbing: finding, replaying and making datasets.

Each import waits until it is needed, because most bring MuJoCo, which a trained agent can do without.
"""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

import gymnasium
import minari
import numpy as np

from cdcwm_agent.errors import UsageError, not_one_of
from contextual_envs.plumbing.errors import ContextualError
from contextual_envs.plumbing.threads import torch_threads

if TYPE_CHECKING:
    from contextual_envs.registry import Family
    from contextual_envs.teachers.collector_recipe import CollectorRecipe

STANDARD_PREFIX, TINY_PREFIX = "contextual", "smoke"
TINY_TASKS, TINY_EPISODES = 2, 3
GOAL_SUFFIX, LABELS_SUFFIX = "-goal-observable", "-labelled"


def _datasets(module: str) -> ModuleType:
    return importlib.import_module(f"contextual_envs.datasets.{module}")


def _family(name: str) -> "Family":
    from contextual_envs import family

    return family(name)


def names() -> list[str]:
    from contextual_envs import family_names

    return family_names()


def full_name(benchmark: str) -> str:
    """`cheetah-ls` is short for `contextual/cheetah-ls/mixed`."""
    return f"{STANDARD_PREFIX}/{benchmark}/mixed" if "/" not in benchmark and benchmark in names() else benchmark


def short_name(namespace: str) -> str:
    family = family_of(namespace)
    return family if family and full_name(family) == namespace else namespace


def splits_of(family: str) -> list[str]:
    return list(_family(family).splits)


def environment(family: str, **options: Any) -> gymnasium.Env:
    return _family(family).make(**options)


def why_no_pictures(family: str) -> str | None:
    """What keeps this system from drawing a family, and the remedy."""
    from contextual_envs import RenderingError

    with environment(family, render_mode="rgb_array") as env:
        env.reset(seed=0)
        try:
            env.render()
        except RenderingError as error:
            return str(error)
    return None


def family_of(namespace: str) -> str | None:
    """The family whose data one of our own namespaces holds."""
    prefix, _, rest = namespace.partition("/")
    return rest.partition("/")[0] if prefix in (STANDARD_PREFIX, TINY_PREFIX) else None


def tiers_beside(namespace: str) -> list[str]:
    """The built-in benchmarks of the family that a namespace names, if it names one."""
    family = family_of(namespace)
    return [f"{STANDARD_PREFIX}/{family}/{tier}" for tier in _datasets("tiers").TIERS] if family in names() else []


def can_build(namespace: str) -> bool:
    """Whether it is ours to build. What a user has put under a tiny benchmark's name is not."""
    prefix, name, tier = parts if len(parts := namespace.split("/")) == 3 else ("", "", "")
    if prefix not in (STANDARD_PREFIX, TINY_PREFIX) or name not in names():
        return False
    is_taken = prefix == TINY_PREFIX and bool(present(namespace)) and not _is_tiny(namespace)
    return _bare(tier) in _datasets("tiers").TIERS and not is_taken


def _bare(tier: str) -> str:
    return tier.removesuffix(LABELS_SUFFIX).removesuffix(GOAL_SUFFIX)


def refuse_unlabelled(namespace: str, method: str) -> None:
    """For a method that needs the expert's actions, before minutes go into a build that lacks them."""
    if can_build(namespace) and not namespace.endswith(LABELS_SUFFIX):
        raise UsageError(
            f"{method} learns from the expert's actions, which only data built with --labels has. "
            f"Use the benchmark {namespace}{LABELS_SUFFIX}, which has them beside the same episodes."
        )


def _is_tiny(namespace: str) -> bool:
    recipe = namespace_metadata(namespace).get("recipe", {})
    sizes = recipe.get("max_tasks"), recipe.get("episodes", {}).get("train")
    return recipe.get("source") == "teacher" and sizes == (TINY_TASKS, TINY_EPISODES)


def training_size(namespace: str) -> tuple[int, int]:
    """The training tasks, and the episodes of each, that `ensure` would build."""
    prefix, name, tier = namespace.split("/")
    tasks = len(_family(name).tasks("train"))
    if prefix == TINY_PREFIX:
        return min(tasks, TINY_TASKS), TINY_EPISODES
    return tasks, _datasets("tiers").default_episodes(_family(name), _bare(tier), "train")


def most_tasks() -> int:
    return _datasets("storage").MOST_TASKS


def namespace_metadata(namespace: str) -> dict[str, Any]:
    return _datasets("storage").namespace_metadata(namespace)


def refuse_newer_format(name: str, metadata: dict[str, Any]) -> None:
    _datasets("storage").refuse_newer_format(name, metadata)


def made_with(metadata: dict[str, Any]) -> str | None:
    """The version of MuJoCo behind a dataset, if it is known."""
    return _datasets("storage").made_with(metadata)


def present(namespace: str) -> list[str]:
    """The ids of the datasets under it, linked ones included."""
    return _datasets("storage").present(namespace)


def open_dataset(dataset_id: str) -> minari.MinariDataset:
    return _datasets("opening").open_dataset(dataset_id)


def advice(dataset_id: str) -> str:
    """What to do about a damaged or missing dataset."""
    return _datasets("remedies").remedy(dataset_id).advice


def replay(dataset: minari.MinariDataset, episodes: int) -> tuple[str | None, str | None]:
    """How its recorded environment contradicts it, and why a replay shows nothing either way."""
    outcome = _datasets("replays").replay(dataset, episodes)
    return outcome.contradiction, outcome.obstacle


def floors() -> ModuleType:
    """The shipped floors, and what tells whether a task is one of theirs."""
    return _datasets("floors")


def has_dataset(dataset_id: str) -> bool:
    return not _datasets("storage").missing([dataset_id])


def is_whole(namespace: str) -> bool:
    expected = namespace_metadata(namespace).get("tasks")
    return bool(expected) and not _datasets("storage").missing(expected)


def to_read(namespace: str, tiny_will_do: bool) -> str:
    """With `tiny_will_do`, a tiny stand-in takes the place of a built-in benchmark that is not whole yet.

    A user's own data under the stand-in's name stands in for nothing.
    """
    tiny = f"{TINY_PREFIX}/{namespace.partition('/')[2]}"
    return tiny if tiny_will_do and can_build(namespace) and not is_whole(namespace) and can_build(tiny) else namespace


def ensure(namespace: str, tiny_will_do: bool = False) -> str:
    """Build the namespace if it is a built-in one, and return the namespace to read."""
    if not can_build(namespace := to_read(namespace, tiny_will_do)):
        return namespace
    prefix, name, tier = namespace.split("/")
    if prefix == TINY_PREFIX and is_whole(namespace):
        return namespace
    # All that this can replace is a tiny benchmark that another version left half made.
    tiny: dict[str, Any] = {"episodes": TINY_EPISODES, "max_tasks": TINY_TASKS, "workers": 1, "overwrite": True}
    with _as_usage_errors():
        return _datasets("builder").build(
            name,
            _bare(tier),
            namespace=namespace,
            goal_observable=GOAL_SUFFIX in tier,
            labels=tier.endswith(LABELS_SUFFIX),
            **tiny if prefix == TINY_PREFIX else {},
        )


class Teacher:
    """The one that `contextual_envs.teacher` gives, acting with the noise that it has in a dataset."""

    def __init__(self, family: str) -> None:
        self._teacher = importlib.import_module("contextual_envs.teachers.catalogue").load_teacher(_family(family))
        self.levels: int = self._teacher.levels

    def actions(self, env: gymnasium.Env, told: Any, level: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """As if the task were `told`, in a family's environment that has just been reset. Step it with each action."""
        simulation = env.get_wrapper_attr("simulation")
        policy = self._teacher.policy(level, [told], [simulation])
        observations = np.empty((1, simulation.observation_size), np.float32)
        while True:
            simulation.observe(observations[0])
            yield policy(observations, rng.standard_normal((1, simulation.action_size), np.float32))[0].clip(-1, 1)


@dataclass(frozen=True)
class Collection:
    """A benchmark that `collect` makes, one task at a time."""

    family: str
    recipe: "CollectorRecipe"
    namespace: str
    datasets: list[str]

    @property
    def training_size(self) -> tuple[int, int]:
        """Its training tasks, and the episodes of each."""
        return len(_family(self.family).tasks("train")), self.recipe.episodes * len(self.recipe.recordings())

    def collect(self, task: int, device: str, threads: int) -> None:
        from contextual_envs.datasets.collect import collect

        with torch_threads(threads), _as_usage_errors():
            report = functools.partial(print, flush=True)
            collect(_family(self.family), self.recipe, self.namespace, task, device, report)


def collection(namespace: str, options: Mapping[str, Any]) -> Collection:
    """`options` are a family, and any departures from its paper's recipe."""
    from contextual_envs.datasets.collect import planned_datasets
    from contextual_envs.teachers.collector_recipe import paper_recipe

    changes = {key.replace("-", "_"): value for key, value in options.items()}
    if not isinstance(name := changes.pop("family", None), str):
        raise UsageError('It names no family. Add a line such as family = "cheetah-ls".')
    with _as_usage_errors():
        family = _family(name)
        recipe = paper_recipe(family, changes.pop("algorithm", None))
        for key, value in changes.items():
            if key not in vars(recipe):
                raise not_one_of("key", key, ["family", *vars(recipe)])
            if type(value) not in (int, kind := type(getattr(recipe, key))):
                raise UsageError(f"{key} cannot be {value!r}. Give a {'whole number' if kind is int else 'number'}.")
        recipe = dataclasses.replace(recipe, **changes)
        return Collection(name, recipe, namespace, list(planned_datasets(family, recipe, namespace)))


@contextlib.contextmanager
def _as_usage_errors() -> Iterator[None]:
    try:
        yield
    except ContextualError as error:
        raise UsageError(str(error)) from error


def __getattr__(name: str) -> Any:
    """Names that the first release offered here."""
    if name in ("checkpoints", "files", "parsing", "room", "stopping"):
        return importlib.import_module(f"contextual_envs.plumbing.{name}")
    if name == "MOST_TASKS":
        return most_tasks()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
