"""Meta-World's scripted experts as a teacher, with graded noise for the poorer levels."""

import warnings
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from contextual_envs.errors import UsageError, require
from contextual_envs.families.sawyer import REWARD_VERSION, Sawyer, Scene
from contextual_envs.parameters import Context
from contextual_envs.simulation import Simulation
from contextual_envs.teachers.teacher import Policy, Teacher

# Standard deviation of the action noise at each level. Without any, an expert would repeat one trajectory.
NOISE = (4.0, 2.0, 1.4, 1.0, 0.6, 0.3, 0.03)
# The experts overshoot, so they hold still while the goal is reached. Where momentum alone would carry the object
# past it, they also move at this share of full speed.
SPEED = {"handle-press": 0.3, "handle-press-side": 0.3}


class ScriptedTeacher(Teacher):
    levels, medium_level, batch_size = len(NOISE), 2, 1
    reference_episodes = 2

    def __init__(self, env_name: str = "") -> None:
        """`env_name` is for the tasks that name none."""
        self._experts = require("metaworld.policies", "metaworld", "Meta-World").ENV_POLICY_MAP
        self._scratch: Scene | None = None
        self._env_name = env_name
        self._goals: dict[tuple, np.ndarray] = {}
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
        other_goal = (
            self._goal_of(env_name, context["layout"]) if context.get("layout", arm.layout) != arm.layout else None
        )
        grip = 0.0

        def act(observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
            nonlocal grip
            if arm.success:
                return np.array([0, 0, 0, grip]) + NOISE[level] * noise
            action = self._action(env_name, observations[0], arm.goal if other_goal is None else other_goal)
            grip = action[3]
            return action + NOISE[level] * noise

        return act

    def mean_actions(self, level: int, observations: np.ndarray, told: Sequence[Context]) -> np.ndarray:
        """Levels differ only in their noise. An observation does not show success, so this never holds still."""
        actions = []
        for observation, context in zip(observations, told, strict=True):
            env_name, goal = context.get("env_name", self._env_name), observation[-3:]
            if "layout" in context:
                goal = self._goal_of(env_name, context["layout"])
            elif not goal.any():
                raise UsageError(
                    "This task is a pool of goals, and the observation hides which one was drawn. "
                    "Make the environment with goal_observable=True, or use `build --labels`."
                )
            actions.append(self._action(env_name, observation, goal))
        return np.array(actions)

    def _action(self, env_name: str, observation: np.ndarray, goal: np.ndarray) -> np.ndarray:
        shown = observation.astype(np.float64)
        shown[-3:] = goal
        with warnings.catch_warnings(action="ignore"):  # the experts warn whenever they saturate
            action = self._experts[f"{env_name}-v3"]().get_action(shown).clip(-1, 1)
        action[:3] *= SPEED.get(env_name, 1.0)
        return action

    def _goal_of(self, env_name: str, layout: Sequence[float]) -> np.ndarray:
        if (key := (env_name, *layout)) not in self._goals:
            if self._scratch is None or self._scratch.env_name != env_name:
                self._scratch = Scene(env_name)
            self._goals[key] = self._scratch.start(layout, goal_observable=True)[-3:].copy()
        return self._goals[key]
