"""What the user says about their logs. `command.import_files` describes each field."""

import codecs
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple

from contextual_envs.plumbing.errors import UsageError, not_one_of

Resets = Literal["between-rows", "never", "same-step", "next-step"]
Late = Literal["reward", "actions", "nothing"]
Gaps = Literal["refuse", "split"]
Decimal = Literal[".", ","]
Doubt = Literal["padding"]
VECTORS = ("observations", "actions", "next_observations")
ROLES = (*VECTORS, "rewards", "terminals", "timeouts", "episode_starts", "copy")


class Action(NamedTuple):
    name: str
    bounds: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True)
class Options:
    horizon: int | None = None
    observations: Sequence[str] = ()
    actions: Sequence[str] = ()
    reward: str | None = None
    next_observations: Sequence[str] = ()
    task: str | None = None
    episode: str | None = None
    time: str | None = None
    keys: Sequence[str] = ()
    ignore: Sequence[str] = ()
    held_out: int = 0
    task_folders: bool = False
    copies: int | None = None
    resets: Resets | None = None
    late: Sequence[Late] = ()
    gaps: Gaps = "refuse"
    drop: Sequence[Doubt] = ()
    keep: Sequence[Doubt] = ()
    decimal: Decimal | None = None
    encoding: str | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.default == ():
                given = getattr(self, each.name)
                object.__setattr__(self, each.name, (given,) if isinstance(given, str) else tuple(given))
        for name, least in (("horizon", 1), ("copies", 1), ("held_out", 0)):
            if (given := getattr(self, name)) is not None and given < least:
                raise UsageError(f"{flag(name)} is {given}. Give {least} or more.")
        if "nothing" in self.late and self.late_parts:
            raise UsageError("--late has both nothing and something. Give only one of them.")
        if self.next_observations and len(self.next_observations) != len(self.observations):
            raise UsageError("--next-observations needs one column for each of --observations, in the same order.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise UsageError(f"Unknown --encoding {self.encoding!r}. Give one such as cp1252 or shift_jis.") from None
        self.key_names  # noqa: B018  (refuses a malformed one now)

    @property
    def late_parts(self) -> set[str]:
        return {part for part in self.late if part != "nothing"}

    @cached_property
    def named_actions(self) -> list[Action]:
        return [_action(text) for text in self.actions]

    @property
    def action_names(self) -> list[str]:
        return [action.name for action in self.named_actions]

    @cached_property
    def key_names(self) -> dict[str, str]:
        """The user's key or column for each role that has one."""
        names = {"rewards": self.reward} if self.reward else {}
        for role, _, name in (pair.partition("=") for pair in self.keys):
            if role not in ROLES:
                raise not_one_of("role in --keys ROLE=NAME:", role, ROLES)
            if not name or role in names:
                raise UsageError(f"Give {role} one name, as in --keys {role}=NAME.")
            names[role] = name
        return names

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as JSON holds them."""
        values = ((each.name, getattr(self, each.name), each.default) for each in fields(self))
        return {name: list(own) if isinstance(own, tuple) else own for name, own, default in values if own != default}


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _action(text: str) -> Action:
    if ":" not in text:
        return Action(text, None)
    name, *ends = text.rsplit(":", 2)
    try:
        low, high = map(float, ends)
    except ValueError:
        low = high = math.nan
    if not (name and -1e38 < low < high < 1e38):
        raise UsageError(f"--actions has {text!r}. Give NAME:LOW:HIGH with finite LOW < HIGH, such as kw:0:60.")
    return Action(name, (low, high))
