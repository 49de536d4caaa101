"""The reader of Parquet files."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from contextual_envs.logs.formats.cells import Cells
from contextual_envs.logs.formats.source import readable, refuse_without_memory
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options


class ParquetFile(Cells):
    """Rows are numbered from 0."""

    def __init__(self, path: Path, options: Options, notes: Notes) -> None:
        super().__init__(path, options, notes)
        with readable(path):
            schema = pyarrow.parquet.read_schema(path)
            self.names, self.clocks = schema.names, [each.name for each in schema if pa.types.is_timestamp(each.type)]

    def read(self, names: Sequence[str]) -> tuple[list[pa.ChunkedArray], np.ndarray]:
        with readable(self.place), pyarrow.parquet.ParquetFile(self.place) as file:
            refuse_without_memory(self.place, 8 * len(names) * file.metadata.num_rows)
            table = file.read(list(names), use_threads=False)
            table.validate(full=True)
            columns = (table[name] for name in names)
            decoded = [
                each.cast(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in columns
            ]
        return decoded, np.arange(len(table))
