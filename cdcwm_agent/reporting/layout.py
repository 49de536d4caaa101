"""Cutting a table into blocks that fit a page, however many methods and benchmarks it has."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from cdcwm_agent.reporting.tables import ABSENT, Cell, Table, papers_heading

MOST_COLUMNS = 5


class Block(NamedTuple):
    header: list[str]
    rows: list[list[Cell]]
    papers_rows: set[int]


class _Column(NamedTuple):
    """One benchmark, with a cell for each method."""

    heading: str
    ours: list[Cell]
    papers: list[Cell]


def blocks(table: Table) -> list[Block]:
    """Methods become rows. Benchmarks share a block if the same methods ran on them, so that no block has gaps."""
    if not table.has_method_columns:
        return [Block(table.header, table.rows, table.papers_rows)]
    alike = defaultdict(list)
    for column in _columns(table):
        alike[tuple(index for index, cell in enumerate(column.ours) if cell != ABSENT)].append(column)
    parts = []
    for methods, columns in alike.items():
        width = math.ceil(len(columns) / math.ceil(len(columns) / MOST_COLUMNS))
        names = {index: table.header[1 + index] for index in methods}
        parts += [_block(names, columns[first : first + width]) for first in range(0, len(columns), width)]
    return parts


def _columns(table: Table) -> Iterator[_Column]:
    for index, (heading, *cells) in enumerate(table.rows):
        if index not in table.papers_rows:
            papers = table.rows[index + 1][1:] if index + 1 in table.papers_rows else [Cell()] * len(cells)
            yield _Column(heading.text, cells, papers)


def _block(names: dict[int, str], columns: list[_Column]) -> Block:
    block = Block(["Method", *(column.heading for column in columns)], [], set())
    for index, name in names.items():
        block.rows.append([Cell(name), *(column.ours[index] for column in columns)])
        papers = [column.papers[index] for column in columns]
        if any(cell.text for cell in papers):
            block.papers_rows.add(len(block.rows))
            block.rows.append([papers_heading(papers), *papers])
    return block
