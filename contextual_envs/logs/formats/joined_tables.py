"""Tables that share a clock and hold some of one log's columns each, as BOPTEST-Gym writes them."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from contextual_envs.logs.formats.source import Source
from contextual_envs.logs.names import FLAGS, NEEDED, ROLE_OF, USUAL_NAMES, plain
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options
from contextual_envs.plumbing.errors import UsageError


def role_in_name(path: Path) -> tuple[str | None, str]:
    """For actions_north.csv, that is the actions of north."""
    for word in re.finditer("[a-z]+", path.stem, re.IGNORECASE):
        if (role := ROLE_OF.get(word[0].lower())) in NEEDED:
            return role, (path.stem[: word.start()] + path.stem[word.end() :]).strip(" _-.")
    return None, path.stem


class JoinedTables(Source):
    """Its rows are those of the table with the first observation. A cell that another table lacks is empty."""

    def __init__(self, tables: dict[Path, Source], options: Options, notes: Notes) -> None:
        self._tables, self._notes = list(tables.values()), notes
        self.place = f"{self._tables[0].place} with {', '.join(path.name for path in list(tables)[1:])}"
        shared = [name for name in self._tables[0].names if all(name in each.names for each in self._tables[1:])]
        self.clocks = self._tables[0].clocks
        self._keys: dict[str, str] = {}
        for role in ("task", "episode", "copy", "time"):
            given = options.key_names.get(role) or [*USUAL_NAMES[role], *(self.clocks if role == "time" else ())]
            found = (name for each in given for name in shared if plain(name) == plain(each))
            self._keys |= {role: name} if (name := next(found, None)) else {}
        counts = Counter(name for table in self._tables for name in table.names)
        self._homes: dict[str, tuple[Source, str]] = {}
        found_in: dict[str | None, dict[str, str]] = defaultdict(dict)
        for path, table in tables.items():
            part = role_in_name(path)[0]
            for name in (name for name in table.names if name and name not in self._keys.values()):
                own = f"{part or path.stem}.{name}" if counts[name] > 1 or name.isdigit() else name
                self._homes[own] = table, name
                if ROLE_OF.get(plain(name)) not in FLAGS and not {name, own} & {*options.ignore}:
                    found_in[part][name] = own
        self.names = [*self._keys.values(), *self._homes]
        self.options = _with_columns(options, *(found_in[role] for role in NEEDED))

    def load(self, columns: dict[str, list[str]]) -> None:
        first = self._homes.get(columns["observations"][0], self._tables)[0]
        self._homes |= {name: (first, name) for name in self._keys.values()}
        used = [first]
        for table in self._tables:
            homes = {role: map(self._homes.__getitem__, names) for role, names in columns.items()}
            own = defaultdict(list, {role: [name for home, name in homes[role] if home is table] for role in homes})
            if any(own.values()):
                table.load(own | {"keys": list(self._keys.values())})
                used += [table] if table is not first else []
        self.row_numbers, keys = first.row_numbers, self._row_keys(used)
        self._places = {table: self._matches(first, keys[0], table, own) for table, own in zip(used, keys, strict=True)}

    def _row_keys(self, tables: list[Source]) -> list[np.ndarray]:
        """For each table, codes that are equal where rows belong together. Without a clock, they pair off in order."""
        sizes = [len(table.row_numbers) for table in tables]
        if "time" not in self._keys:
            if not set(sizes) <= {sizes[0], sizes[0] - 1} or (self._keys and len(set(sizes)) > 1):
                raise UsageError(f"{self.place}: They differ in length. Give the clock that they share as --time.")
            return [np.arange(size) for size in sizes]
        times = [table.times(self._keys["time"])[0] for table in tables]
        if not (clocks := [each for each in times if each is not None]) or len(clocks) < len(tables):
            raise UsageError(f"{self.place}: Their clock {self._keys['time']!r} is unread. Give its --time-format.")
        parts = [np.concatenate(clocks)]
        for name in (name for role, name in self._keys.items() if role != "time"):
            texts = [np.array(texts)[codes] for codes, texts in (table.labels(name) for table in tables)]
            parts.append(np.unique(np.concatenate(texts), return_inverse=True)[1])
        if len(parts) == 1 and len(np.unique(clocks[0])) < sizes[0]:  # the clock starts again with each episode
            parts.append(np.concatenate([(np.diff(each, prepend=np.inf) <= 0).cumsum() for each in clocks]))
        codes = np.unique(np.column_stack(parts), axis=0, return_inverse=True)[1].ravel()
        return np.split(codes, np.cumsum(sizes)[:-1])

    def _matches(self, first: Source, wanted: np.ndarray, table: Source, keys: np.ndarray) -> np.ndarray:
        """The table's row for each of the first one's, or -1."""
        places = np.full(max(wanted.max(initial=0), keys.max(initial=0)) + 1, -1)
        places[keys] = np.arange(len(keys))
        if (is_twice := places[keys] != np.arange(len(keys))).any():
            raise table.error(self._keys["time"], is_twice.argmax(), "and so has a later row. Remove one of them.")
        is_spare = ~np.isin(keys, wanted)
        is_few = 4 * is_spare.sum() <= len(keys)
        if is_spare.any() and not (is_few and self.options.gaps == "split"):
            advice = "Give --gaps split to drop such rows." if is_few else "Resample the files to one clock."
            raise table.error(self._keys["time"], is_spare.argmax(), f"which {first.place} lacks. {advice}")
        self._notes.say(table.place, "Rows at times without an observation are dropped ({} in all).", is_spare.sum())
        return places[wanted]

    def numbers(self, name: str) -> np.ndarray:
        table, own = self._homes[name]
        return np.append(table.numbers(own), np.nan)[self._places[table]]

    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        table, own = self._beside_observations(name)
        return table.labels(own)

    def times(self, name: str) -> tuple[np.ndarray | None, bool]:
        table, own = self._beside_observations(name)
        return table.times(own)

    def _beside_observations(self, name: str) -> tuple[Source, str]:
        if self._homes[name][0] is not (first := next(iter(self._places))):
            raise UsageError(f"{first.place} lacks the column {name!r}. Add it there, or --ignore it.")
        return self._homes[name]

    def error(self, name: str, place: int | np.integer, rest: str) -> UsageError:
        table, own = self._homes[name]
        if (row := self._places[table][place]) < 0:
            return UsageError(f"{table.place} has no row to go with row {self.row_numbers[place]}. Add it.")
        return table.error(own, row, rest)


def _with_columns(options: Options, seen: dict[str, str], done: dict[str, str], paid: dict[str, str]) -> Options:
    """A file that is named for a role gives that role all its columns, unless the user names some of them."""
    actions = [
        done.get(name, name) + text.removeprefix(name)
        for text, name in zip(options.actions, options.action_names, strict=True)
    ]
    reward = options.reward or (next(iter(paid)) if len(paid) == 1 and "rewards" not in options.key_names else None)
    return replace(
        options,
        observations=[seen.get(name, name) for name in options.observations or seen],
        actions=actions or list(done.values()),
        reward=reward and paid.get(reward, reward),
    )
