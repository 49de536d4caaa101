"""Measure how fast randomness must fall for the returns of a family's `history` tier to rise evenly.

    python scripts/benchmarks/history_schedules.py [NAME ...]

A family's schedule is part of its recipe, so changing one changes the datasets under contextual/NAME/history.
"""

import itertools
import json
import sys

import numpy as np

import contextual_envs
from contextual_envs.datasets import tiers
from contextual_envs.teachers import catalogue
from contextual_envs.teachers.rollouts import Plan, Roller

EPSILONS = np.linspace(1, 0, 11)
EPISODES = 20  # for each ε, or one for each training task if that is more


def schedule(family: contextual_envs.Family) -> list[float]:
    """The ε that earns 0%, 10%, … 100% of the way from the return of random actions to the expert's."""
    roller, tasks = Roller(family, catalogue.load_teacher(family).for_split("train")), family.tasks("train")
    tasks = list(itertools.islice(itertools.cycle(tasks), max(EPISODES, len(tasks))))
    expert = roller.teacher.levels - 1
    returns = [
        roller.mean_return(Plan(task, seed, expert, epsilon=epsilon) for seed, task in enumerate(tasks))
        for epsilon in EPSILONS.tolist()
    ]
    targets = np.linspace(returns[0], returns[-1], 11)
    return [1.0, *np.interp(targets[1:-1], np.maximum.accumulate(returns), EPSILONS).round(3).tolist(), 0.0]


if __name__ == "__main__":
    schedules = json.loads(tiers.HISTORY_SCHEDULES.read_bytes())
    for name in sys.argv[1:] or list(schedules):
        schedules[name] = schedule(contextual_envs.family(name))
        lines = (f' "{key}": {values}' for key, values in sorted(schedules.items()))
        tiers.HISTORY_SCHEDULES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(name, schedules[name], flush=True)
