"""The settings of a teacher's training, and their TOML files."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contextual_envs.datasets.catalogue import teacher_file
from contextual_envs.datasets.teacher import NetworkTeacher
from contextual_envs.errors import UsageError, unknown
from contextual_envs.plumbing import files
from contextual_envs.registry import Family

CHECKOUT_RECIPES = Path(__file__).parents[2] / "datasets"
LARGEST = {"discount": 1, "gae_lambda": 1, "first_snapshot": 1, "snapshots": 100, "copies": 10_000, "width": 10_000}


@dataclass(frozen=True)
class Recipe:
    """PPO on all of a family's tasks at once, with the task's features as extra input."""

    steps: int = 4_000_000  # environment steps
    seed: int = 0
    copies: int = 160  # rounded up to a multiple of the number of tasks
    rollout_steps: int = 25
    epochs: int = 5
    minibatches: int = 8
    width: int = 128
    context_weight: float = 1.0  # scales the task's features; dozens of them would drown the observation
    learning_rate: float = 1e-3  # falls linearly to zero
    discount: float = 0.98
    gae_lambda: float = 0.9
    clip: float = 0.2
    reward_scale: float = 0.05
    initial_sigma: float = 0.6
    sigma_floor: float = 0.0  # σ is held above this, which falls linearly to zero
    hint_weight: float = 0.0  # of the simulation's `hint` in the reward; falls linearly to zero
    episode_steps: int = 0  # training episodes restart after this many steps; 0 is the family's horizon
    snapshots: int = 9
    first_snapshot: float = 0.02  # share of training; the rest follow geometrically

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            whole = field.type is int
            may_be_zero = field.name in ("seed", "sigma_floor", "hint_weight", "episode_steps")
            most = LARGEST.get(field.name, 10**12)
            is_number = type(value) in ((int,) if whole else (int, float))
            if not (is_number and 0 <= value <= most and (value or may_be_zero)):
                wanted = f"{'a whole' if whole else 'a'} number {'from' if may_be_zero else 'above'} 0"
                raise UsageError(f"The recipe's {field.name} is {value!r}. Give {wanted} and at most {most:,}.")

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "Recipe":
        names = [field.name for field in dataclasses.fields(cls)]
        for key in settings:
            if key not in names:
                raise unknown("recipe setting", key, names)
        return cls(**settings)

    @classmethod
    def read(cls, path: Path) -> "Recipe":
        try:
            return cls.from_settings(files.read_toml(path))
        except OSError as error:
            raise UsageError(f"Cannot read the recipe {path} ({error}). Give a TOML file.") from error


def family_recipe(family: Family) -> Recipe:
    """A built-in family's recipe: from `datasets/` in a checkout, and from its teacher in an installed copy."""
    if not family.built_in:
        return Recipe()
    if (path := CHECKOUT_RECIPES / family.name / "recipe.toml").is_file():
        return Recipe.read(path)
    return Recipe.from_settings(NetworkTeacher.load(family, teacher_file(family)).record["recipe"])
