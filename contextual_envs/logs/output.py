"""The benchmark that an import writes: its recipe, its datasets, and what the user declares of them."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from contextual_envs.datasets import reader, storage
from contextual_envs.episodes import Episode
from contextual_envs.logs.formats import lerobot
from contextual_envs.logs.notes import Notes
from contextual_envs.logs.options import Options
from contextual_envs.logs.units import Unit
from contextual_envs.plumbing import files
from contextual_envs.task_family import Family

DECLARATION = "controller_saw_only_these"


def recipe(units: dict[str, Unit], family: Family | None, from_authors: bool, options: Options) -> dict[str, Any]:
    """The units are under the keys that name them in the benchmark."""
    digests = {path: _digest(path) for path in dict.fromkeys(path for unit in units.values() for path in unit.files)}
    contents = {key: " ".join(digests[path] for path in unit.files) for key, unit in units.items()}
    return {
        "source": "import",
        "tier": "authors" if from_authors else "imported",
        "family": family and family.address,
        "horizon": options.horizon,
        "files_hash": storage.recipe_hash(contents),
        "reading": 2,
        "flags": json.loads(json.dumps(options.given())),
    }


def _digest(path: Path) -> str:
    if not path.is_dir():
        return files.sha256(path)
    within = lerobot.files(path) or path.glob("[!.]*.npy")
    return storage.recipe_hash({file.relative_to(path).as_posix(): files.sha256(file) for file in within})


def renumbered(recipe: dict[str, Any], namespace: str, episodes: dict[str, Iterator[Episode]]) -> dict[str, Any]:
    """If the same files and flags once gave other steps, this is a later reading, and must not pass for that one."""
    stored = storage.namespace_metadata(namespace).get("recipe", {})
    if not isinstance(stored.get("reading"), int) or stored != recipe | {"reading": stored["reading"]}:
        return recipe
    is_same = all(_holds(name, own) for name, own in episodes.items() if storage.has_dataset(name))
    return recipe | {"reading": stored["reading"] + (not is_same)}


def _holds(name: str, episodes: Iterable[Episode]) -> bool:
    with reader.blaming(name):
        return all(
            ours is not None
            and theirs is not None
            and ours.terminated == theirs.terminations[-1]
            and all(np.array_equal(getattr(ours, key), getattr(theirs, key)) for key in ("observations", "rewards"))
            and ours.actions.shape == theirs.actions.shape
            and np.allclose(ours.actions, theirs.actions)
            for ours, theirs in itertools.zip_longest(episodes, reader.open_dataset(name))
        )


def declare(namespace: str, ids: Sequence[str], is_declared: bool, notes: Notes) -> None:
    """Set or withdraw the declaration, which is no part of the recipe."""
    root = storage.root()
    records = {root / name / "data" / storage.METADATA_FILE: storage.dataset_metadata(name) for name in ids}
    records[root / namespace / storage.NAMESPACE_FILE] = storage.namespace_metadata(namespace)
    for path, record in records.items():
        if record is not None and (record.pop(DECLARATION, None) is True) != is_declared:
            record |= {DECLARATION: True} if is_declared else {}
            files.write_together({path: json.dumps(record, indent=1).encode()})
            if not is_declared:
                notes.say(namespace, "--controller-saw-only-these is withdrawn. Give it again if it holds.")


def metadata(unit: Unit, options: Options) -> dict[str, Any]:
    paths = [relative(path, options.folder) for path in unit.files]
    optional = {"source_files": paths if len(paths) > 1 else None, DECLARATION: options.controller_saw_only_these}
    always = {"split": unit.split, "unit": unit.name, "source_file": paths[0]}
    return always | {key: value for key, value in optional.items() if value}


def relative(path: Path, logs: Path) -> str:
    return path.name if path == logs else path.relative_to(logs).as_posix()
