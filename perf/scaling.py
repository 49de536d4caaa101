"""Loading time, memory and the time of an update, with ten times the tasks or the transitions.

    python perf/scaling.py

Random Minari datasets with Cheetah-LS's shapes go to a temporary folder, which needs about 0.6 GB. Each size is loaded
in a process of its own, whose peak memory is read on Linux or macOS.
"""

import functools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings

import gymnasium
import minari
import numpy as np
import torch
from minari.data_collector import EpisodeBuffer
from updates import ACTION, OBSERVATION, STEPS, seconds, updater

from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.store import Store
from cdcwm_agent.runs.config import configure

SIZES = {"base": (20, 20), "tasks": (200, 20), "transitions": (20, 200)}  # tasks, and episodes in each
ROUNDS, UPDATES = 21, 15


def write(name: str) -> None:
    (tasks, episodes), rng = SIZES[name], np.random.default_rng(0)
    uniform = functools.partial(rng.random, dtype=np.float32)
    never, last = np.zeros(STEPS, bool), np.arange(STEPS) == STEPS - 1
    spaces = {
        "observation_space": gymnasium.spaces.Box(-1, 1, (OBSERVATION,)),
        "action_space": gymnasium.spaces.Box(-1, 1, (ACTION,)),
    }
    for task in range(tasks):
        buffers = [
            EpisodeBuffer(
                None,
                None,
                None,
                uniform((STEPS + 1, OBSERVATION)),
                uniform((STEPS, ACTION)),
                uniform(STEPS),
                never,
                last,
                {},
            )
            for _ in range(episodes)
        ]
        with warnings.catch_warnings(action="ignore"):  # about authors and environments
            minari.create_dataset_from_buffers(f"{name}/train/task{task:03}-v0", buffers, **spaces)


def load(name: str) -> Store:
    benchmark = open_benchmark(name)
    return Store.load(benchmark.tasks("train"), benchmark.spaces)


def cost(name: str) -> tuple[float, float]:
    """Seconds to load, and the peak in MB once training has begun."""
    torch.set_num_threads(1)
    started = time.process_time()
    data = load(name)
    method = configure().make_method(data.problem(True))
    method.standardise_(data.observations)
    loading = time.process_time() - started
    for step in range(UPDATES):
        method.update(data, step, UPDATES)
    return loading, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def main() -> None:
    torch.set_num_threads(1)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(write, SIZES)
        costs = pool.map(cost, SIZES, chunksize=1)
    stores = [load(name) for name in SIZES]
    runs = [updater(data, "cpu", "fast", UPDATES) for data in stores]
    times = np.array([[seconds(run) for run in runs] for _ in range(ROUNDS)])
    raw = [data.table.nbytes / 1e6 for data in stores]
    print(
        "| Tasks | Transitions | Raw, MB | Loading, relative | Peak, MB | Added peak ÷ added raw | Update, relative |"
    )
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for row, (data, (loading, peak)) in enumerate(zip(stores, costs, strict=True)):
        growth = f"{(peak - costs[0][1]) / (raw[row] - raw[0]):.2f}" if row else ""
        print(
            f"| {data.tasks} | {int(data.lengths.sum()):,} | {raw[row]:.0f} | {loading / costs[0][0]:.1f} | {peak:.0f} "
            f"| {growth} | {np.median(times[:, row] / times[:, 0]):.2f} |"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINARI_DATASETS_PATH"] = folder
        main()
