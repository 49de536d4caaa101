"""The units of an import: reading each one's steps, and giving it a split and a dataset."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contextual_envs.datasets import storage
from contextual_envs.episodes import MOST_EPISODES
from contextual_envs.logs.checks import resets
from contextual_envs.logs.checks.clocks import Clocks
from contextual_envs.logs.episodes import Cut
from contextual_envs.logs.folders import LogFile, natural
from contextual_envs.logs.notes import Notes, listed
from contextual_envs.logs.options import Options
from contextual_envs.logs.order import ordered
from contextual_envs.logs.spaces import Survey
from contextual_envs.logs.spool import Spool
from contextual_envs.logs.table import Table
from contextual_envs.plumbing.errors import UsageError
from contextual_envs.splits import SPLITS

LONGEST_NAME = 60
MOST_NAME_BYTES = 200  # file systems allow 255, and a draft's name is longer


@dataclass
class Unit:
    name: str
    split: str
    files: list[Path] = field(default_factory=list)
    tickets: dict[int, Path] = field(default_factory=dict)  # of its steps in the spool, each with its file
    episodes: int = 0
    steps: int = 0


def gathered(
    files: Sequence[LogFile],
    read: Callable[[Path], Iterable[tuple[str | None, Table]]],
    options: Options,
    survey: Survey,
    spool: Spool,
    notes: Notes,
) -> list[Unit]:
    """Check every file, and spool its steps. Units are in the order of their splits, and then of their names."""
    units: dict[object, Unit] = {}
    clocks = Clocks(notes)
    for file in files:
        for name, rows in read(file.path):
            key = file.split, name or file.unit
            own = file.unit.stem if file.unit.is_file() else file.unit.name or Path.cwd().name
            unit = units.setdefault(key, Unit(name or own, file.split))
            if len(units) > storage.MOST_TASKS:
                raise UsageError(f"{file.path} brings the tasks to above {storage.MOST_TASKS:,}. Import fewer.")
            resets.check_order(rows := ordered(rows, options, notes), options)
            resets.check(cut := Cut(rows, options, notes), notes)
            _add(unit, file.path, cut, survey, spool)
            clocks.add(key, cut.rows)
            del rows, cut  # before the next file is read
    for unit in units.values():
        if not unit.steps:
            whose = f" for the unit {unit.name!r}" if options.task else ""
            raise UsageError(
                f"{unit.files[0]} has no transition with a known next observation{whose}. "
                "Add next observations, check what ends its episodes, or remove it."
            )
    if not options.task:
        return list(units.values())
    _compare_names(list(units.values()), notes)
    return sorted(units.values(), key=lambda unit: (SPLITS.index(unit.split), natural(unit.name)))


def _add(unit: Unit, path: Path, cut: Cut, survey: Survey, spool: Spool) -> None:
    steps = cut.steps()
    unit.files.append(path)
    unit.episodes, unit.steps = unit.episodes + len(steps.lengths), unit.steps + len(steps.rewards)
    if unit.episodes > MOST_EPISODES:
        raise UsageError(f"{path} has over {MOST_EPISODES:,} episodes. Check its flags, or import fewer.")
    if len(steps.rewards):
        survey.add(cut, steps)
        unit.tickets[spool.put(steps)] = path


def _compare_names(units: list[Unit], notes: Notes) -> None:
    first: dict[str, Unit] = {}
    for unit in units:
        other = first.setdefault(unicodedata.normalize("NFKC", unit.name).casefold(), unit)
        if other.name != unit.name:
            show = (
                ascii if unicodedata.normalize("NFC", unit.name) == unicodedata.normalize("NFC", other.name) else repr
            )
            raise UsageError(
                f"{unit.files[0]} has the unit {show(unit.name)}, and {other.files[0]} has {show(other.name)}. "
                "Spell them alike if they are one unit, and rename one if not."
            )
        if other.split != unit.split:
            notes.say(
                unit.files[0], "It names units that another split has too. If they are the same, none is held out."
            )


def hold_out(units: list[Unit], count: int, logs: Path, notes: Notes) -> None:
    """Move so many to `id`, spread evenly over the order of their names."""
    if any(unit.split != "train" for unit in units):
        raise UsageError(f"{logs} already has held-out units. Leave --held-out out.")
    if count >= len(units):
        raise UsageError(f"--held-out {count} leaves nothing to train on: {logs} has {len(units)} units. Give fewer.")
    chosen = [units[(2 * place + 1) * len(units) // (2 * count)] for place in range(count)]
    for unit in chosen:
        unit.split = "id"
    units.sort(key=lambda unit: unit.split != "train")
    notes.say(logs, f"These units are held out, as the split id: {listed(unit.name for unit in chosen)}.")


def places(units: Sequence[Unit]) -> list[tuple[str, int]]:
    """Each unit's split, and its number within that."""
    return [(split, task) for split, count in Counter(unit.split for unit in units).items() for task in range(count)]


def named_ids(namespace: str, units: Sequence[Unit]) -> list[str]:
    """Ids that spell the units' names as far as Minari allows, and differ even where letter case does not count."""
    ids: dict[str, str] = {}
    encoding = sys.getfilesystemencoding()
    for unit in units:
        spelt = unicodedata.normalize("NFC", unit.name).encode(encoding, "replace").decode(encoding)
        stem = re.sub(r"[^\w-]+", "-", spelt)[:LONGEST_NAME]
        stem = stem.encode()[:MOST_NAME_BYTES].decode(errors="ignore").strip("-") or "unit"
        spellings = (f"{namespace}/{unit.split}/{stem}{f'-{n}' * (n > 1)}-v0" for n in range(1, len(units) + 2))
        name = next(each for each in spellings if each.casefold() not in ids)
        ids[name.casefold()] = name
    return list(ids.values())
