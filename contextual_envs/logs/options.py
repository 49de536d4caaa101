"""What the user says about their logs. `command.import_files` describes each field."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from contextual_envs.logs.names import VECTORS, plain
from contextual_envs.plumbing.errors import UsageError, not_one_of

Resets = Literal["between-rows", "never", "same-step", "next-step"]
Late = Literal["reward", "actions", "nothing"]
Gaps = Literal["refuse", "split"]
Decimal = Literal[".", ","]
Order = Literal["oldest-first", "newest-first"]
LastRow = Literal["step", "observation"]
Droppable = Literal["padding", "error-codes", "repeats"]
Keepable = Literal["padding", "error-codes", "repeats", "rates"]
ROLES = (*VECTORS, "rewards", "terminals", "continues", "timeouts", "dones", "episode_starts", "copy")
NUMBER = r"\s*[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf|nan)\s*"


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
    join: bool = False
    copies: int | None = None
    resets: Resets | None = None
    late: Sequence[Late] = ()
    gaps: Gaps = "refuse"
    order: Order | None = None
    last_row: LastRow | None = None
    drop: Sequence[Droppable] = ()
    keep: Sequence[Keepable] = ()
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
        if both := {*self.drop} & {*self.keep}:
            raise UsageError(f"Both --drop and --keep have {both.pop()}. Give only one of them.")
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
    def key_names(self) -> dict[str, list[str]]:
        """The user's keys or columns for each role that has any. Only vectors may have several."""
        given = {"rewards": self.reward, "task": self.task, "episode": self.episode, "time": self.time}
        names = {role: [name] for role, name in given.items() if name}
        for role, _, name in (pair.partition("=") for pair in self.keys):
            if role not in ROLES:
                raise not_one_of("role in --keys ROLE=NAME:", role, ROLES)
            if not name or (role in names and role not in VECTORS):
                raise UsageError(f"Give {role} one name, as in --keys {role}=NAME.")
            names.setdefault(role, []).append(name)
        return names

    def beside(self, names: Sequence[str]) -> "Options":
        """For a log with these names. Where a whole word of --actions is one of them, its colons set no bounds."""
        known = set(map(plain, names))
        settled = replace(self, actions=[text + "::" * (":" in text and plain(text) in known) for text in self.actions])
        for text, (name, bounds) in zip(self.actions, settled.named_actions, strict=True):
            is_unfinished = not bounds and plain(name) not in known and re.search(rf":{NUMBER}", name)
            if is_unfinished or not name or (bounds and not -1e38 < bounds[0] < bounds[1] < 1e38):
                raise UsageError(f"--actions has {text!r}. Give NAME:LOW:HIGH with finite LOW < HIGH, such as kw:0:60.")
        return settled

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults, as JSON holds them."""
        values = ((each.name, getattr(self, each.name), each.default) for each in fields(self))
        return {name: list(own) if isinstance(own, tuple) else own for name, own, default in values if own != default}


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _action(text: str) -> Action:
    if found := re.fullmatch(rf"(.*):({NUMBER}):({NUMBER})", text, re.DOTALL):
        return Action(found[1], (float(found[2]), float(found[3])))
    return Action(text.removesuffix("::"), None)
