"""Reading rows from arrays: .npz, HDF5, a folder of .npy files, or the C-DCWM authors' tensor. Nothing is unpickled."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from contextual_envs.errors import UsageError, require
from contextual_envs.logs import motion, roles
from contextual_envs.logs.notes import Notes, listed
from contextual_envs.logs.options import Options
from contextual_envs.logs.rows import Rows, flag_bits
from contextual_envs.plumbing import room

COPIES_IN_MEMORY = 3  # as read, in order, and as episodes
NEEDED = ("observations", "actions", "rewards")
LABELS = ("episode", "copy")
VECTORS = ("observations", "actions", "next_observations")
RELEASED_KEYS = {*NEEDED, "terminals", "timeouts", "next_observations"}


def read(path: Path, options: Options, notes: Notes) -> Rows:
    try:
        with _opened(path) as (file, sizes):
            keys = _keys(path, file, options, notes)
            refuse_without_memory(path, sum(sizes[key] for names in keys.values() for key in names))
            _refuse_absent(path, keys, listed(file), options)
            arrays = {role: [_numbers(file[key]) for key in names] for role, names in keys.items() if names}
            is_discrete = "discrete_action" in sizes and bool(np.asarray(file["discrete_action"]).any())
    except UsageError:
        raise
    except Exception as error:  # a damaged file can fail in any way inside zipfile, NumPy or HDF5
        raise UsageError(
            f"Cannot read {path} as arrays of numbers. Save it again; pickled objects are never loaded."
        ) from error
    kind, bounds = arrays["actions"][0].dtype.kind, [action.bounds for action in options.named_actions]
    if is_discrete or kind == "b" or (kind != "f" and not (bounds and all(bounds))):
        raise UsageError(
            f"{path} has integer or Boolean actions, and only continuous ones are supported. "
            "If they are rounded measurements, give --actions NAME:LOW:HIGH for each."
        )
    notes.is_reread |= not RELEASED_KEYS.issuperset(key for names in keys.values() for key in names)
    return _rows(path, arrays, options, notes)


def read_authors(path: Path, observation_size: int, action_size: int) -> Rows:
    """Rows of observation, action, reward, next observation, terminated."""
    torch = require("torch", "agent", "Reading .pth files")
    refuse_without_memory(path, path.stat().st_size)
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
    parts = np.split(rows.detach().float().numpy(), edges, axis=1)
    arrays = {role: [part] for role, part in zip((*NEEDED, "next_observations", "terminals"), parts, strict=True)}
    return _rows(path, arrays, Options(), Notes())


def refuse_without_memory(path: Path, size: int) -> None:
    if lacking := room.shortfall(memory=COPIES_IN_MEMORY * size):
        raise UsageError(f"Reading {path} needs {lacking}. Give fewer transitions, or allow more memory.")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Mapping[str, Any], dict[str, int]]]:
    """The arrays by key, not yet read, and their bytes. A compressed file may be far smaller than those."""
    if path.is_dir():
        if any(path.glob("trj_*.npy")):
            raise UsageError(
                f"{path} holds pickled episodes, which are never loaded. docs/importing.md shows how to convert them."
            )
        files = _NpyFolder({file.stem: file for file in sorted(path.glob("[!.]*.npy"))})
        yield files, {key: file.stat().st_size for key, file in files.items()}
    elif path.suffix.lower() == ".npz":
        with np.load(path, allow_pickle=False) as file:
            yield file, {each.filename.removesuffix(".npy"): each.file_size for each in file.zip.infolist()}
    else:
        with h5py.File(path) as file:
            found: dict[str, Any] = {}
            file.visit_links(lambda key: found.update({key: file.get(key)}))
            arrays = {str(key): each for key, each in found.items() if isinstance(each, h5py.Dataset)}
            yield arrays, {key: each.nbytes for key, each in arrays.items()}


class _NpyFolder(dict[str, Any]):
    def __getitem__(self, key: str) -> np.ndarray:
        return np.load(super().__getitem__(key), allow_pickle=False)


def _keys(path: Path, file: Mapping[str, Any], options: Options, notes: Notes) -> dict[str, list[str]]:
    names = roles.Names(path, list(file), "key", options, notes)
    keys = {role: [names.take(key)] for role, key in options.key_names.items()}
    keys |= {"episode": [names.take(options.episode)]} if options.episode else {}
    for role in (*NEEDED, "next_observations", *roles.FLAGS):
        keys[role] = keys.get(role) or names.guess(role)
    names.say_unused()
    return keys


def _refuse_absent(path: Path, keys: dict[str, list[str]], present: str, options: Options) -> None:
    absent = [role for role in NEEDED if not keys[role]]
    # D4RL's layout always has them, so they are probably under another key.
    has_d4rl_keys = all(keys[role] == [role] for role in NEEDED) and not (options.keys or options.episode)
    has_ends = any(keys[role] for role in ("terminals", "dones", "episode_starts"))
    if has_d4rl_keys and not (has_ends or options.horizon or "terminals" in options.ignore):
        raise UsageError(
            f"{path} lacks terminals; it has {present}. Give --keys terminals=KEY, "
            "or --ignore terminals if no episode terminates."
        )
    if absent:
        raise UsageError(f"{path} lacks {', '.join(absent)}; it has {present}. Give --keys {absent[0]}=KEY.")


def _numbers(stored: Any) -> np.ndarray:
    values = np.asarray(stored)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{values.dtype} holds no real numbers.")
    return values


def _rows(path: Path, arrays: dict[str, list[np.ndarray]], options: Options, notes: Notes) -> Rows:
    rewards, seen = arrays["rewards"][0], arrays["observations"][0]
    if not (count := rewards.size):
        raise UsageError(f"{path} has no transitions. Remove it.")
    has_two_axes = seen.ndim == 3 and seen.shape[0] * seen.shape[1] == count and rewards.shape[:2] == seen.shape[:2]
    leading = seen.shape[:2] if has_two_axes else (count,)

    def flat(role: str, values: np.ndarray) -> np.ndarray:
        fits = values.shape[: len(leading)] == leading and values.ndim <= len(leading) + 1 and values.size
        if not fits or (values.size > count and role not in VECTORS):
            raise UsageError(
                f"{path}: {role} has shape {values.shape} beside {count} rewards. Give one row per transition."
            )
        values = values.reshape(count, -1) if role in VECTORS else values.reshape(count)
        if role in LABELS:  # as floats, large numbers that lie close together would become one
            return values
        if role not in roles.FLAGS:
            return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64, copy=False)
        if not np.isin(values, (0, 1)).all():
            raise UsageError(f"{path}: {role} has values other than 0 and 1. Give flags.")
        return values.astype(bool)

    arrays = {role: [flat(role, each) for each in found] for role, found in arrays.items()}
    flags, single = roles.merged_flags(arrays), {role: found[0] for role, found in arrays.items()}
    if single.get("next_observations", single["observations"]).shape != single["observations"].shape:
        raise UsageError(f"{path}: next_observations and observations differ in shape. Give both the same.")
    codes = {role: np.unique(single[role], return_inverse=True)[1] for role in LABELS if role in single}
    rows = Rows(
        str(path),
        single["observations"],
        single["actions"],
        single["rewards"],
        ends=flag_bits(count, flags),
        numbers=np.arange(count),
        next_observations=single.get("next_observations"),
        labels=codes.get("episode"),
        copies=codes.get("copy"),
        shows_ends=bool(flags.keys() - {"terminals"}) or "episode" in codes,
        grid=leading if has_two_axes else (),
    )
    return _with_copies(rows, options, notes) if has_two_axes else rows


def _with_copies(rows: Rows, options: Options, notes: Notes) -> Rows:
    """One leading axis is time, and the other holds episodes or the copies of a vector environment."""
    places = np.arange(len(rows)).reshape(rows.grid)
    if options.copies is not None:
        if options.copies not in rows.grid:
            raise rows.error(f"Its leading axes have the sizes {rows.grid}. Give one of them as --copies.")
        time_axis = 0 if rows.grid[1] == options.copies else 1
    elif 1 in rows.grid:
        time_axis = int(rows.grid[0] == 1)
    else:
        first, second = (
            motion.kinship(rows, each[:-1].ravel(), each[1:].ravel()) for each in (places, places.transpose())
        )
        if not (first > 2 * second or second > 2 * first):
            raise rows.error(
                f"Either of its leading axes {rows.grid} could be time. Give the size of the other as --copies."
            )
        time_axis = int(second > first)
    notes.say(rows.source, f"Axis {time_axis} is read as time, and axis {1 - time_axis} as episodes or copies.")
    return replace(rows, copies=np.indices(rows.grid)[1 - time_axis].ravel())
