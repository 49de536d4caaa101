"""What can be earned in each family's tasks without adapting. `scripts/benchmarks/floors.py` measures it."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from contextual_envs import registry
from contextual_envs.datasets import storage
from contextual_envs.ids import ENTRY_POINT
from contextual_envs.parameters import Context
from contextual_envs.plumbing.errors import UsageError
from contextual_envs.task_family import Family

FILE = Path(__file__).with_suffix(".json")
# The behaviours that ignore the task. A split has `blind` only if a run of that method has been recorded.
# It has the fixed sweep only in Key-to-Door, where walking through every cell earns more than any one task's route.
REFERENCES = ("fixed teacher", "fixed sweep", "blind", "zero actions", "random actions")
FIXED_REPEATS = 4  # times a family's "episodes", for the fixed teacher, whose returns vary most
CHOOSING = ("family", "split", "task", "context")
RENDERING = ("render_mode", "width", "height", "camera_id", "camera_name")


@functools.cache
def shipped() -> dict[str, Any]:
    """By family. Under "splits", each has its `task_key`s as "tasks", and lists of returns in the same order."""
    return json.loads(FILE.read_bytes())


def task_key(family: Family, context: Context) -> str:
    """Of an environment, its time limit and one task. The last digits may differ between machines, and are left out."""
    checked = family.checked(context)
    numbers = [f"{number:.9e}" for each in family.parameters for number in each.numbers(checked[each.name])]
    return storage.recipe_hash({"id": family.env_id, "name": family.name, "steps": family.horizon, "task": numbers})


def key_of_spec(spec: Mapping[str, Any]) -> str | None:
    """For a recorded environment, if it is a built-in family in one task, with no wrapper, option or other limit."""
    keywords = spec.get("kwargs") or {}
    family = _built_in(keywords.get("family"))
    if family is None or spec.get("entry_point") != ENTRY_POINT or spec.get("additional_wrappers"):
        return None
    if spec.get("max_episode_steps") != family.horizon or not set(keywords) <= {*CHOOSING, *RENDERING}:
        return None
    if keywords.get("context") is not None:
        return task_key(family, keywords["context"])
    if keywords.get("task") is not None:
        return task_key(family, family.tasks(keywords.get("split", "train"))[keywords["task"]])
    return None


def keys_of_recipe(recipe: Mapping[str, Any], recipe_hash: str, contexts: Sequence[Context]) -> list[str] | None:
    """For the tasks of datasets that have this hash, if `build` or `collect` made them in a built-in family."""
    family = _built_in(recipe.get("family"))
    if family is None or storage.recipe_hash(dict(recipe)) != recipe_hash:
        return None
    is_plain = recipe.get("env_id", family.env_id) == family.env_id and not recipe["tier"].endswith(storage.GOAL_SUFFIX)
    if not is_plain or recipe["source"] not in ("teacher", "collect"):
        return None
    try:
        return [task_key(family, context) for context in contexts]
    except UsageError:  # they are not this family's parameters
        return None


def mean_returns(keys: Sequence[str], split: str) -> dict[str, float]:
    """Each reference's mean over these tasks, or nothing unless one measured split holds them all.

    `split` only decides between splits that have the same tasks.
    """
    every = [each for family in shipped().values() for each in family["splits"].items()]
    for _, returns in sorted(every, key=lambda each: each[0] != split):
        if keys and set(keys) <= set(returns["tasks"]):
            places = [returns["tasks"].index(key) for key in keys]
            return {name: float(np.take(returns[name], places).mean()) for name in REFERENCES if name in returns}
    return {}


def is_whole_split(keys: Sequence[str]) -> bool:
    return any(set(keys) == set(each["tasks"]) for family in shipped().values() for each in family["splits"].values())


def split_means(family: str, split: str) -> dict[str, float]:
    """Each reference's mean over a whole split, and the ceiling's."""
    returns = shipped()[family]["splits"][split]
    return {name: float(np.mean(values)) for name, values in returns.items() if name != "tasks"}


def _built_in(name: Any) -> Family | None:
    """A name from a user's file imports nothing."""
    return family if name in registry.family_names() and (family := registry.family(name)).built_in else None
