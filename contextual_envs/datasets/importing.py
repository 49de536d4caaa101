"""Making a benchmark from the C-DCWM authors' released files, or from per-task files with D4RL's keys."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from contextual_envs import registry
from contextual_envs.datasets import claiming, foreign_files, storage
from contextual_envs.datasets.describing import task_identity
from contextual_envs.plumbing.errors import UsageError, not_one_of
from contextual_envs.splits import SPLITS

# The authors number a family's tasks in one list. This is how many ood tasks precede the in-range ones.
LEADING_OOD_TASKS = {f"{robot}-{kind}": 0 for robot in ("cheetah", "finger", "walker") for kind in ("ls", "speed")} | {
    "ant-dir": 5,
    "hopper-mass": 5,
    "walker-friction": 5,
}

Task = tuple[str, int]


def import_benchmark(
    folder: Path | str,
    namespace: str | None = None,
    family: str | None = None,
    horizon: int | None = None,
    overwrite: bool = False,
    report: Callable[[str], None] = print,
) -> str:
    """Check every file, then write the benchmark and return its namespace."""
    folder, definition = Path(folder), registry.family(family) if family else None
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Give the folder that holds one file per task.")
    if horizon is not None and horizon < 1:
        raise UsageError(f"--horizon is {horizon}. Give 1 or more.")
    from_authors = any(folder.glob("goal_idx*/dataset.pth"))
    files = _authors_files(folder, definition) if from_authors else _d4rl_files(folder, definition)
    own_namespace = f"{storage.BUILT_IN_PREFIX}/{definition.name}/authors" if from_authors and definition else None
    namespace = namespace or own_namespace
    if namespace is None or (storage.is_built_in(namespace) and namespace != own_namespace):
        raise UsageError(
            f"Give the benchmark a name outside {storage.BUILT_IN_PREFIX}/, such as --namespace my-lab/my-robot."
        )
    storage.checked_namespace(namespace)
    if len(files) > storage.MOST_TASKS:
        raise UsageError(f"{folder} has {len(files):,} tasks, above {storage.MOST_TASKS:,}. Import fewer.")

    sizes = None
    if definition is not None:
        horizon = horizon or definition.horizon
        simulation = definition.simulation()
        sizes = simulation.observation_size, simulation.action_size

    def read(path: Path) -> foreign_files.Table:
        return foreign_files.read_authors(path, *sizes) if from_authors and sizes else foreign_files.read_d4rl(path)

    spaces, inferred, dataset_bytes = _survey(list(files.values()), read, sizes, horizon)
    recipe: dict[str, Any] = {
        "source": "import",
        "tier": "authors" if from_authors else "imported",
        "family": definition and definition.address,
        "horizon": horizon,
        "files_hash": storage.recipe_hash({f"{split}/{task}": _digest(path) for (split, task), path in files.items()}),
    }
    tasks = {storage.dataset_id(namespace, *task): task for task in files}
    absent = set(storage.missing(tasks))
    to_write = [size for name, size in zip(tasks, dataset_bytes, strict=True) if name in absent]
    storage.refuse_without_room(namespace, to_write, "Import fewer episodes")
    with claiming.claim(namespace, list(tasks), recipe, definition.varies if definition else "both", overwrite):
        for name in storage.missing(tasks):
            split, task = tasks[name]
            path = files[split, task]
            metadata: dict[str, Any] = {"split": split, "source_file": path.relative_to(folder).as_posix()}
            spec = None
            if definition is not None:
                metadata |= task_identity(definition, split, task)
                with definition.make(split=split, task=task) as env:
                    spec = env.spec
            episodes = foreign_files.episodes(read(path), horizon, Counter())
            storage.write_dataset(storage.root(), name, episodes, spaces, spec, recipe, metadata)

    for name, path in zip(tasks, files.values(), strict=True):
        report(f"{path.relative_to(folder)} is {name}")
    for finding, count in inferred.items():
        report(f"{count:,} episodes {finding}.")
    if definition is None:
        report(
            f"Actions are taken to lie within ±{spaces[1].high.max():g}. No environment is recorded without --family."
        )
    return namespace


def _survey(
    paths: list[Path], read: Callable[[Path], foreign_files.Table], sizes: tuple[int, int] | None, horizon: int | None
) -> tuple[tuple[Box, Box], Counter[str], list[int]]:
    """The spaces that hold all of the data, what finding its episodes takes, and each dataset's bytes."""
    inferred: Counter[str] = Counter()
    dataset_bytes = []
    is_family, limit = sizes is not None, 1.0
    for path in paths:
        table = read(path)
        found = table.observations.shape[1], table.actions.shape[1]
        sizes = sizes or found
        if found != sizes:
            raise UsageError(
                f"{path} has observations and actions of sizes {found}, "
                f"but {'the family' if is_family else paths[0].name} has {sizes}. Give all tasks the same spaces."
            )
        limit = max(limit, float(np.abs(table.actions).max()))
        if is_family and limit > 1:
            raise UsageError(
                f"{path} has actions of size {limit:g}, outside the family's [-1, 1]. Clip or rescale them."
            )
        if table.timeouts is None and table.next_observations is None and horizon is None:
            raise UsageError(
                f"{path} has neither timeouts nor next_observations to show where episodes end. Give --horizon."
            )
        episodes = sum(1 for _ in islice(foreign_files.episodes(table, horizon, inferred), storage.MOST_EPISODES + 1))
        if not episodes:
            raise UsageError(f"{path} has no transition with a known next observation. Add next_observations.")
        if episodes > storage.MOST_EPISODES:
            raise UsageError(f"{path} has over {storage.MOST_EPISODES:,} episodes. Check its flags, or import fewer.")
        dataset_bytes.append(storage.estimated_bytes(episodes, len(table.rewards), sum(sizes)))
    assert sizes is not None
    spaces = Box(-np.inf, np.inf, sizes[:1], np.float32), Box(-limit, limit, sizes[1:], np.float32)
    return spaces, inferred, dataset_bytes


def _authors_files(folder: Path, family: registry.Family | None) -> dict[Task, Path]:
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
    return {task: files[task] for task in train + held_out + ood}


def _d4rl_files(folder: Path, family: registry.Family | None) -> dict[Task, Path]:
    """FOLDER/SPLIT/FILE, or FOLDER/FILE for training tasks alone. Tasks follow the order of the files' names."""

    def listed(place: Path) -> list[Path]:
        paths = (path for path in place.glob("[!.]*") if path.suffix.lower() in foreign_files.D4RL_SUFFIXES)
        return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))

    by_split = {place.name: paths for place in sorted(folder.glob("[!._]*/")) if (paths := listed(place))}
    if loose := listed(folder):
        if by_split:
            raise UsageError(
                f"{folder} has task files both in itself and in {next(iter(by_split))}/. Put all in split folders."
            )
        by_split = {"train": loose}
    for split, paths in by_split.items():
        if split not in SPLITS:
            raise not_one_of("split folder", split, SPLITS)
        if family is not None and len(paths) != len(family.tasks(split)):
            raise UsageError(
                f"{split} has {len(paths)} files, but {family.name} has {len(family.tasks(split))} tasks there. "
                "Give one file per task."
            )
    if "train" not in by_split:
        raise UsageError(
            f"{folder} has no training tasks. It needs train/*.npz, train/*.hdf5 or goal_idx*/dataset.pth."
        )
    return {(split, task): path for split in SPLITS for task, path in enumerate(by_split.get(split, []))}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
