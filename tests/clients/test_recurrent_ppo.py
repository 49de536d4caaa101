"""examples/recurrent_ppo.py. `make test-slow` installs sb3-contrib."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

import contextual_envs

EXAMPLE = Path(__file__).parents[2] / "examples" / "recurrent_ppo.py"
TRIAL_STEPS = 40


def blind_ceiling():
    """A policy that ignores its task is in the same places under every goal, so the best single place bounds it."""
    goals = np.array([[task["goal_x"], task["goal_y"]] for task in contextual_envs.family("point-robot").tasks("id")])
    nearest = minimize(lambda place: np.linalg.norm(goals - place, axis=1).mean(), np.zeros(2), method="Nelder-Mead")
    return -TRIAL_STEPS * nearest.fun


@pytest.mark.slow
def test_recurrent_ppo_on_trials_beats_every_task_blind_policy(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    learned = float(capsys.readouterr().out.split()[-1])
    print(f"Recurrent PPO {learned}; no task-blind policy exceeds {blind_ceiling():.1f}")
    assert learned > blind_ceiling() + 1
