"""Named columns with equally many rows, each in its own type."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Table:
    """Columns of one type lie side by side in one block, so that a single look-up fetches them all."""

    blocks: dict[torch.dtype, Tensor]  # (row, entry)
    places: dict[str, tuple[torch.dtype, int | slice]]  # each column's block, and its entries there

    @classmethod
    def of(cls, **columns: Tensor) -> Self:
        """Copies of columns that are (row,) or (row, entry)."""
        parts: dict[torch.dtype, list[Tensor]] = {column.dtype: [] for column in columns.values()}
        places: dict[str, tuple[torch.dtype, int | slice]] = {}
        for name, column in columns.items():
            first = sum(part.shape[1] for part in parts[column.dtype])
            places[name] = column.dtype, first if column.ndim == 1 else slice(first, first + column.shape[1])
            parts[column.dtype].append(column.reshape(len(column), -1))
        return cls({dtype: torch.cat(each, 1) for dtype, each in parts.items()}, places)

    def __len__(self) -> int:
        return len(next(iter(self.blocks.values())))

    def __getitem__(self, name: str) -> Tensor:
        """A view, which may be written to."""
        dtype, entries = self.places[name]
        return self.blocks[dtype][..., entries]

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks.values())

    def at(self, rows: Tensor) -> "Table":
        """Those rows, with the axes of `rows` in front."""
        return Table({dtype: torch.embedding(block, rows) for dtype, block in self.blocks.items()}, self.places)

    def joined(self, start: int, stop: int, dtype: torch.dtype) -> Tensor:
        """(row, entry): every column of those rows, in order and in one type. It may be a view."""
        if list(self.blocks) == [dtype]:
            return self.blocks[dtype][start:stop]
        return torch.column_stack([self[name][start:stop].to(dtype) for name in self.places])

    def to(self, device: torch.device) -> "Table":
        return Table({dtype: block.to(device) for dtype, block in self.blocks.items()}, self.places)
