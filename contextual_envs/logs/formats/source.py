"""What every reader gives."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from contextual_envs.logs.options import Options
from contextual_envs.plumbing import room
from contextual_envs.plumbing.errors import ContextualError, UsageError

COPIES_IN_MEMORY = 3  # as read, in order, and as episodes


class Source(ABC):
    """Named columns of equal length, not yet read."""

    place: str  # where they are, for messages
    names: Sequence[str]
    options: Options  # the user's, and what the format itself settles
    row_numbers: np.ndarray  # as the file counts them, once loaded
    is_table = True  # or arrays, where a name is a key and may hold a vector
    is_episode = False  # whether the format shows that an episode ends with the last row
    clocks: Sequence[str] = ()  # the names that hold dates and times
    grid: tuple[int, ...] = ()  # the two leading axes that were flattened, if there were two

    @abstractmethod
    def load(self, columns: dict[str, list[str]]) -> None:
        """Read only these names, which are listed under their roles."""

    @abstractmethod
    def numbers(self, name: str) -> np.ndarray:
        """Floats, with NaN for an empty cell."""

    @abstractmethod
    def labels(self, name: str) -> tuple[np.ndarray, list[str]]:
        """A code for each row, and each code's text."""

    @abstractmethod
    def error(self, name: str, place: int | np.integer, rest: str) -> UsageError:
        """One that names that cell."""

    def times(self, name: str) -> tuple[np.ndarray | None, bool]:
        """Numbers that grow with time, and whether they are dates, in seconds."""
        return None, False


@contextlib.contextmanager
def readable(place: object) -> Iterator[None]:
    """A damaged file can fail in any way inside the library that reads it."""
    try:
        yield
    except (ContextualError, MemoryError):
        raise
    except Exception as error:
        raise UsageError(
            f"Cannot read {place} ({' '.join(str(error).split()):.200}). Save it again; pickles are never loaded."
        ) from error


def refuse_without_memory(place: object, size: int) -> None:
    """A small file may declare or unpack to so much that the system would kill the import."""
    if lacking := room.shortfall(memory=COPIES_IN_MEMORY * size):
        raise UsageError(f"Reading {place} needs {lacking}. Give fewer transitions, or allow more memory.")
