"""Methods, learners and protocols: ours by name, and anyone's as MODULE:NAME."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cdcwm_agent.errors import UsageError, not_one_of

Entry = TypeVar("Entry")


class Registry(dict[str, Entry]):
    """`checked(name, found)` turns what an outside module offers into an entry, or refuses it."""

    def __init__(self, kind: str, checked: Callable[[str, Any], Entry], entries: Mapping[str, Entry]) -> None:
        super().__init__(entries)
        self.kind, self._checked = kind, checked

    def find(self, name: str) -> Entry:
        if not isinstance(name, str) or (name not in self and ":" not in name):
            raise UsageError(f"{not_one_of(self.kind, name, self)} Name one of your own as MODULE:NAME.")
        if name in self:
            return self[name]
        if not all(word.isidentifier() for word in name.replace(":", ".", 1).split(".")):
            raise UsageError(
                f"{name!r} is not a {self.kind}. Give a module, not a path, as in my_package.my_file:Mine."
            )
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            raise UsageError(
                f"Cannot import the {self.kind} {name} ({error}). Check its name, and install its package "
                "or run the command from the folder that holds its module."
            ) from error
        return self._checked(name, found)


def complete_subclass(base: type[Entry]) -> Callable[[str, Any], type[Entry]]:
    """The check for a kind whose entries are classes with presets."""

    def checked(name: str, found: Any) -> type[Entry]:
        if not (isinstance(found, type) and issubclass(found, base)):
            raise UsageError(f"{name} is not a subclass of {base.__module__}.{base.__name__}. Name a class that is.")
        lacking = [
            *sorted(getattr(found, "__abstractmethods__", ())),
            *([] if hasattr(found, "presets") else ["presets"]),
        ]
        if lacking:
            raise UsageError(f"{name} is incomplete. Give it {', '.join(lacking)}.")
        return found

    return checked
