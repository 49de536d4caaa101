"""The settings of a teacher's training, and their TOML files."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from contextual_envs.errors import UsageError
from contextual_envs.plumbing import files, ranges
from contextual_envs.plumbing.errors import not_one_of
from contextual_envs.plumbing.ranges import Count, CountOrZero, Positive, Range, Rate, Weight
from contextual_envs.task_family import Family
from contextual_envs.teachers.catalogue import refuse_to_train_if_solved, teacher_file
from contextual_envs.teachers.network import NetworkTeacher

CHECKOUT_RECIPES = Path(__file__).parents[2] / "datasets"
LARGEST = {"snapshots": 100, "copies": 10_000, "width": 10_000}

Whole = Annotated[int, Range("a whole number from 0", 0, 10**12)]
Scale = Annotated[float, Range("a number above 0", 0, 10**12, open_low=True)]


@dataclass(frozen=True)
class Recipe:
    """PPO on many of a family's tasks at once, with the task's features as extra input."""

    steps: Annotated[int, Range("a whole number from 1", 1, 10**12)] = 4_000_000  # environment steps
    # Those steps meet training tasks alone, and a copy then takes this many more on the tasks of every split: a quarter
    # as many, if left out. With 0 there is no copy, and all levels meet the held-out tasks.
    further_steps: Whole | None = None
    seed: Whole = 0
    # Rounded up to a multiple of the number of tasks.
    copies: Annotated[int, Range("a whole number from 1", 1, LARGEST["copies"])] = 160
    rollout_steps: Count = 25
    epochs: Count = 5
    minibatches: Count = 8
    width: Annotated[int, Range("a whole number from 1", 1, LARGEST["width"])] = 128
    context_weight: Scale = 1.0  # scales the task's features; dozens of them would drown the observation
    learning_rate: Scale = 1e-3  # falls linearly to zero
    discount: Rate = 0.98
    gae_lambda: Rate = 0.9
    clip: Positive = 0.2
    reward_scale: Scale = 0.05
    initial_sigma: Positive = 0.6
    sigma_floor: Weight = 0.0  # σ is held above this, which falls linearly to zero
    hint_weight: Weight = 0.0  # of the simulation's `hint` in the reward; falls linearly to zero
    episode_steps: CountOrZero = 0  # training episodes restart after this many steps; 0 is the family's horizon
    snapshots: Annotated[int, Range("a whole number from 1", 1, LARGEST["snapshots"])] = 9
    first_snapshot: Rate = 0.02  # share of training; the rest follow geometrically

    def __post_init__(self) -> None:
        for name, hint in (ranges.hints(Recipe) | {"further_steps": Whole}).items():
            if name != "further_steps" or self.further_steps is not None:
                object.__setattr__(self, name, ranges.checked(f"The recipe's {name}", getattr(self, name), hint))

    def or_further(self, steps: int | None) -> "Recipe":
        """With these `further_steps`, unless it has its own."""
        return dataclasses.replace(self, further_steps=steps) if self.further_steps is None else self

    @classmethod
    def recorded(cls, settings: dict[str, Any]) -> "Recipe":
        """From a teacher's file or checkpoint. One that records no `further_steps` had none."""
        return cls.from_settings(settings).or_further(0)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "Recipe":
        names = [field.name for field in dataclasses.fields(cls)]
        for key in settings:
            if key not in names:
                raise not_one_of("recipe setting", key, names)
        return cls(**settings)

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        try:
            return cls.from_settings(files.read_toml(path))
        except OSError as error:
            raise UsageError(f"Cannot read the recipe {path} ({error}). Give a TOML file.") from error


def family_recipe(family: Family) -> Recipe:
    """A built-in family's recipe: from `datasets/` in a checkout, and from its teacher in an installed copy."""
    refuse_to_train_if_solved(family)
    if not family.built_in:
        return Recipe()
    if (path := CHECKOUT_RECIPES / family.name / "recipe.toml").is_file():
        return Recipe.read(path)
    return Recipe.recorded(NetworkTeacher.load(family, teacher_file(family)).record["recipe"])
