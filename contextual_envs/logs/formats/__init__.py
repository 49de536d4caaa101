"""One reader for each format. To add one, write a function that yields a `Source`, and give it a suffix here."""

from collections.abc import Iterator
from pathlib import Path

from contextual_envs.errors import require
from contextual_envs.logs.formats import array_files
from contextual_envs.logs.formats.source import Source
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options

ARRAYS = {".npz": array_files.npz, ".h5": array_files.hdf5, ".hdf5": array_files.hdf5}
PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", *PARQUET)


def read(path: Path, options: Options, notes: Notes) -> Iterator[Source]:
    """A file with any other suffix is taken for CSV."""
    if reader := array_files.npy_folder if path.is_dir() else ARRAYS.get(path.suffix.lower()):
        yield from reader(path, options)
        return
    require("pyarrow", "arrow", "Reading CSV and Parquet")
    from contextual_envs.logs.formats import csv_files, parquet_files

    yield (parquet_files.ParquetFile if path.suffix.lower() in PARQUET else csv_files.CsvFile)(path, options, notes)
