"""examples/d3rlpy_iql.py. d3rlpy pins another Gymnasium, so it is installed beside our environment and not into it."""

import os
from pathlib import Path

import numpy as np
import pytest

import contextual_envs

EXAMPLE = Path(__file__).parents[2] / "examples" / "d3rlpy_iql.py"
PACKAGES = """
d3rlpy==2.8.1 gym==0.26.2 gym-notices structlog colorama click tqdm
dataclasses-json==0.6.7 marshmallow==3.26.1 typing-inspect mypy-extensions
"""


def returns(told):
    """Of walking straight to `told(goal)`, from the example's starts."""
    envs = [contextual_envs.family("point-robot").make(split="id", task=task) for task in range(10)]
    totals = np.zeros(len(envs))
    for task, env in enumerate(envs):
        place, info = env.reset(seed=task)
        target = told(np.array([info["context"]["goal_x"], info["context"]["goal_y"]]))
        for _ in range(20):
            place, reward, *_ = env.step((10 * (target - place)).clip(-1, 1))
            totals[task] += reward
    return totals.mean()


@pytest.mark.install
def test_d3rlpys_iql_learns_from_the_loaded_arrays(python, store, tmp_path):
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", *PACKAGES.split())
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    learned = float(python(EXAMPLE, PYTHONPATH=path).stdout.split()[-1])
    blind, best = returns(np.zeros_like), returns(lambda goal: goal)
    print(f"IQL {learned}; walking to the middle {blind:.2f}; walking to the goal {best:.2f}")
    assert best - 0.2 * (best - blind) < learned <= best + 0.01
