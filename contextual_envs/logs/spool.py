"""Steps waiting on disk until every file has been checked, so that memory holds one file at a time."""

import os
import tempfile
from pathlib import Path

import numpy as np

from contextual_envs.logs.cutting import Steps
from contextual_envs.plumbing import room
from contextual_envs.plumbing.errors import UsageError


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  (it has no name, so a kill leaves nothing)

    def close(self) -> None:
        self._file.close()

    def put(self, steps: Steps) -> int:
        """Returns the ticket for `get`."""
        if lacking := room.shortfall(disk=sum(values.nbytes for values in steps), folder=self._folder):
            raise UsageError(f"The import needs {lacking}. Make room; MINARI_DATASETS_PATH moves the store.")
        ticket = self._file.seek(0, os.SEEK_END)
        for values in steps:
            np.save(self._file, values, allow_pickle=False)
        return ticket

    def get(self, ticket: int) -> Steps:
        self._file.seek(ticket)
        return Steps(*(np.load(self._file, allow_pickle=False) for _ in Steps._fields))
