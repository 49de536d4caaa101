"""The reader of CSV files, as programs and spreadsheets save them."""

import contextlib
import csv
import itertools
import json
import operator
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contextual_envs.logs.formats.cells import DATE_AND_TIME, Cells
from contextual_envs.logs.names import plain
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options
from contextual_envs.plumbing.errors import UsageError

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 100
ROWS_AT_ONCE = 2048
BLANKS = " \t\r\n\u00a0\ufeff\x1a"


class CsvFile(Cells):
    """Its header is the first row that names most of the wanted columns. Rows are numbered as in a spreadsheet."""

    def __init__(self, path: Path, wanted: Sequence[str], options: Options, notes: Notes) -> None:
        super().__init__(path, options, notes)
        with path.open("rb") as file:
            self._path, self._encoding = path, options.encoding or json.detect_encoding(file.read(4))
        keys, best = set(map(plain, wanted)), (0, 0)
        for delimiter, number, names, following in self._candidates():
            if any(names) and (score := (len(keys.intersection(map(plain, names))), len(names))) > best:
                best, self.names, self.delimiter, self._header = score, names, delimiter, number
                self.clocks = [name for name, cell in zip(names, following, strict=False) if DATE_AND_TIME.match(cell)]
            if 0 < len(keys) == best[0]:
                break
        if not any(best):
            raise UsageError(f"{path} is empty. Remove it.")

    def _candidates(self) -> Iterator[tuple[str, int, list[str], list[str]]]:
        """Each way to read a header: a delimiter, a row's number, its cells, and those of the next row."""
        for delimiter in DELIMITERS:
            rows: list[list[str]] = []
            with contextlib.suppress(csv.Error):
                rows.extend(itertools.islice(self._rows(delimiter), MOST_TITLE_ROWS))
            for number, (row, following) in enumerate(itertools.pairwise([*rows, []]), 1):
                yield delimiter, number, [cell.strip(BLANKS) for cell in row], following

    def read(self, names: Sequence[str]) -> tuple[dict[str, pa.ChunkedArray], np.ndarray]:
        places = {name: place for place, name in enumerate(self.names)}
        chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
        rows = self._body(numbers := array("q"))
        while batch := list(itertools.islice(rows, ROWS_AT_ONCE)):
            for name, own in chunks.items():
                cells = list(map(operator.itemgetter(places[name]), batch))
                own.append(pc.utf8_trim_whitespace(pa.array(cells, pa.string())))
        return {name: pa.chunked_array(own, pa.string()) for name, own in chunks.items()}, np.array(numbers)

    def _body(self, numbers: "array[int]") -> Iterator[list[str]]:
        """The rows below the header that are not empty. Each one's number is added to `numbers`."""
        number = self._header
        try:
            for number, row in itertools.islice(enumerate(self._rows(self.delimiter), 1), self._header, None):
                if not (text := "".join(row).strip(BLANKS)):
                    continue
                if len(row) != len(self.names) or "\n" in text or "\r" in text:
                    self._check_shape(row, number)
                numbers.append(number)
                yield row
        except csv.Error:  # a cell of over 128 KiB
            raise self._open_quotation("A cell", number + 1) from None
        self.notes.say(self.place, "Rows above the header are skipped ({} in all).", self._header - 1)
        self.notes.say(self.place, "Empty rows are skipped ({} in all).", number - self._header - len(numbers))

    def _rows(self, delimiter: str) -> Iterator[list[str]]:
        try:
            with self._path.open(encoding=self._encoding, newline="") as file:
                yield from csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        except UnicodeError:
            with self._path.open(encoding=self._encoding, errors="replace") as file:
                line = next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
            raise UsageError(
                f"{self.place}: Line {line} is not {self._encoding.upper()} text. "
                "Save the file as UTF-8, or give its --encoding, such as cp1252."
            ) from None

    def _check_shape(self, row: list[str], number: int) -> None:
        """A cell may hold line breaks, but a stray quotation mark makes one cell of all the rows up to the next."""
        extra = len(row) - len(self.names)
        for name, cell in zip(self.names, row, strict=False):
            breaks = len(re.findall(r"[\r\n]+", cell.rstrip()))
            if breaks > 0 and (extra or cell.count(self.delimiter) >= breaks * (len(self.names) - 1)):
                raise self._open_quotation(f"column {name!r}", number)
        if extra:
            raise UsageError(
                f"{self.place}: Row {number} has {len(row)} cells, and the header has {len(self.names)}: "
                f"{self.delimiter.join(row)[:60]!r}. Give both as many. With decimal commas, put ; between cells."
            )

    def _open_quotation(self, cell: str, number: int) -> UsageError:
        return UsageError(
            f"{self.place}: {cell} opens a quotation mark in row {number}, which takes in the rows after it. "
            "Close or remove that mark."
        )
