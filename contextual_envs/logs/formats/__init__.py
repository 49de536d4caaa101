"""One reader for each format. To add one, write something that gives a `Source`, and choose it here."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from contextual_envs.errors import require
from contextual_envs.logs.formats import array_files, lerobot
from contextual_envs.logs.formats.joined_tables import JoinedTables
from contextual_envs.logs.formats.source import Source
from contextual_envs.logs.names import USUAL_NAMES
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options

ARRAYS = {".npz": array_files.npz, ".h5": array_files.hdf5, ".hdf5": array_files.hdf5}
PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", *PARQUET)


def read(paths: Sequence[Path], options: Options, notes: Notes) -> Iterator[Source]:
    """The sources in one log, which is a file, a folder, or several tables with some of the columns each."""
    path = paths[0]
    if len(paths) > 1:
        clocks = [options.time] if options.time else USUAL_NAMES["time"]
        yield JoinedTables({each: _table(each, clocks, options, notes) for each in paths}, options, notes)
    elif files := lerobot.files(path):
        yield from (_table(file, (), options, notes) for file in files)
    elif reader := array_files.npy_folder if path.is_dir() else ARRAYS.get(path.suffix.lower()):
        yield from reader(path, options)
    else:
        wanted = [*options.observations, *options.action_names, *options.key_names.get("rewards", ())]
        yield _table(path, wanted, options, notes)


def _table(path: Path, wanted: Sequence[str], options: Options, notes: Notes) -> Source:
    """A file with an unknown suffix is taken for CSV."""
    require("pyarrow", "arrow", "Reading CSV and Parquet")
    from contextual_envs.logs.formats.csv_files import CsvFile
    from contextual_envs.logs.formats.parquet_files import ParquetFile

    return (
        ParquetFile(path, options, notes) if path.suffix.lower() in PARQUET else CsvFile(path, wanted, options, notes)
    )
