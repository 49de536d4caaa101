"""The reader of the C-DCWM authors' released files, and which task each holds."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from contextual_envs.errors import UsageError, require
from contextual_envs.logs.formats.arrays import Arrays, Stored
from contextual_envs.logs.formats.source import refuse_without_memory
from contextual_envs.logs.options import Options
from contextual_envs.task_family import Family

KEYS = ("observations", "actions", "rewards", "next_observations", "terminals")
# The authors number a family's tasks in one list. This is how many ood tasks precede the in-range ones.
LEADING_OOD_TASKS = {f"{robot}-{kind}": 0 for robot in ("cheetah", "finger", "walker") for kind in ("ls", "speed")} | {
    "ant-dir": 5,
    "hopper-mass": 5,
    "walker-friction": 5,
}


def are_in(folder: Path) -> bool:
    return any(folder.glob("goal_idx*/dataset.pth"))


def splits(folder: Path, family: Family | None) -> dict[Path, str]:
    """Each file's split, in the order of the family's tasks."""
    if family is None or not (family.name in LEADING_OOD_TASKS or family.env_name):
        raise UsageError(
            f"These are the C-DCWM authors' files. Give --family: ml1-NAME or one of {', '.join(LEADING_OOD_TASKS)}."
        )
    train, held_out, ood = (
        [(split, task) for task in range(len(family.tasks(split)))] if split in family.splits else []
        for split in ("train", "id", "ood")
    )
    order = train + held_out
    if family.name in LEADING_OOD_TASKS:
        in_range = [task for triple in zip(train[::2], held_out, train[1::2], strict=True) for task in triple]
        order = ood[: LEADING_OOD_TASKS[family.name]] + in_range + ood[LEADING_OOD_TASKS[family.name] :]
    files = {task: folder / f"goal_idx{k}" / "dataset.pth" for k, task in enumerate(order)}
    if absent := [path.parent.name for path in files.values() if not path.is_file()]:
        raise UsageError(
            f"{folder} has no dataset.pth in {', '.join(absent)}. {family.name} needs all {len(files)} tasks."
        )
    return {files[task]: task[0] for task in train + held_out + ood}


def read(path: Path, options: Options, observation_size: int, action_size: int) -> Iterator[Arrays]:
    """One tensor, with the columns of KEYS side by side."""
    torch = require("torch", "agent", "Reading .pth files")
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
    refuse_without_memory(path, 4 * rows.numel())
    parts = np.split(rows.detach().float().numpy(), edges, axis=1)
    yield Arrays(path, dict(zip(KEYS, map(Stored.of, parts), strict=True)), options)
