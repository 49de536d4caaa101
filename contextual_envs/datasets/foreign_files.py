"""Reading other people's files of back-to-back transitions, and finding the episodes in them."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from contextual_envs.datasets.episodes import Episode
from contextual_envs.errors import UsageError, require
from contextual_envs.plumbing import room

D4RL_SUFFIXES = (".npz", ".h5", ".hdf5")
REQUIRED_KEYS = ("observations", "actions", "rewards", "terminals")
OPTIONAL_KEYS = ("timeouts", "next_observations")
COPIES_IN_MEMORY = 3  # as read, as float32, and while episodes are found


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
    is_npz = path.suffix.lower() == ".npz"
    try:
        with np.load(path, allow_pickle=False) if is_npz else h5py.File(path) as file:
            found = [name if isinstance(name, str) and name.isprintable() else repr(name) for name in file]
            keys = [key for key in REQUIRED_KEYS + OPTIONAL_KEYS if key in found]
            # A compressed file may be far smaller than its arrays.
            sizes = [each.file_size for each in file.zip.infolist()] if is_npz else [file[key].nbytes for key in keys]
            _refuse_without_memory(path, sum(sizes))
            with np.errstate(all="ignore"):  # an overflow is reported as an infinity
                arrays = {key: np.asarray(file[key]).astype(np.float32, casting="same_kind") for key in keys}
    except UsageError:
        raise
    except Exception as error:  # a damaged file can fail in any way inside zipfile, NumPy or HDF5
        raise UsageError(
            f"Cannot read {path} as arrays of numbers. Save it again; pickled objects are never loaded."
        ) from error
    if absent := [key for key in REQUIRED_KEYS if key not in arrays]:
        raise UsageError(f"{path} lacks {', '.join(absent)}; it has {', '.join(found) or 'nothing'}. Use D4RL's keys.")
    return _checked(path, arrays)


def read_authors(path: Path, observation_size: int, action_size: int) -> Table:
    """The C-DCWM authors' layout: rows of observation, action, reward, next observation, terminated."""
    torch = require("torch", "agent", "Reading .pth files")
    _refuse_without_memory(path, path.stat().st_size)
    try:
        with warnings.catch_warnings(action="ignore"):
            rows = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail in any way inside torch
        raise UsageError(
            f"{path} is damaged or holds more than tensors, which are all that is loaded. Download it again."
        ) from error
    edges = np.cumsum([observation_size, action_size, 1, observation_size])
    if not isinstance(rows, torch.Tensor) or rows.ndim != 2 or rows.shape[1] != edges[-1] + 1:
        found = f"shape {tuple(rows.shape)}" if isinstance(rows, torch.Tensor) else f"a {type(rows).__name__}"
        raise UsageError(f"{path} holds {found}, not one tensor with {edges[-1] + 1} columns. Check --family.")
    keys = "observations", "actions", "rewards", "next_observations", "terminals"
    return _checked(path, dict(zip(keys, np.split(rows.detach().float().numpy(), edges, axis=1), strict=True)))


def _refuse_without_memory(path: Path, size: int) -> None:
    if lacking := room.shortfall(memory=COPIES_IN_MEMORY * size):
        raise UsageError(f"Reading {path} needs {lacking}. Give fewer transitions, or allow more memory.")


def _checked(path: Path, arrays: dict[str, np.ndarray]) -> Table:
    count = arrays["rewards"].size
    if not count:
        raise UsageError(f"{path} has no transitions. Remove it.")
    for key, values in arrays.items():
        is_vector = key.endswith(("observations", "actions"))
        if (
            values.ndim not in (1, 2)
            or len(values) != count
            or not values.size
            or (values.size > count and not is_vector)
        ):
            raise UsageError(
                f"{path}: {key} has shape {values.shape} beside {count} rewards. Give one row per transition."
            )
        arrays[key] = values = values.reshape(count, -1)
        if key in ("terminals", "timeouts"):
            if not np.isin(values, (0, 1)).all():
                raise UsageError(f"{path}: {key} has values other than 0 and 1. Give flags.")
            arrays[key] = values.astype(bool)
        if not is_vector:
            arrays[key] = arrays[key][:, 0]
    if arrays.get("next_observations", arrays["observations"]).shape != arrays["observations"].shape:
        raise UsageError(f"{path}: next_observations and observations differ in shape. Give both the same.")
    for key, values in arrays.items():
        if not (finite := np.isfinite(values.reshape(count, -1)).all(axis=1)).all():
            row = finite.argmin()
            episode = (arrays["terminals"] | arrays.get("timeouts", False))[:row].sum()
            raise UsageError(
                f"{path}: {key} has NaN or infinity in row {row}, which its flags put in episode {episode}. "
                "Repair or drop that episode."
            )
    return Table(**arrays)


def episodes(table: Table, horizon: int | None, inferred: Counter[str]) -> Iterator[Episode]:
    """The table's episodes. `inferred` counts why each one ended, and what had to be made up or dropped."""
    count, following = len(table.rewards), table.next_observations
    jumps = np.zeros(count, bool)
    if following is not None:
        jumps[:-1] = ~np.isclose(following[:-1], table.observations[1:], rtol=1e-5, atol=1e-6).all(axis=1)
    # In order of precedence: a termination wins a tie.
    marks = {
        "ended at a terminal flag": table.terminals,
        "ended at a timeout flag": np.zeros(count, bool) if table.timeouts is None else table.timeouts,
        "ended where the next row does not continue them": jumps,
        "ended with the file": np.arange(count) == count - 1,
    }
    start = 0
    for marked in np.flatnonzero(np.any(list(marks.values()), axis=0)).tolist():
        while start <= marked:
            last = min(marked, start + (horizon or count) - 1)
            reason = next((reason for reason, mark in marks.items() if mark[last]), f"ended after {horizon} steps")
            terminated, stop = bool(table.terminals[last]), last + 1
            final = table.observations[last] if following is None else following[last]
            if following is None and terminated:
                inferred["repeat their last observation, since the one after termination is not recorded"] += 1
            elif following is None:
                inferred["lose their last transition, since its next observation is not recorded"] += 1
                stop = last
            if stop > start:
                inferred[reason] += 1
                observations = np.concatenate([table.observations[start:stop], final[None]])
                yield Episode(
                    observations,
                    table.actions[start:stop],
                    table.rewards[start:stop],
                    terminated,
                    {"first_row": start},
                )
            start = last + 1
