"""Finding the log files under a folder, with the split and the unit of each."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from contextual_envs.logs.notes import Notes, listed
from contextual_envs.logs.options import Options
from contextual_envs.plumbing.errors import UsageError, not_one_of
from contextual_envs.splits import SPLITS

ARRAY_SUFFIXES = (".npz", ".h5", ".hdf5")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")
ADVICE = dict.fromkeys((".pkl", ".pickle"), "Pickles are never loaded; docs/importing.md shows how to convert them.")
ADVICE |= dict.fromkeys((".xlsx", ".xls", ".ods"), "Save each sheet as CSV.")
ADVICE |= dict.fromkeys((".gz", ".zip", ".bz2", ".xz", ".zst"), "Unpack it first.")
SPLIT_WORDS = {*SPLITS, "training", "valid", "validation", "test", "testing", "eval", "evaluation", "heldout"}


class LogFile(NamedTuple):
    path: Path  # a file, or a folder with one .npy file for each key
    split: str
    unit: str  # unless a column names the units


def natural(name: str) -> tuple[str, str]:
    """A key that puts task2 before Task10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def is_table(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in (*ARRAY_SUFFIXES, ".npy", ".pth")


def log_files(logs: Path, options: Options, notes: Notes) -> list[LogFile]:
    """In the order of their splits, and then of their names."""
    if logs.is_file():
        if advice := ADVICE.get(logs.suffix.lower()):
            raise UsageError(f"Cannot import {logs}. {advice}")
        return [LogFile(logs, "train", logs.stem)]
    finder = _Finder(logs, options)
    found = sorted(finder.all_files(), key=lambda file: SPLITS.index(file.split))
    if not any(file.split == "train" for file in found):
        advice = next((ADVICE[suffix] for path in finder.ignored if (suffix := path.suffix.lower()) in ADVICE), "")
        raise UsageError(
            f"{logs} has no training tasks. It needs CSV, Parquet, .npz or HDF5 files, loose or in train/, "
            f"or goal_idx*/dataset.pth. {advice}".strip()
        )
    if finder.suffixes == TABLE_SUFFIXES:
        _refuse_two_formats(found)
    if finder.ignored:
        notes.say(logs, f"These are not read: {listed(path.relative_to(logs).as_posix() for path in finder.ignored)}.")
    return found


def _refuse_two_formats(files: list[LogFile]) -> None:
    """A table saved in two formats would be two units, and one of them might be held out."""
    first: dict[Path, Path] = {}
    for path in (file.path for file in files):
        if (other := first.setdefault(path.with_suffix(""), path)) != path:
            raise UsageError(f"{other} and {path.name} seem to be one log. Remove one, or rename it if they differ.")


class _Finder:
    def __init__(self, logs: Path, options: Options) -> None:
        self.logs, self.options = logs, options
        self.ignored: dict[Path, None] = {}
        suffixes = {path.suffix.lower() for depth in ("", "*/", "*/*/") for path in logs.glob(f"{depth}[!.]*")}
        # A table beside arrays is usually a training curve, unless columns were asked for.
        wants_tables = bool(options.observations) or not suffixes & {*ARRAY_SUFFIXES, ".npy"}
        self.suffixes = TABLE_SUFFIXES if wants_tables and suffixes & {*TABLE_SUFFIXES} else ARRAY_SUFFIXES

    def all_files(self) -> Iterator[LogFile]:
        if self._holds_keys(self.logs):
            yield LogFile(self.logs, "train", self.logs.resolve().name)
            return
        entries = self._entries(self.logs)
        folders = [entry for entry in entries if entry.is_dir() and entry.name.lower() in SPLIT_WORDS]
        if not folders:
            is_by_split = self._are_named_as_splits(entries)
            for entry in entries:
                yield from self._unit(entry, entry.stem.lower() if is_by_split else "train")
            return
        for entry in entries:
            if entry.is_file():
                raise UsageError(
                    f"{self.logs} has task files both in itself and in {folders[0].name}/. Put all in split folders."
                )
            if (split := entry.name.lower()) not in SPLITS:
                raise not_one_of("split folder", entry.name, SPLITS)
            for unit in [entry] if self._holds_keys(entry) else self._entries(entry):
                yield from self._unit(unit, split)

    def _entries(self, folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
        """Its log files, and the folders that hold some."""
        entries = []
        for path in sorted(folder.glob("[!.]*"), key=lambda path: natural(path.name)):
            if path.is_dir():
                is_new = path.resolve() not in (seen := above | {folder.resolve()})  # links may form a loop
                if path.name.startswith("_") or not is_new:
                    self.ignored[path] = None
                elif self._holds_keys(path) or self._entries(path, seen):
                    entries.append(path)
            elif path.suffix.lower() in self.suffixes:
                entries.append(path)
            else:
                self.ignored[path] = None
        return entries

    def _holds_keys(self, folder: Path) -> bool:
        if self.suffixes != ARRAY_SUFFIXES or any(path.suffix.lower() in self.suffixes for path in folder.iterdir()):
            return False
        return sum(1 for _ in folder.glob("[!.]*.npy")) > 1 or any(folder.glob("trj_*.npy"))

    def _unit(self, entry: Path, split: str) -> Iterator[LogFile]:
        if entry.is_file() or self._holds_keys(entry):
            yield LogFile(entry, split, entry.stem if entry.is_file() else entry.name)
            return
        files = list(self._within(entry))
        if len(files) > 1 and not (self.options.task or self.options.task_folders):
            raise UsageError(
                f"{entry} holds {len(files)} logs. If they are all of one task, give --task-folders. "
                f"If each is a task, put them in the folder of a split: {', '.join(SPLITS)}."
            )
        yield from (LogFile(file, split, entry.name) for file in files)

    def _within(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        for entry in self._entries(folder, above):
            if entry.is_file() or self._holds_keys(entry):
                yield entry
            else:
                yield from self._within(entry, above | {folder.resolve()})

    def _are_named_as_splits(self, entries: list[Path]) -> bool:
        """Names that only hint at several splits are refused, since held-out data must never be trained on."""
        if all(entry.stem.lower() in SPLITS for entry in entries):
            return True
        words = {entry: SPLIT_WORDS & set(re.findall("[a-z]+", entry.stem.lower())) for entry in entries}
        shared = set.intersection(*words.values())
        # As a part of a name, "id" is mostly short for identifier.
        odd = (entry for entry in entries if words[entry] - shared - {"train", "training", "id"} or entry.stem == "id")
        if held_out := next(odd, None):
            raise UsageError(
                f"{held_out} is named like held-out data, but loose files are all trained on. "
                f"Put each file in the folder of its split: {', '.join(SPLITS)}."
            )
        return False
