"""Tables and steps waiting on disk until every file has been checked, so that memory holds one unit at a time."""

import os
import pickle
from typing import IO, Generic, TypeVar

Kept = TypeVar("Kept")


class Spool(Generic[Kept]):
    def __init__(self, file: IO[bytes]) -> None:
        """The file is new and has no name, so it holds only what `put` wrote, and a kill leaves nothing."""
        self._file = file

    def put(self, kept: Kept) -> int:
        """Returns the ticket for `get`."""
        ticket = self._file.seek(0, os.SEEK_END)
        pickle.dump(kept, self._file, pickle.HIGHEST_PROTOCOL)
        return ticket

    def get(self, ticket: int) -> Kept:
        self._file.seek(ticket)
        return pickle.load(self._file)
