"""Reading the cells of a CSV file as text, as programs and spreadsheets save it."""

import codecs
import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from contextual_envs.datasets.logs.notes import Notes
from contextual_envs.datasets.logs.roles import plain
from contextual_envs.plumbing.errors import UsageError

DELIMITERS = ",;\t|"
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")
MOST_TITLE_ROWS = 100
LONGEST_LINE = 100_000


class CsvFile:
    """Its header is the first row that names most of the `wanted` columns. Rows are numbered as in a spreadsheet."""

    def __init__(self, path: Path, wanted: Sequence[str], encoding: str | None, notes: Notes) -> None:
        self.path, self._notes = path, notes
        with path.open("rb") as file:
            self._encoding = encoding or json.detect_encoding(file.read(4))
        with path.open(encoding=self._encoding, errors="replace", newline="") as file:
            lines = [file.readline(LONGEST_LINE).lstrip("\ufeff") for _ in range(MOST_TITLE_ROWS)]
        if not any(line.strip() for line in lines):
            raise UsageError(f"{path} is empty. Remove it.")
        keys = set(map(plain, wanted))
        candidates = ((line, row, mark) for row, line in enumerate(lines) for mark in DELIMITERS)
        best = (-1, 0)
        for line, row, mark in candidates:
            names = [name.strip() for name in next(csv.reader([line], delimiter=mark, skipinitialspace=True))]
            if (score := (len(keys.intersection(map(plain, names))), len(names))) > best:
                best, self.names, self._title_rows, self.delimiter = score, names, row, mark
            if best[0] == len(keys):
                break
        if best[0] < len(keys) and "\ufffd" in "".join(self.names):
            raise self._not_text()
        notes.say(path, "Rows above the header are skipped ({} in all).", self._title_rows)
        first = next(csv.reader([*lines, ""][self._title_rows + 1 :][:1], delimiter=self.delimiter))
        self.clocks = [name for name, cell in zip(self.names, first, strict=False) if ISO_TIME.match(cell.strip())]

    def cells(self, names: Sequence[str]) -> tuple[dict[str, pa.ChunkedArray], np.ndarray]:
        """Those columns, without spaces around their cells, and each row's number. Wholly empty rows are left out."""
        keys = {name: str(self.names.index(name)) for name in names}
        table, numbers = self._read(list(keys.values()))
        is_empty, skipped = _are_empty(table), numbers[-1] - self._title_rows - 1 - len(table) if len(table) else 0
        if is_empty.any():
            # Only the other columns can tell an empty row from one whose readings are missing.
            is_empty &= _are_empty(self._read([])[0])
            table, numbers = table.filter(~is_empty), numbers[~is_empty]
        self._notes.say(self.path, "Empty rows are skipped ({} in all).", is_empty.sum() + skipped)
        return {name: table[key] for name, key in keys.items()}, numbers

    def _read(self, included: list[str]) -> tuple[pa.Table, np.ndarray]:
        keys, skipped, ragged = list(map(str, range(len(self.names)))), [], []

        def uneven(row: Any) -> str:
            is_empty = not row.text.strip(f' \t\x1a"{self.delimiter}')
            skipped.append(row.number) if is_empty else ragged.append(row)
            return "skip" if is_empty else "error"

        # Under the name utf-8, Arrow would hand bytes that are not text to `uneven`, which cannot report them.
        encoding = "utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding
        try:
            table = pyarrow.csv.read_csv(
                self.path,
                # Rows have numbers only when one thread reads them.
                pyarrow.csv.ReadOptions(
                    use_threads=False, skip_rows=self._title_rows + 1, column_names=keys, encoding=encoding
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=uneven,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), include_columns=included),
            )
        except (pa.ArrowInvalid, UnicodeError) as error:
            if ragged:
                raise UsageError(
                    f"{self.path}: Row {ragged[0].number} has {ragged[0].actual_columns} cells, and the header has "
                    f"{len(keys)}: {ragged[0].text[:60]!r}. Mend or remove that row."
                ) from None
            if isinstance(error, UnicodeError):
                raise self._not_text() from None
            raise UsageError(f"{self.path} has no rows that can be read as CSV ({error!s:.100}). Check it.") from error
        numbers = self._title_rows + 2 + np.arange(len(table) + len(skipped))
        trimmed = [pc.utf8_trim_whitespace(column) for column in table.columns]
        return pa.table(trimmed, table.column_names), numbers[~np.isin(numbers, skipped)][: len(table)]

    def _not_text(self) -> UsageError:
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            line = next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
        return UsageError(
            f"{self.path}: Line {line} is not {self._encoding.upper()} text. "
            "Save the file as UTF-8, or give its --encoding, such as cp1252."
        )


def _are_empty(table: pa.Table) -> np.ndarray:
    is_empty = np.ones(len(table), bool)
    for column in table.columns:
        if is_empty.any():
            is_empty &= pc.equal(column, "").to_numpy()
    return is_empty
