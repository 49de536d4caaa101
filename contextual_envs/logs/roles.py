"""Which of a file's keys or columns plays which role."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from contextual_envs.logs.notes import Notes, listed
from contextual_envs.logs.options import Options
from contextual_envs.plumbing.errors import UsageError, did_you_mean

USUAL_NAMES = {
    "observations": ("observations", "obs", "observation", "states"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "next_observations": ("next_observations", "next_obs", "next_observation", "next_states"),
    "terminals": ("terminals", "terminal", "terminations", "termination", "terminated"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncation", "truncated", "episode_terminals"),
    "episode_starts": ("episode_starts", "episode_start", "is_first"),
    "dones": ("dones", "done"),
    "episode": ("episode", "episode_id", "episode_index"),
    "copy": ("env", "env_id", "env_index", "env_idx"),
    "time": ("step", "timestep", "time_step", "timestamp", "time", "datetime"),
    "task": ("task", "task_id", "unit", "unit_id"),
}
FLAGS = ("terminals", "timeouts", "episode_starts", "dones")
MEANINGS = {
    "dones": "flags that end an episode",
    "episode": "each row's episode",
    "copy": "the copy of a vector environment that made each row",
    "time": "the time, which puts rows in order and shows gaps",
}


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


class Names:
    """A file's keys or columns. Each is taken for one role at most, in any letter case, and _ is a space."""

    def __init__(self, source: object, names: Sequence[str], kind: str, options: Options, notes: Notes) -> None:
        self._source, self._names, self._kind, self._notes = source, list(names), kind, notes
        self._ignored = set(map(plain, options.ignore))
        self._taken: set[str] = set()
        notes.names.update(names)

    def take(self, wanted: str) -> str:
        found = [name for name in self._names if name == wanted] or self._like(wanted)
        if not found:
            raise UsageError(
                f"{self._source} has no {self._kind} {wanted!r}.{did_you_mean(wanted, self._names)} "
                f"It has {listed(self._names)}."
            )
        if len(found) > 1:
            raise UsageError(f"{self._source} has {len(found)} {self._kind}s named {wanted!r}. Rename all but one.")
        self._taken.add(found[0])
        return found[0]

    def free(self, candidates: Iterable[str]) -> list[str]:
        """Those that the file has, and that are neither taken nor ignored."""
        found = (name for each in candidates for name in self._like(each))
        return [name for name in found if name not in self._taken and plain(name) not in self._ignored]

    def guess(self, role: str, candidates: Sequence[str] = ()) -> list[str]:
        """Every flag counts, since each may end an episode. Of other roles, the first name does."""
        found = [self.take(name) for name in self.free(candidates or USUAL_NAMES[role])[: None if role in FLAGS else 1]]
        for name in found:
            if name != role or self._kind == "column":
                meaning = MEANINGS.get(role, role.replace("_", " "))
                self._notes.say(self._source, f"The {self._kind} {name!r} is read as {meaning}.")
        return found

    def say_unused(self) -> None:
        if unused := [name for name in self._names if name not in self._taken and name.strip()]:
            self._notes.say(self._source, f"These {self._kind}s are ignored: {listed(unused)}.")

    def _like(self, wanted: str) -> list[str]:
        return [name for name in self._names if plain(name) == plain(wanted)]


def refuse_unknown_ignored(logs: object, options: Options, notes: Notes) -> None:
    """A misspelt name would leave its column in use. `terminals` may be absent: it says that nothing terminates."""
    known = {*map(plain, notes.names), "terminals"}
    for name in options.ignore:
        if plain(name) not in known:
            raise UsageError(
                f"--ignore names {name!r}, which no file of {logs} has.{did_you_mean(name, sorted(notes.names))} "
                "Correct it, or leave it out."
            )


def merged_flags(values: dict[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    """One Boolean array for each role of FLAGS that has any."""
    return {role: np.any(arrays, axis=0) for role, arrays in values.items() if role in FLAGS and arrays}
