"""The names that version 0.1.0 had for reading one file of transitions. `logs` does the work, as for `import`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from contextual_envs.logs import array_files
from contextual_envs.logs.cutting import Cut
from contextual_envs.logs.finding import ARRAY_SUFFIXES
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options
from contextual_envs.logs.rows import End, Rows, before, flag_bits
from contextual_envs.teachers.rollouts import Episode

D4RL_SUFFIXES = ARRAY_SUFFIXES
REQUIRED_KEYS = ("observations", "actions", "rewards", "terminals")
OPTIONAL_KEYS = ("timeouts", "next_observations")
COPIES_IN_MEMORY = array_files.COPIES_IN_MEMORY


@dataclass(frozen=True)
class Table:
    """One row per transition, under D4RL's names."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    timeouts: np.ndarray | None = None
    next_observations: np.ndarray | None = None


def read_d4rl(path: Path) -> Table:
    return _table(array_files.read(path, Options(), Notes()))


def read_authors(path: Path, observation_size: int, action_size: int) -> Table:
    return _table(array_files.read_authors(path, observation_size, action_size))


def _table(rows: Rows) -> Table:
    if rows.grid:
        raise rows.error(f"Its arrays have two leading axes {rows.grid}. Give one row per transition, or use `import`.")
    keys = "observations", "actions", "rewards", "next_observations"
    with np.errstate(over="ignore"):  # an overflow is reported as an infinity
        arrays = {key: values.astype(np.float32) for key in keys if (values := getattr(rows, key)) is not None}
    for key, values in arrays.items():
        if not (is_finite := np.isfinite(values.reshape(len(rows), -1)).all(axis=1)).all():
            raise rows.error(f"{key} has NaN or infinity in {rows.row(is_finite.argmin())}. Repair or drop it.")
    timeouts = rows.has(End.TIMEOUT) | before(rows.has(End.START)) if rows.shows_ends else None
    return Table(**arrays, terminals=rows.has(End.TERMINAL | End.DONE), timeouts=timeouts)


def episodes(table: Table, horizon: int | None, inferred: Counter[str]) -> Iterator[Episode]:
    """The table's episodes. `inferred` counts why each one ended, and what had to be made up or dropped."""
    count, notes = len(table.rewards), Notes()
    flags = {key: values for key in ("terminals", "timeouts") if (values := getattr(table, key)) is not None}
    rows = Rows(
        "The table", table.observations, table.actions, table.rewards, flag_bits(count, flags), np.arange(count)
    )
    rows = replace(rows, next_observations=table.next_observations).marked(rows.numbers == count - 1, End.FILE)
    steps = Cut(rows, Options(horizon=horizon), notes).steps()
    inferred.update(+notes.episodes)
    yield from steps.episodes()
