"""Reading the cells of a CSV file as text, as programs and spreadsheets save it."""

import codecs
import contextlib
import csv
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from contextual_envs.logs.cells import DATE_AND_TIME
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.roles import plain
from contextual_envs.plumbing.errors import UsageError

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 100
LONGEST_LINE = 100_000


class CsvFile:
    """Its header is the first row that names most of the `wanted` columns. Rows are numbered as in a spreadsheet."""

    def __init__(self, path: Path, wanted: Sequence[str], encoding: str | None, notes: Notes) -> None:
        self.path, self._notes = path, notes
        with path.open("rb") as file:
            self._encoding = encoding or json.detect_encoding(file.read(4))
        with path.open(encoding=self._encoding, errors="replace", newline="") as file:
            lines = [file.readline(LONGEST_LINE).lstrip("\ufeff") for _ in range(2 * MOST_TITLE_ROWS)]
        if not any(line.strip() for line in lines):
            raise UsageError(f"{path} is empty. Remove it.")
        keys = set(map(plain, wanted))
        best = (-1, 0)
        for line, mark in itertools.product(range(MOST_TITLE_ROWS), DELIMITERS):
            names, length = _row(lines[line:], mark)
            if (score := (len(keys.intersection(map(plain, names))), len(names))) > best:
                best, self.names, self.delimiter = score, names, mark
                title, self._head_lines = lines[:line], line + length
            if best[0] == len(keys):
                break
        if best[0] < len(keys) and "\ufffd" in "".join(self.names):
            raise self._not_text()
        self._header_row = 1
        while title:
            title, self._header_row = title[_row(title, self.delimiter)[1] :], self._header_row + 1
        notes.say(path, "Rows above the header are skipped ({} in all).", self._header_row - 1)
        first, _ = _row(lines[self._head_lines :], self.delimiter)
        self.clocks = [name for name, cell in zip(self.names, first, strict=False) if DATE_AND_TIME.match(cell)]

    def cells(self, names: Sequence[str]) -> tuple[dict[str, pa.ChunkedArray], np.ndarray]:
        """Those columns, without spaces around their cells, and each row's number. Wholly empty rows are left out."""
        keys = {name: str(self.names.index(name)) for name in names}
        table, numbers = self._read(list(keys.values()))
        if len(table) and self._lines() - self._head_lines > numbers[-1] - self._header_row:
            self._refuse_swallowed_rows()
        is_empty, skipped = _are_empty(table), numbers[-1] - self._header_row - len(table) if len(table) else 0
        if is_empty.any():
            # Only the other columns can tell an empty row from one whose readings are missing.
            is_empty &= _are_empty(self._read([])[0])
            table, numbers = table.filter(~is_empty), numbers[~is_empty]
        self._notes.say(self.path, "Empty rows are skipped ({} in all).", is_empty.sum() + skipped)
        return {name: pc.utf8_trim_whitespace(table[key]) for name, key in keys.items()}, numbers

    def _lines(self) -> int:
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            count, block = 0, ""
            for block in iter(lambda: file.read(2**20), ""):
                count += block.count("\n")
        return count + (not block.endswith("\n"))

    def _refuse_swallowed_rows(self) -> None:
        """A stray quotation mark makes one cell of all the rows up to the next mark."""
        table, numbers = self._read([])
        for name, column in zip(self.names, table.columns, strict=True):
            breaks = pc.count_substring_regex(pc.utf8_rtrim_whitespace(column), r"[\r\n]+").to_numpy()
            marks = pc.count_substring(column, self.delimiter).to_numpy()
            if (has_rows := (breaks > 0) & (marks >= breaks * (len(self.names) - 1))).any():
                raise UsageError(
                    f"{self.path}: column {name!r} opens a quotation mark in row {numbers[has_rows.argmax()]}, "
                    "which takes in the rows after it. Close or remove that mark."
                )

    def _read(self, included: list[str]) -> tuple[pa.Table, np.ndarray]:
        keys, skipped, ragged = list(map(str, range(len(self.names)))), [], []
        shift = self._head_lines - self._header_row  # Arrow numbers the rows that it skips by their lines

        def uneven(row: Any) -> str:
            is_empty = not row.text.strip(f' \t\x1a"{self.delimiter}')
            skipped.append(row.number - shift) if is_empty else ragged.append(row)
            return "skip" if is_empty else "error"

        # Under the name utf-8, Arrow would hand bytes that are not text to `uneven`, which cannot report them.
        encoding = "utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding
        try:
            table = pyarrow.csv.read_csv(
                self.path,
                # Rows have numbers only when one thread reads them.
                pyarrow.csv.ReadOptions(
                    use_threads=False, skip_rows=self._head_lines, column_names=keys, encoding=encoding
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
                row, advice = ragged[0], "Mend or remove that row."
                if row.actual_columns > len(keys) and not row.text[-1:].strip(self.delimiter):
                    advice = f"If every row ends in {self.delimiter!r}, end the header so too."
                elif row.actual_columns > len(keys) and self.delimiter == ",":
                    advice += " If numbers have decimal commas, save the file with ; between its cells."
                raise UsageError(
                    f"{self.path}: Row {row.number - shift} has {row.actual_columns} cells, and the header has "
                    f"{len(keys)}: {row.text[:60]!r}. {advice}"
                ) from None
            if isinstance(error, UnicodeError):
                raise self._not_text() from None
            raise UsageError(f"{self.path} has no rows that can be read as CSV ({error!s:.100}). Check it.") from error
        numbers = self._header_row + 1 + np.arange(len(table) + len(skipped))
        return table, numbers[~np.isin(numbers, skipped)][: len(table)]

    def _not_text(self) -> UsageError:
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            line = next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
        return UsageError(
            f"{self.path}: Line {line} is not {self._encoding.upper()} text. "
            "Save the file as UTF-8, or give its --encoding, such as cp1252."
        )


def _row(lines: list[str], delimiter: str) -> tuple[list[str], int]:
    """The first row's cells, and how many lines it takes. A quoted cell may hold line breaks."""
    reader, cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), []
    with contextlib.suppress(csv.Error):  # a quotation that never ends
        cells = next(reader, [])
    return [cell.strip() for cell in cells], reader.line_num


def _are_empty(table: pa.Table) -> np.ndarray:
    is_empty = np.ones(len(table), bool)
    for column in table.columns:
        if is_empty.any():
            is_empty &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    return is_empty
