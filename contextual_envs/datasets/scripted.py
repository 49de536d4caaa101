"""Meta-World's scripted experts as a teacher, with graded noise for the poorer levels."""

import warnings
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from contextual_envs.datasets.teacher import Policy, Teacher
from contextual_envs.errors import require
from contextual_envs.families.sawyer import REWARD_VERSION, Sawyer, Scene
from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation

# Standard deviation of the action noise at each level. Without any, an expert would repeat one trajectory.
NOISE = (4.0, 2.0, 1.4, 1.0, 0.6, 0.3, 0.03)
# The experts overshoot, so they hold still while the goal is reached. Where momentum alone would carry the object
# past it, they also move at this share of full speed.
SPEED = {"handle-press": 0.3, "handle-press-side": 0.3}


class ScriptedTeacher(Teacher):
    levels, medium_level, batch_size = len(NOISE), 2, 1
    reference_episodes = 2

    def __init__(self) -> None:
        self._experts = require("metaworld.policies", "metaworld", "Meta-World").ENV_POLICY_MAP
        self._scratch: Scene | None = None
        self.description = {
            "kind": "scripted",
            "metaworld": version("metaworld"),
            "reward_version": REWARD_VERSION,
            "noise": NOISE,
            "speed": SPEED,
        }

    def policy(self, level: int, told: Sequence[Context], simulations: Sequence[Simulation]) -> Policy:
        (context,), (arm,) = told, simulations
        assert isinstance(arm, Sawyer)
        env_name = context.get("env_name", arm.env_name)
        expert = self._experts[f"{env_name}-v3"]()
        other_goal = (
            self._goal_of(env_name, context["layout"]) if context.get("layout", arm.layout) != arm.layout else None
        )
        grip = 0.0

        def act(observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
            nonlocal grip
            if arm.success:
                return np.array([0, 0, 0, grip]) + NOISE[level] * noise
            shown = observations[0].astype(np.float64)
            shown[-3:] = arm.goal if other_goal is None else other_goal
            with warnings.catch_warnings(action="ignore"):  # the experts warn whenever they saturate
                action = expert.get_action(shown).clip(-1, 1)
            action[:3] *= SPEED.get(env_name, 1.0)
            grip = action[3]
            return action + NOISE[level] * noise

        return act

    def _goal_of(self, env_name: str, layout: Sequence[float]) -> np.ndarray:
        self._scratch = self._scratch or Scene(env_name)
        return self._scratch.start(layout, goal_observable=True)[-3:]
