"""Families by name, and their registration with Gymnasium."""

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np

from contextual_envs import ids
from contextual_envs.errors import UsageError
from contextual_envs.parameters import Context, Parameter, checked_context, copied, flattened
from contextual_envs.plumbing.errors import did_you_mean, not_one_of
from contextual_envs.simulation import Simulation
from contextual_envs.splits import Split


@dataclass(frozen=True, kw_only=True)
class Family:
    """A robot, the parameters that make its tasks, and how those tasks are split."""

    name: str
    env_id: str
    summary: str
    simulation: Callable[..., Simulation]
    parameters: Sequence[Parameter]
    splits: Mapping[str, Split]
    varies: Literal["reward", "dynamics", "both"]
    horizon: int
    # The module whose import registers the family; datasets name it so that they can be recovered.
    module: str = "contextual_envs"
    # Tells apart families that share an environment id.
    env_name: str | None = None
    # Keywords of `gymnasium.make` that go to the simulation.
    options: tuple[str, ...] = ()
    # Distributions besides mujoco whose version decides trajectories; datasets record them.
    requirements: tuple[str, ...] = ()
    # What a teacher is told about a task.
    teacher_features: Callable[[Context], Sequence[float]] = flattened
    # An (action, action) matrix that turns the output of a teacher's network into its action in that task.
    teacher_wiring: Callable[[Context], np.ndarray] | None = None
    # Where `teach` writes and `build` reads a teacher of your own family; `teachers/NAME.npz` if None.
    teacher_file: Path | None = None
    # Episodes per training task: in the tiers `mixed`, `crossed`, `poor` and `history`, and in the others.
    mixed_episodes: int | None = None  # enough for 200,000 transitions if None
    plain_episodes: int = 50

    @property
    def built_in(self) -> bool:
        return self.module == __package__ and self.env_id in ids.BUILT_IN

    @property
    def is_importable(self) -> bool:
        """Whether another process can find it."""
        return self.built_in or self.module not in (__package__, "__main__")

    @property
    def address(self) -> str:
        """The name by which `family()` finds this family in a fresh process."""
        return self.name if self.module == __package__ else f"{self.module}:{self.name}"

    def tasks(self, split: str) -> list[Context]:
        """The split's fixed tasks, in order."""
        return [copied(task) for task in self._split(split).tasks]

    def sample(self, split: str, rng: np.random.Generator) -> Context:
        """A fresh context from the split's ranges."""
        return self.checked(self._split(split).sample(rng))

    def checked(self, context: Any) -> Context:
        return checked_context(self.parameters, context)

    def make(self, **kwargs: Any) -> gymnasium.Env:
        """`gymnasium.make` for this family."""
        if self.env_name is not None:
            kwargs["env_name"] = self.env_name
        return gymnasium.make(self.env_id, **kwargs)

    def _split(self, name: str) -> Split:
        if not isinstance(name, str) or name not in self.splits:
            raise UsageError(
                f"{self.name} has no split {name!r}.{did_you_mean(name, self.splits)} "
                f"Choose from: {', '.join(self.splits)}."
            )
        return self.splits[name]


_FAMILIES: dict[str, Family] = {}


def _families() -> dict[str, Family]:
    """The built-in families register on first use, because they import MuJoCo."""
    importlib.import_module("contextual_envs.families")
    return _FAMILIES


def register(new: Family) -> Family:
    """Make a family known to `gymnasium.make`, `make_vec` and the commands."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]+", new.name):
        raise UsageError(f"A family cannot be named {new.name!r}. Use lower-case letters, digits, - and _.")
    if new.name in _families():
        raise UsageError(f"A family named {new.name!r} is already registered. Choose another name.")
    if not new.tasks("train"):
        raise UsageError(f"{new.name} has no training tasks. List some in its `train` split.")
    if _sharing(new.env_id):
        if new.env_name is None:
            raise UsageError(f"The id {new.env_id!r} belongs to another family. Choose another id.")
    elif new.env_id not in ids.BUILT_IN:
        ids.register_id(new.env_id, new.address, new.horizon)
    _FAMILIES[new.name] = new
    return new


def family(name: str) -> Family:
    """The family called `name`. `module:name` first imports the module that registers it."""
    if not isinstance(name, str):
        raise UsageError(f"Give a family's name, such as 'cheetah-ls', and not a {type(name).__name__}.")
    module, _, name = name.rpartition(":")
    if module:
        if not all(part.replace("-", "_").isidentifier() for part in module.split(".")):
            raise UsageError(f"{module!r} is not a module's name. Give MODULE:NAME, with no folder or .py.")
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(f"Cannot import {module!r} ({error}). Install it, or run beside it.") from error
    if name not in _families():
        raise not_one_of("family", name, _FAMILIES)
    return _FAMILIES[name]


def family_names() -> list[str]:
    """The names of all registered families."""
    return list(_families())


def family_for_env(address: str, env_name: str | None) -> Family:
    """The family that an environment id and its `env_name` keyword stand for."""
    first = family(address)
    if first.env_name is None:
        if env_name is not None:
            raise UsageError(f"{first.env_id} takes no env_name. Leave it out.")
        return first
    members = {str(member.env_name): member for member in _sharing(first.env_id)}
    if env_name is None:
        raise UsageError(f"{first.env_id} needs an env_name. Choose from: {', '.join(members)}.")
    if env_name not in members:
        raise not_one_of("env_name", env_name, members)
    return members[env_name]


def _sharing(env_id: str) -> list[Family]:
    return [member for member in _FAMILIES.values() if member.env_id == env_id]
