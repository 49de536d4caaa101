"""Write the table of Meta-World's goals, which spares users the minute that upstream takes to draw them."""

import json
import pickle
from pathlib import Path

import metaworld
import numpy as np

from contextual_envs.families import sawyer
from contextual_envs.splits import VALIDATION_SEED, VALIDATION_TASKS

BENCHMARK_SEED = 42


def layouts(tasks: list) -> dict[str, list[list[float]]]:
    by_name: dict[str, list[list[float]]] = {}
    for task in tasks:
        by_name.setdefault(task.env_name.removesuffix("-v3"), []).append(pickle.loads(task.data)["rand_vec"].tolist())
    return by_name


def main() -> None:
    table: dict[str, dict] = {"ml1": {}, "fresh": {}}
    for name in sorted(name.removesuffix("-v3") for name in metaworld.ML1.ENV_NAMES):
        table["ml1"] |= layouts(metaworld.ML1(f"{name}-v3", seed=BENCHMARK_SEED).train_tasks)
        scene, rng = sawyer.Scene(name), np.random.default_rng(VALIDATION_SEED)
        table["fresh"][name] = [scene.fresh_layout(rng) for _ in range(VALIDATION_TASKS)]
    for name, kind in (("ml10", metaworld.ML10), ("ml45", metaworld.ML45)):
        benchmark = kind(seed=BENCHMARK_SEED)
        table |= {f"{name}-train": layouts(benchmark.train_tasks), f"{name}-test": layouts(benchmark.test_tasks)}
    Path(sawyer.__file__).with_name("meta_world_goals.json").write_text(json.dumps(table, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
