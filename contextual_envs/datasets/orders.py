"""What a build is asked to make: its tasks, its recipe and its name."""

import functools
import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from contextual_envs import registry
from contextual_envs.arguments import is_whole
from contextual_envs.datasets import storage, tiers
from contextual_envs.datasets.storage import GOAL_SUFFIX, LABELS_SUFFIX
from contextual_envs.datasets.versions import DATA_VERSIONS
from contextual_envs.episodes import MOST_EPISODES
from contextual_envs.parameters import Context
from contextual_envs.plumbing.errors import UsageError, not_one_of
from contextual_envs.task_family import Family
from contextual_envs.teachers.catalogue import load_teacher

DRAWN_PREFIX = "drawn"  # for benchmarks whose training tasks are not the family's own
DRAWING_SEED = 2027
MOST_REPEATED_DRAWS = 1000  # in a row, after which a family is taken to have no other task


@dataclass(frozen=True)
class Order:
    """Everything that decides a benchmark's contents."""

    name: str
    tier: str = "mixed"
    episodes: int | None = None
    max_tasks: int | None = None
    teacher: Path | None = None
    goal_observable: bool = False
    labels: bool = False
    train_tasks: int | None = None

    def __post_init__(self) -> None:
        if self.tier not in tiers.TIERS:
            raise not_one_of("tier", self.tier, tiers.TIERS)
        for flag, value in self._counts.items():
            if not is_whole(value) or value < 1:
                raise UsageError(f"{flag} is {value!r}. Give 1 or more, as a whole number.")
        if (self.episodes or 0) > MOST_EPISODES:
            raise UsageError(f"--episodes is {self.episodes:,}. Give at most {MOST_EPISODES:,} per task.")
        if (count := sum(map(self.tasks_in, self.family.splits))) > storage.MOST_TASKS:
            remedy = "Give fewer --train-tasks" if self.train_tasks else "Give --max-tasks"
            raise UsageError(f"{self.name} has {count:,} tasks, above {storage.MOST_TASKS:,}. {remedy}.")
        if self.goal_observable and "goal_observable" not in self.family.options:
            raise UsageError(f"{self.family.name} has no goal to show. Use --goal-observable with Meta-World only.")

    @classmethod
    def of_name(cls, namespace: str) -> "Order | None":
        """The standard order for PREFIX/FAMILY/TIER, if there is such a family and tier."""
        _, name, last = parts if len(parts := namespace.split("/")) == 3 else ("", "", "")
        tier = last.removesuffix(LABELS_SUFFIX).removesuffix(GOAL_SUFFIX)
        if name not in registry.family_names() or tier not in tiers.TIERS:
            return None
        return cls(name, tier, goal_observable=GOAL_SUFFIX in last, labels=last.endswith(LABELS_SUFFIX))

    @classmethod
    def of_recipe(cls, recipe: dict[str, Any]) -> "Order":
        """The order that gave this recipe, if the family's own teacher was used. No family's module is imported."""
        sizes = set(recipe["episodes"].values())
        order = functools.partial(
            cls,
            registry.family(recipe["family"].rpartition(":")[2]).address,
            recipe["tier"].removesuffix(GOAL_SUFFIX),
            max_tasks=recipe["max_tasks"],
            goal_observable=recipe["tier"].endswith(GOAL_SUFFIX),
            labels="privileged_labels" in recipe,
            train_tasks=recipe.get("train_tasks"),
        )
        has_usual_sizes = all(order().episodes_in(split) == count for split, count in recipe["episodes"].items())
        return order() if has_usual_sizes else order(episodes=sizes.pop())

    @property
    def family(self) -> Family:
        return registry.family(self.name)

    @property
    def version(self) -> int:
        """The N of its datasets' ids, which end in -vN."""
        return DATA_VERSIONS.get(self.family.name, 0) if self.teacher is None else 0

    @property
    def options(self) -> dict[str, Any]:
        return {"goal_observable": True} if self.goal_observable else {}

    @property
    def tier_name(self) -> str:
        return self.tier + GOAL_SUFFIX if self.goal_observable else self.tier

    @property
    def default_namespace(self) -> str:
        last = self.tier_name + LABELS_SUFFIX if self.labels else self.tier_name
        if self.train_tasks:
            return f"{DRAWN_PREFIX}/{self.family.name}/{last}-{self.train_tasks}"
        return f"{storage.BUILT_IN_PREFIX}/{self.family.name}/{last}"

    @property
    def _counts(self) -> dict[str, int]:
        flags = {"--episodes": self.episodes, "--max-tasks": self.max_tasks, "--train-tasks": self.train_tasks}
        return {flag: value for flag, value in flags.items() if value is not None}

    def command(self, namespace: str) -> str:
        """For an order with the family's own teacher."""
        words = ["python", "-m", "contextual_envs", "build", self.name, "--tier", self.tier]
        for flag, value in self._counts.items():
            words += [flag, str(value)]
        words += [flag for flag, on in (("--goal-observable", self.goal_observable), ("--labels", self.labels)) if on]
        if namespace != self.default_namespace:
            words += ["--namespace", namespace]
        return shlex.join(words)

    def split_size(self, split: str) -> int:
        """Before `max_tasks` cuts it."""
        return self.train_tasks if self.train_tasks and split == "train" else len(self.family.tasks(split))

    def tasks_in(self, split: str) -> int:
        return min(self.split_size(split), self.max_tasks or self.split_size(split))

    def tasks(self) -> list[tuple[str, int]]:
        return [(split, task) for split in self.family.splits for task in range(self.tasks_in(split))]

    def drawn(self, split: str) -> list[Context] | None:
        """The tasks that take the place of the family's own in this split, if any do."""
        return _drawn_tasks(self.name, self.train_tasks) if self.train_tasks and split == "train" else None

    def contexts(self, split: str) -> list[Context]:
        return self.drawn(split) or self.family.tasks(split)

    def episodes_in(self, split: str) -> int:
        return self.episodes or tiers.default_episodes(self.family, self.tier, split)

    def recipe(self) -> dict[str, Any]:
        """A choice that is not made adds no key, so the hashes of existing benchmarks stay as they are."""
        family = self.family
        recipe = {
            "source": "teacher",
            "family": family.address,
            "env_id": family.env_id,
            "tier": self.tier_name,
            "episodes": {split: self.episodes_in(split) for split in family.splits},
            "max_tasks": self.max_tasks,
            "tasks_hash": storage.recipe_hash({split: self.contexts(split) for split in family.splits}),
            "teacher": load_teacher(family, self.teacher).description,
        }
        if self.version:
            recipe["data_version"] = self.version
        if self.labels:
            recipe["privileged_labels"] = "the expert's mean action"
        if self.train_tasks:
            recipe["train_tasks"] = self.train_tasks
        if self.tier == "history":
            recipe["schedule"] = tiers.history_schedule(family)
        return json.loads(json.dumps(recipe, default=int))


@functools.lru_cache(maxsize=1)
def _drawn_tasks(name: str, count: int) -> list[Context]:
    """Distinct tasks from the training ranges, none of them held out. A smaller count gives the first of these."""
    family, rng = registry.family(name), np.random.default_rng(DRAWING_SEED)

    def keys(split: str) -> set[str]:
        return {json.dumps(family.checked(task)) for task in family.tasks(split)}

    taken = set().union(*map(keys, family.splits)) - keys("train")
    tasks: list[Context] = []
    while len(tasks) < count:
        draws = (family.sample("train", rng) for _ in range(MOST_REPEATED_DRAWS))
        if (task := next((task for task in draws if json.dumps(task) not in taken), None)) is None:
            raise UsageError(
                f"--train-tasks is {count}, but the training ranges of {family.name} give only {len(tasks)} "
                "different tasks. Give that many at most, or leave it out."
            )
        taken.add(json.dumps(task))
        tasks.append(task)
    return tasks
