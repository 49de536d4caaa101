"""Measure what the rules of docs/suite.md ask of a family's teacher and of its build, for its card.

    python scripts/admission.py NAME [--build]

`--build` times a `mixed` build on two cores, into a store that is then thrown away. Nothing else may be running.
"""

import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import contextual_envs
from contextual_envs.datasets import build, catalogue
from contextual_envs.datasets.episodes import Level, Plan, Roller

CARDS = Path(__file__).parents[1] / "datasets"
FRESH_TASKS, FRESH_SEED, OOD_EPISODES = 100, 2028, 5


def teacher_evidence(family: contextual_envs.Family) -> dict[str, Any]:
    """The fixed tasks are chosen on the fresh tasks themselves, which can only flatter them."""
    roller, rng = Roller(family, catalogue.load_teacher(family)), np.random.default_rng(FRESH_SEED)
    expert, fresh = roller.teacher.levels - 1, [family.sample("train", rng) for _ in range(FRESH_TASKS)]

    def returns(tasks: list[contextual_envs.Context], level: Level, told: Any = None) -> np.ndarray:
        plans = (Plan(task, seed, level, told, sampled=False) for seed, task in enumerate(tasks))
        return np.array([episode.total_reward for episode in roller.run(plans)])

    fixed = [returns(fresh, expert, told) for told in family.tasks("train") + family.tasks("val")]
    ood = family.tasks("ood")
    return {
        "teacher": roller.teacher.description["weights_sha256"],
        "fresh": {
            "random": returns(fresh, "random").mean(),
            "one_task": max(each.mean() for each in fixed),
            "two_tasks": max(np.maximum(*pair).mean() for pair in itertools.combinations(fixed, 2)),
            "ceiling": returns(fresh, expert).mean(),
        },
        "ood": returns(ood * OOD_EPISODES, expert).reshape(OOD_EPISODES, len(ood)).mean(0).tolist(),
    }


def build_seconds(name: str) -> float:
    with tempfile.TemporaryDirectory() as store:
        os.environ["MINARI_DATASETS_PATH"], started = store, time.perf_counter()
        build(name, workers=2)
        return time.perf_counter() - started


if __name__ == "__main__":
    name, file = sys.argv[1], CARDS / sys.argv[1] / "admission.json"
    known = json.loads(file.read_bytes()) if file.exists() else {}
    if "--build" in sys.argv:
        known["build_seconds"] = round(build_seconds(name))
    else:
        known |= teacher_evidence(contextual_envs.family(name))
    file.write_text(json.dumps(known, indent=1) + "\n")
    print(known)
