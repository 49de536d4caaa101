"""Steps waiting on disk until every file has been checked, so that memory holds one file at a time."""

import os
import tempfile
from pathlib import Path

import numpy as np

from contextual_envs.logs.episodes import Steps


class Spool:
    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  (it has no name, so a kill leaves nothing)

    def close(self) -> None:
        self._file.close()

    def put(self, steps: Steps) -> int:
        """Returns the ticket for `get`."""
        ticket = self._file.seek(0, os.SEEK_END)
        for values in steps:
            np.save(self._file, values, allow_pickle=False)
        return ticket

    def get(self, ticket: int) -> Steps:
        self._file.seek(ticket)
        return Steps(*(np.load(self._file, allow_pickle=False) for _ in Steps._fields))
