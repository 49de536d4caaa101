"""Families by name, and their registration with Gymnasium."""

import importlib
import re

from contextual_envs import ids
from contextual_envs.errors import UsageError
from contextual_envs.plumbing.errors import not_one_of
from contextual_envs.task_family import Family

_FAMILIES: dict[str, Family] = {}


def _families() -> dict[str, Family]:
    if not _FAMILIES:
        from contextual_envs.families.built_in import FAMILIES  # on first use, because they import MuJoCo

        _FAMILIES.update({each.name: each for each in FAMILIES})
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
    _families()[new.name] = new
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
        raise not_one_of("family", name, _families())
    return _families()[name]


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
    return [member for member in _families().values() if member.env_id == env_id]
