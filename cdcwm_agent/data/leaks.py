"""Refusing to train on steps that a held-out task also holds."""

from collections.abc import Iterable

import minari
import numpy as np
import torch

from cdcwm_agent.data.benchmark import Benchmark
from cdcwm_agent.data.reading import checked_episodes
from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from contextual_envs.datasets import overlap, reader


def refuse_overlap(benchmark: Benchmark, subset: Benchmark, raw: Store) -> None:
    """`raw` holds the training split of `subset`, in the user's units."""
    if reader.are_drawn_apart(benchmark.splits):
        return
    size = benchmark.spaces.observation_size

    def task(dataset: minari.MinariDataset, episodes: Iterable[np.ndarray]) -> overlap.Task:
        steps = ((rows[:, :size], rows[:-1, size:-1], rows[:-1, -1]) for rows in episodes)
        return overlap.Task(dataset.id, steps, dataset.env_spec is not None)

    def loaded(index: int) -> list[np.ndarray]:
        episodes, rows = raw.span(index)
        block = raw.table.joined(rows.start, rows.stop, torch.float32).numpy()
        return np.split(block, raw.first_rows[episodes][1:].numpy() - rows.start)

    held_out = (dataset for split, datasets in benchmark.splits.items() if split != "train" for dataset in datasets)
    if found := overlap.overlaps(
        (task(dataset, loaded(index)) for index, dataset in enumerate(subset.tasks("train"))),
        (task(dataset, (rows for rows, _ in checked_episodes(dataset, benchmark.spaces))) for dataset in held_out),
    ):
        raise UsageError(f"{found[0]}. {overlap.REMEDY}")
