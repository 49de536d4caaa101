"""Known episodes, written as many kinds of logger would write them. Nothing here uses the importer."""

import csv
from dataclasses import dataclass
from pathlib import Path

import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from contextual_envs.logs.importer import import_benchmark


@dataclass
class Truth:
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool


def walks(rng, lengths, terminated=(), scale=1.0, offset=0.0, size=2):
    """Episodes that move in small steps, each from a start far from the last one's end."""
    episodes = []
    for index, length in enumerate(lengths):
        actions = rng.uniform(-1, 1, (length, size))
        start = rng.uniform(4, 5, (1, size)) * (-1) ** index + rng.uniform(-2, 2)
        seen = offset + scale * np.cumsum(np.concatenate([start, 0.1 * actions]), axis=0)
        episodes.append(Truth(seen, actions, rng.normal(size=length), index in terminated))
    return episodes


def rows_of(episodes, habit="plain"):
    """One row a step, under D4RL's keys and a few more. NaN is an empty cell.

    final-row: a further row holds the last observation. late: each row holds the action and reward that led to it.
    next-step and same-step: Gymnasium's two ways of resetting a vector environment.
    """
    rows = []
    for index, each in enumerate(episodes):
        seen, length, idle = each.observations, len(each.rewards), np.full(each.actions.shape[1], np.nan)
        restart = episodes[index + 1].observations[0] if index + 1 < len(episodes) else episodes[0].observations[0]
        if habit in ("late", "late-zero"):
            first = (idle, np.nan) if habit == "late" else (np.zeros_like(idle), 0.0)
            rows.append((seen[0], *first, seen[0], False, False, index, 0))
        for t in range(length):
            is_last = t == length - 1
            flags = is_last and each.terminated, is_last and not each.terminated
            following = restart if is_last and habit == "same-step" else seen[t + 1]
            is_late = habit.startswith("late")
            rows.append((seen[t + is_late], each.actions[t], each.rewards[t], following, *flags, index, t + is_late))
        if habit == "final-row":
            rows.append((seen[-1], idle, np.nan, seen[-1], False, False, index, length))
        if habit == "next-step":
            rows.append((seen[-1], each.actions[0] / 2, 0.0, restart, False, False, index, length))
    keys = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts", "episode", "step"
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def only(arrays, *keys):
    return {key: arrays[key] for key in ("observations", "actions", "rewards", *keys)}


def renamed(arrays, **names):
    return {names.get(key, key): values for key, values in arrays.items()}


def columns_of(arrays):
    short = {"observations": "x", "actions": "u", "next_observations": "next_x"}
    columns = {}
    for key, values in renamed(arrays, rewards="r").items():
        columns |= {f"{short[key]}{k}": part for k, part in enumerate(values.T)} if key in short else {key: values}
    return columns


def column_flags(size=2):
    return {
        "observations": [f"x{k}" for k in range(size)],
        "actions": [f"u{k}:-1:1" for k in range(size)],
        "reward": "r",
    }


def write(path, arrays):
    """In the format that the suffix names. Without one, as a folder of .npy files."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix in (".h5", ".hdf5"):
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif path.suffix == ".parquet":
        table = {name: pa.array(values, from_pandas=True) for name, values in columns_of(arrays).items()}
        pyarrow.parquet.write_table(pa.table(table), path)
    elif path.suffix == ".csv":
        columns = columns_of(arrays)
        cells = ([cell if cell == cell else "" for cell in values.tolist()] for values in columns.values())
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([columns, *zip(*cells, strict=True)])
    else:
        path.mkdir()
        for key, values in arrays.items():
            np.save(path / f"{key}.npy", values)
    return path


def imported(logs, namespace="my/logs", **flags):
    """Each dataset by its id within the namespace, and all that the import said."""
    said = []
    import_benchmark(logs, namespace, report=said.append, **flags)
    ids = minari.namespace.get_namespace_metadata(namespace)["tasks"]
    return {name.removeprefix(f"{namespace}/"): minari.load_dataset(name) for name in ids}, "\n".join(said)


def episodes_in(logs, namespace="my/logs", **flags):
    datasets, said = imported(logs, namespace, **flags)
    (dataset,) = datasets.values()
    return list(dataset), said


def assert_happened(found, truths, said=""):
    """Every stored episode is a stretch of a true one, and none comes twice. Returns the number of steps missing."""
    places = {np.float32(r): (k, t) for k, truth in enumerate(truths) for t, r in enumerate(truth.rewards)}
    used = set()
    for episode in found:
        index, first = places[np.float32(episode.rewards[0])]
        truth, stop = truths[index], first + len(episode.rewards)
        assert stop <= len(truth.rewards), "it runs past the end of an episode"
        own = {(index, t) for t in range(first, stop)}
        assert used.isdisjoint(own)
        used |= own
        np.testing.assert_allclose(episode.rewards, truth.rewards[first:stop], rtol=1e-6)
        np.testing.assert_allclose(episode.actions, truth.actions[first:stop], rtol=1e-6)
        terminated = truth.terminated and stop == len(truth.rewards)
        assert episode.terminations[-1] == terminated != episode.truncations[-1]
        expected = truth.observations[first : stop + 1].copy()
        if terminated and (episode.observations[-1] == episode.observations[-2]).all():
            assert "repeat their last observation" in said
            expected[-1] = expected[-2]
        step = np.abs(np.diff(truth.observations, axis=0)).max()
        np.testing.assert_allclose(episode.observations, expected, rtol=0, atol=step / 200)
    return len(places) - len(used)
