"""The logs under a folder, with the split and the unit of each."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from contextual_envs.logs.formats import ARRAYS, TABLES, lerobot
from contextual_envs.logs.names import role_in_name
from contextual_envs.logs.notes import Notes, listed
from contextual_envs.logs.options import Options
from contextual_envs.plumbing.errors import UsageError, not_one_of
from contextual_envs.splits import SPLITS

NO_LOGS = (".pkl", ".pickle", ".xlsx", ".xls", ".ods", ".gz", ".zip", ".bz2", ".xz", ".zst", ".npy", ".pth")
ADVICE = (
    "Unpack archives, and give CSV, Parquet, .npz or HDF5 files, or the folder of a log's .npy or goal_idx* parts. "
    "Pickles are never loaded; docs/importing.md shows how to convert them."
)
SPLIT_WORDS = {*SPLITS, "training", "valid", "validation", "test", "testing", "eval", "evaluation", "heldout"}


class LogFile(NamedTuple):
    paths: tuple[Path, ...]  # a file, a folder in some format, or tables to be joined
    split: str
    unit: Path  # the file or folder that is its unit, unless a column names the units


def natural(name: str) -> tuple[str, str]:
    """A key that puts task2 before Task10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def log_files(logs: Path, options: Options, notes: Notes) -> list[LogFile]:
    """In the order of their splits, and then of their names."""
    if logs.is_file():
        if logs.suffix.lower() in NO_LOGS:
            raise UsageError(f"Cannot import {logs}. {ADVICE}")
        return [LogFile((logs,), "train", logs)]
    present = {path.suffix.lower() for depth in ("", "*/", "*/*/") for path in logs.glob(f"{depth}[!.]*")}
    # A table beside arrays is usually a training curve, unless columns were asked for.
    wants_tables = bool(options.observations) or not present & {*ARRAYS, ".npy"}
    ignored: list[Path] = []
    paths = list(_within(logs, TABLES if wants_tables and present & {*TABLES} else ARRAYS, ignored, frozenset()))
    found = sorted(_placed(logs, _joined(paths, options, ignored), options), key=lambda file: SPLITS.index(file.split))
    if not any(file.split == "train" for file in found):
        raise UsageError(f"{logs} has no training tasks, loose or in train/. {ADVICE}")
    unit, count = Counter(file.unit for file in found).most_common(1)[0]
    if count > 1 and not (options.task or options.task_folders):
        raise UsageError(
            f"{unit} holds {count} logs. If they are all of one task, give --task-folders, or --join if each has "
            f"only some of its columns. If each is a task, put them in the folder of a split: {', '.join(SPLITS)}."
        )
    if ignored:
        notes.say(logs, f"These are not read: {listed(path.relative_to(logs).as_posix() for path in ignored)}.")
    return found


def _within(folder: Path, suffixes: Collection[str], ignored: list[Path], above: frozenset[Path]) -> Iterator[Path]:
    entries, above = sorted(folder.glob("[!.]*"), key=lambda path: natural(path.name)), above | {folder.resolve()}
    parts = [path for path in entries if path.suffix == ".npy" and not path.match("trj_*")]  # those hold pickles
    is_npy_log = suffixes is ARRAYS and len(parts) > 1 and not any(path.suffix.lower() in ARRAYS for path in entries)
    if is_npy_log or lerobot.files(folder):
        yield folder
        return
    for path in entries:
        if path.is_dir() and not path.name.startswith("_") and path.resolve() not in above:  # links may form a loop
            yield from _within(path, suffixes, ignored, above)
        elif not path.is_dir() and path.suffix.lower() in suffixes:
            yield path
        else:
            ignored.append(path)


def _joined(paths: list[Path], options: Options, ignored: list[Path]) -> dict[Path, tuple[Path, ...]]:
    """Each log's files, under a path that stands for them. observations_a.csv and actions_a.csv are the log a."""
    groups: dict[Path, dict[str | None, Path]] = defaultdict(dict)
    for path in (path for path in paths if path.suffix.lower() in TABLES):
        role, rest = (path.name, "") if options.join else role_in_name(path)
        groups[path.parent / rest][role] = path
    whole = {name: each for name, each in groups.items() if options.join or {"observations", "actions"} <= each.keys()}
    name_of = {path: name for name, group in whole.items() for path in group.values()}
    logs: dict[Path, tuple[Path, ...]] = {}
    for path in paths:
        if path in name_of:
            logs[name_of[path]] = (*logs.get(name_of[path], ()), path)
        elif {path.parent, path.parent / path.stem.partition("_")[2]} & whole.keys():  # such as kpis_a.csv
            ignored.append(path)
        else:
            logs[path] = (path,)
    return logs


def _placed(folder: Path, logs: dict[Path, tuple[Path, ...]], options: Options) -> Iterator[LogFile]:
    tops = [folder.joinpath(*name.relative_to(folder).parts[:1]) for name in logs]
    inner = [top for top in tops if top != folder and top.is_dir()]
    split = next((top for top in inner if top.name.lower() in SPLIT_WORDS), None)
    is_by_split = split is None and folder not in tops and _are_named_as_splits(tops)
    is_one_unit = options.task_folders and not (inner or is_by_split)
    for (name, paths), top in zip(logs.items(), tops, strict=True):
        if split is None:
            yield LogFile(paths, top.stem.lower() if is_by_split else "train", folder if is_one_unit else top)
        elif top == folder or not top.is_dir():
            raise UsageError(f"{folder} has task files both in itself and in {split.name}/. Put all in split folders.")
        elif top.name.lower() not in SPLITS:
            raise not_one_of("split folder", top.name, SPLITS)
        else:
            yield LogFile(paths, top.name.lower(), top.joinpath(*name.relative_to(top).parts[:1]))


def _are_named_as_splits(entries: list[Path]) -> bool:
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
