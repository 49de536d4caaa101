"""Making a benchmark from clean CSV logs with one row per step."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from contextual_envs.datasets import claiming, foreign_files, storage
from contextual_envs.errors import UsageError, require
from contextual_envs.splits import SPLITS


def import_tables(
    logs: Path,
    namespace: str | None,
    observations: Sequence[str],
    actions: Sequence[str],
    reward: str | None,
    task: str | None,
    episode: str | None,
    horizon: int | None,
    held_out: int,
    overwrite: bool,
) -> str:
    csv = require("pyarrow.csv", "arrow", "Reading CSV")
    if not (namespace and reward and actions and (episode or horizon)) or any(a.count(":") != 2 for a in actions):
        raise UsageError("Give --namespace, --actions NAME:LOW:HIGH, --reward, and --episode or --horizon.")
    names, low, high = zip(*(each.split(":") for each in actions), strict=True)
    space = Box(np.array(low, np.float32), np.array(high, np.float32))
    units: dict[tuple[str, str], foreign_files.Table] = {}
    for path in [logs] if logs.is_file() else sorted(logs.rglob("*.csv")):
        table = csv.read_csv(path)
        if absent := {*observations, *names, reward, task, episode} - {None, *table.column_names}:
            raise UsageError(f"{path} has no column {absent.pop()!r}.")
        labels = table[task].to_numpy().astype(str) if task else np.full(len(table), path.stem)
        for unit in np.unique(labels).tolist():
            own = table.filter(labels == unit)
            seen, done, paid = (
                np.column_stack([own[name].to_numpy() for name in group]).astype(np.float32)
                for group in (observations, names, [reward])
            )
            if not (np.isfinite(seen).all() and np.isfinite(paid).all() and all(map(space.contains, done))):
                raise UsageError(f"{path} has gaps, or actions outside their bounds.")
            days = own[episode].to_numpy() if episode else np.zeros(len(own))
            ends = np.append(days[1:] != days[:-1], False)
            split = path.parent.name if path.parent.name in SPLITS else "train"
            units[split, unit] = foreign_files.Table(seen, done, paid[:, 0], np.zeros(len(own), bool), ends)
    held = {list(units)[(2 * k + 1) * len(units) // (2 * held_out)] for k in range(held_out)}
    ids = {
        key: f"{namespace}/{'id' if key in held else key[0]}/{re.sub(r'[^A-Za-z0-9_]', '-', key[1])}-v0"
        for key in units
    }
    contents = [
        [name, float(units[key].observations.sum()), float(units[key].rewards.sum())] for key, name in ids.items()
    ]
    recipe: dict[str, Any] = {"source": "import", "tier": "imported", "family": None, "horizon": horizon}
    recipe["files_hash"] = storage.recipe_hash({"units": contents, "flags": [observations, actions, reward, episode]})
    spaces, inferred = (Box(-np.inf, np.inf, (len(observations),), np.float32), space), Counter[str]()
    with claiming.claim(namespace, list(ids.values()), recipe, "both", overwrite):
        for key, name in ids.items():
            if storage.missing([name]):
                metadata = {"unit": key[1], "observation_names": list(observations), "action_names": list(names)}
                episodes = foreign_files.episodes(units[key], horizon, inferred)
                storage.write_dataset(storage.root(), name, episodes, spaces, None, recipe, metadata)
    for finding, count in inferred.items():
        print(f"{count:,} episodes {finding}.")
    return namespace
