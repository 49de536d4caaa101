"""Refusing to train on steps that a held-out task also holds."""

from collections.abc import Iterable, Iterator

import minari
import numpy as np
import torch

from cdcwm_agent.data.benchmark import Benchmark
from cdcwm_agent.data.identity import checksum
from cdcwm_agent.data.rows import checked_episodes
from cdcwm_agent.data.store import Store
from cdcwm_agent.data.tasks import digest_of
from cdcwm_agent.errors import UsageError
from contextual_envs.datasets import overlap, reader

_cleared: set[str] = set()  # a run asks when it trains, and again for each kind of score


def refuse_overlap(benchmark: Benchmark, subset: Benchmark, raw: Store | None = None) -> None:
    """Between the training split of `subset` and the benchmark's others. `raw` saves reading the first again."""
    train = subset.tasks("train")
    held_out = [dataset for split, datasets in benchmark.splits.items() if split != "train" for dataset in datasets]
    if not held_out or reader.are_drawn_apart(benchmark.splits):
        return
    files = digest_of([(each.id, checksum(each), each.episode_indices) for each in (*train, *held_out)])
    if files in _cleared:
        return
    size = benchmark.spaces.observation_size

    def task(dataset: minari.MinariDataset, episodes: Iterable[np.ndarray]) -> overlap.Task:
        steps = ((rows[:, :size], rows[:-1, size:-1], rows[:-1, -1]) for rows in episodes)
        return overlap.Task(dataset.id, steps, dataset.env_spec is not None)

    def read(dataset: minari.MinariDataset) -> overlap.Task:
        return task(dataset, (rows for rows, _ in checked_episodes(dataset, benchmark.spaces)))

    trained = map(read, train) if raw is None else map(task, train, _episodes_by_task(raw))
    if found := overlap.overlaps(trained, map(read, held_out)):
        raise UsageError(f"{found[0]}. {overlap.REMEDY}")
    _cleared.add(files)


def _episodes_by_task(raw: Store) -> Iterator[list[np.ndarray]]:
    for episodes, rows in map(raw.span, range(raw.tasks)):
        block = raw.table.joined(rows.start, rows.stop, torch.float32).numpy()
        yield np.split(block, raw.first_rows[episodes][1:].numpy() - rows.start)
