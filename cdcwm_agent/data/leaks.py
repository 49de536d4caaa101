"""Refusing to train on steps that a held-out task also holds."""

import minari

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

    def read(dataset: minari.MinariDataset, place: int | None = None) -> overlap.Task:
        episodes = raw.episodes_of(place) if raw and place is not None else checked_episodes(dataset, benchmark.spaces)
        steps = ((rows[:, :size], rows[:-1, size:-1], rows[:-1, -1]) for rows, _ in episodes)
        return overlap.Task(dataset.id, steps, dataset.env_spec is not None)

    if found := overlap.overlaps(map(read, train, range(len(train))), map(read, held_out)):
        raise UsageError(f"{found[0]}. {overlap.REMEDY}")
    _cleared.add(files)
