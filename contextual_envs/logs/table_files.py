"""Reading each unit's rows from the named columns of a CSV or Parquet file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from contextual_envs.logs import roles
from contextual_envs.logs.array_files import VECTORS, refuse_without_memory
from contextual_envs.logs.cells import GIVE_FORMAT, Cells
from contextual_envs.logs.csv_files import CsvFile
from contextual_envs.logs.cutting import LARGEST
from contextual_envs.logs.notes import Notes, listed
from contextual_envs.logs.options import Options
from contextual_envs.logs.rows import Rows, flag_bits
from contextual_envs.plumbing.errors import UsageError

ERROR_CODES = (-999, -999.9, -9999, -99999)  # what loggers write for a reading that failed


class ParquetFile:
    """Rows are numbered from 0."""

    delimiter = ""

    def __init__(self, path: Path) -> None:
        self.path = path
        schema = pyarrow.parquet.read_schema(path)
        self.names, self.clocks = schema.names, [field.name for field in schema if pa.types.is_timestamp(field.type)]

    def cells(self, names: Sequence[str]) -> tuple[dict[str, pa.ChunkedArray], np.ndarray]:
        with pyarrow.parquet.ParquetFile(self.path) as file:
            refuse_without_memory(self.path, 8 * len(names) * file.metadata.num_rows)
            table = file.read(list(names), use_threads=False)
        table.validate(full=True)
        return {name: table[name] for name in names}, np.arange(len(table))


def read(path: Path, options: Options, notes: Notes) -> Iterator[tuple[str | None, Rows]]:
    """Each unit's name, if a column gives it, and its rows."""
    rows, codes, units = _all_rows(path, options, notes)
    pa.default_memory_pool().release_unused()
    if codes is None:
        yield None, rows
    elif len(units) == 1:
        yield units[0], rows
    else:
        places = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
        for unit, own in zip(units, places, strict=True):
            yield unit, replace(rows.take(own), source=f"{path}, unit {unit!r}")


def _all_rows(path: Path, options: Options, notes: Notes) -> tuple[Rows, np.ndarray | None, list[str]]:
    wanted = [*options.observations, *options.action_names, *options.key_names.values()]
    try:
        file: CsvFile | ParquetFile
        if path.suffix.lower() in (".parquet", ".pq"):
            file = ParquetFile(path)
        else:
            refuse_without_memory(path, 2 * path.stat().st_size)  # text takes more room than its numbers
            file = CsvFile(path, wanted, options.encoding, notes)
        columns = _columns(file, options, notes)
        cells = Cells(path, *file.cells(list(dict.fromkeys(name for names in columns.values() for name in names))))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError, OSError) as error:
        raise UsageError(f"Cannot read {path} ({' '.join(str(error).split()):.200}). Save it again.") from error
    if not (count := len(cells.row_numbers)):
        raise UsageError(f"{path} has no transitions. Remove it.")
    for name in filter(cells.is_boolean, columns["actions"]):
        raise UsageError(f"{path}: column {name!r} is Boolean, and only continuous actions are supported.")
    numeric = [name for role in (*VECTORS, "rewards") for name in columns[role]]
    cells.settle_decimal(numeric, options.decimal, file.delimiter, notes)
    vectors = {role: np.column_stack(list(map(cells.numbers, columns[role]))) for role in VECTORS if columns[role]}
    rewards = cells.numbers(columns["rewards"][0])
    _refuse_totals(cells, columns["rewards"][0], rewards, vectors["observations"])
    _refuse_averages(cells, columns["rewards"][0], [rewards, *vectors["observations"].T, *vectors["actions"].T])
    for name, values in zip(
        [*columns["rewards"], *columns["observations"]], [rewards, *vectors["observations"].T], strict=True
    ):
        _say_error_codes(cells, name, values, notes)
    is_idle = np.isnan(vectors["actions"]).all(axis=1)
    flags = roles.merged_flags({role: [cells.flags(name, is_idle) for name in columns[role]] for role in roles.FLAGS})
    labels = {role: cells.labels(name) for role in ("task", "episode", "copy") for name in columns[role]}
    codes = {role: found for role, (found, _) in labels.items()}
    units = labels["task"][1] if "task" in labels else []
    if not options.task and len(units) > 1:
        raise UsageError(
            f"{path}: column {columns['task'][0]!r} seems to name several units ({listed(units[:3])}). "
            "Give it as --task, or --ignore it if the file is one task."
        )
    times, is_dated = _times(cells, columns["time"][0], options, notes) if columns["time"] else (None, False)
    rows = Rows(
        str(path),
        vectors["observations"],
        vectors["actions"],
        rewards,
        ends=flag_bits(count, flags),
        numbers=cells.row_numbers,
        next_observations=vectors.get("next_observations"),
        labels=codes.get("episode"),
        copies=codes.get("copy"),
        times=times,
        is_dated=is_dated,
        shows_ends=bool(flags.keys() - {"terminals"}) or "episode" in codes,
        columns=columns | {"labels": columns["episode"], "times": columns["time"]},
    )
    return rows, codes["task"] if options.task else None, units


def _columns(file: CsvFile | ParquetFile, options: Options, notes: Notes) -> dict[str, list[str]]:
    """The columns of each role."""
    path, header = file.path, file.names
    if misplaced := set(VECTORS) & set(options.key_names):
        raise UsageError(
            f"For a table, give --{misplaced.pop().replace('_', '-')} and the columns, in place of --keys."
        )
    if not (options.observations and options.actions and "rewards" in options.key_names):
        raise UsageError(
            f"Name the columns of {path} with --observations A B, --actions NAME:LOW:HIGH and --reward R. "
            f"It has {listed(header)}."
        )
    names = roles.Names(path, header, "column", options, notes)
    given = {"task": options.task, "episode": options.episode, "time": options.time} | options.key_names
    columns = {role: [names.take(name)] for role, name in given.items() if name}
    for role, wanted in zip(
        VECTORS, (options.observations, options.action_names, options.next_observations), strict=True
    ):
        columns[role] = list(map(names.take, wanted))
    if twice := [name for name, count in Counter(columns["observations"] + columns["actions"]).items() if count > 1]:
        raise UsageError(f"{path}: column {twice[0]!r} is named twice in --observations and --actions. Name it once.")
    following = [names.free([f"next_{name}", f"{name}_next"])[:1] for name in columns["observations"]]
    if not columns["next_observations"] and all(following):
        columns["next_observations"] = [names.take(name) for (name,) in following]
        notes.say(path, f"These columns are read as next observations: {listed(columns['next_observations'])}.")
    for role in (*roles.FLAGS, "episode", "copy", "time"):
        columns[role] = columns.get(role) or names.guess(role)
    if not columns["time"] and len(clocks := names.free(file.clocks)) == 1:
        columns["time"] = names.guess("time", clocks)
    names.say_unused()
    if not (columns["time"] or columns["next_observations"]):
        notes.say(path, "The rows are taken to be in order, with none missing. To check that, give --time COLUMN.")
    columns.setdefault("task", names.free(roles.USUAL_NAMES["task"])[:1])
    return columns


def _refuse_totals(cells: Cells, name: str, rewards: np.ndarray, observations: np.ndarray) -> None:
    """A spreadsheet's last row often sums the others."""
    if np.count_nonzero(rewards) > 3 and np.isclose(rewards[-1], rewards[:-1].sum(), rtol=1e-3, atol=0):
        last = observations[-1]
        if (np.isnan(last) | np.isclose(last, observations[:-1].sum(axis=0), rtol=1e-3, atol=0)).all():
            raise cells.error(name, len(rewards) - 1, "which is the sum of the rows above. Remove that row.")


def _refuse_averages(cells: Cells, name: str, columns: list[np.ndarray]) -> None:
    """Or it averages them. A real step is hardly ever so near the mean in every column that varies."""
    if len(cells.row_numbers) < 10:
        return
    varying = 0
    for values in columns:
        if len(above := values[:-1][np.abs(values[:-1]) <= LARGEST]):
            before_last, last = np.abs(values[-2:] - above.mean()) <= 0.01 * above.std() + 1e-9 * abs(above[0])
            if not last:
                return
            varying += not before_last  # a system at rest stays near its mean
    if varying >= 3:
        raise cells.error(name, len(columns[0]) - 1, "which is the average of the rows above. Remove that row.")


def _say_error_codes(cells: Cells, name: str, values: np.ndarray, notes: Notes) -> None:
    is_code = np.isin(values, ERROR_CODES)
    if is_code.any() and not (values[~is_code] < max(ERROR_CODES) / 2).any():
        notes.say(
            f"{cells.path}, column {name!r}, row {cells.row_numbers[is_code.argmax()]}",
            "Values like -999 are kept as readings ({} in all). If they mark failed ones, empty those cells.",
            is_code.sum(),
        )


def _times(cells: Cells, name: str, options: Options, notes: Notes) -> tuple[np.ndarray | None, bool]:
    if (found := cells.times(name, options.time_format)) is None:
        if options.time:
            raise cells.error(name, 0, f"which is neither a number nor an ISO 8601 time. {GIVE_FORMAT}")
        notes.say(cells.path, f"The times in {name!r} cannot be read, so order and gaps are unchecked. {GIVE_FORMAT}")
    return found or (None, False)
