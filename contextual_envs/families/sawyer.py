"""Meta-World's Sawyer arm behind our interface: seeded, restartable and picklable, which upstream is not."""

import copy
import itertools
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import mujoco
import numpy as np

from contextual_envs.arguments import switch
from contextual_envs.errors import UsageError, require
from contextual_envs.families.sawyer_stepper import Stepper
from contextual_envs.physics import instability_counters, refuse_instability
from contextual_envs.rendering import Camera, camera_names
from contextual_envs.simulation import Simulation

ACTION_REPEAT = 2
REWARD_VERSION = "v2"
MODEL_FIELDS_THAT_RESETS_EDIT = ("body_pos", "body_quat", "site_pos", "geom_pos")


class Scene:
    """One upstream environment, which every start returns to its newly made state."""

    def __init__(self, env_name: str) -> None:
        self._upstream = require("metaworld", "metaworld", "Meta-World")
        self.env_name = env_name
        self.env = self._upstream.ALL_V3_ENVIRONMENTS[f"{env_name}-v3"](reward_function_version=REWARD_VERSION)
        self.stepper = Stepper(self.env)
        self._attributes = _copied(vars(self.env))
        self._fields = {name: getattr(self.env.model, name).copy() for name in MODEL_FIELDS_THAT_RESETS_EDIT}
        self.instabilities = instability_counters(self.env.data)

    def start(self, layout: Sequence[float], goal_observable: bool) -> np.ndarray:
        """The first observation. `layout` is upstream's `rand_vec`: where the object and the goal are."""
        requests = itertools.count()

        def fixed_layout() -> np.ndarray:
            if next(requests) > 20:  # upstream asks again, for ever, until it likes the answer
                raise UsageError(
                    f"{self.env_name} rejects the layout {list(layout)}. Put the object and goal further apart."
                )
            return np.array(layout)

        return self._start(fixed_layout, goal_observable)

    def fresh_layout(self, rng: np.random.Generator) -> list[float]:
        space, drawn = self.env._random_reset_space, []

        def random_layout() -> np.ndarray:
            drawn.append(rng.uniform(space.low, space.high))
            return drawn[-1].copy()

        self._start(random_layout, goal_observable=False)
        return drawn[-1].tolist()

    def _start(self, next_layout: Callable[[], np.ndarray], goal_observable: bool) -> np.ndarray:
        env = self.env
        vars(env).clear()
        vars(env).update(_copied(self._attributes))
        for name, values in self._fields.items():
            setattr(env.model, name, values)
        mujoco.mj_resetData(env.model, env.data)
        mujoco.mj_forward(env.model, env.data)
        task = {"env_cls": type(env), "rand_vec": None, "partially_observable": not goal_observable}
        env.set_task(self._upstream.Task(self.env_name, pickle.dumps(task)))
        env._get_state_rand_vec = next_layout
        return env.reset()[0]


class Sawyer(Simulation):
    """One step holds the action for two upstream steps and sums their rewards."""

    observation_size, action_size = 39, 4
    can_terminate = False
    step_seconds = ACTION_REPEAT * 0.0125
    reports: tuple[str, ...] = ("success",)

    def __init__(self, goal_observable: bool = False) -> None:
        self.goal_observable, self.success = switch("goal_observable", goal_observable), 0.0
        require("metaworld", "metaworld", "Meta-World")
        self.env_name = ""
        self.layout: Sequence[float] = ()
        self._scene: Scene | None = None
        self._camera: Camera | None = None
        self._history: list[np.ndarray | tuple[np.ndarray, np.ndarray]] | None = None  # actions, and states set

    @property
    def scene(self) -> Scene:
        if self._scene is None or self._scene.env_name != self.env_name:
            self.close()
            self._scene = Scene(self.env_name)
        return self._scene

    @property
    def model(self) -> mujoco.MjModel:
        return self.scene.env.model

    @property
    def data(self) -> mujoco.MjData:
        return self.scene.env.data

    @property
    def goal(self) -> np.ndarray:
        return self.scene.env._target_pos

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        self.scene.env.set_state(qpos, qvel)
        self._history = [*(self._history or []), (np.array(qpos), np.array(qvel))]

    def reset(self, rng: np.random.Generator | None = None) -> None:
        self._observation = self.scene.start(self.layout, self.goal_observable)
        self.success, self._history = 0.0, []

    def step(self, action: np.ndarray) -> tuple[float, bool]:
        assert self._history is not None, "Call reset() before step()."
        scene, total = self.scene, 0.0
        self._history.append(action.copy())
        for _ in range(ACTION_REPEAT):
            self._observation, reward, self.success = scene.stepper.step(action)
            total += reward
        refuse_instability(scene.instabilities, self.context)
        return total, False

    def observe(self, out: np.ndarray) -> None:
        out[:] = self._observation

    def camera_names(self) -> dict[int, str]:
        return camera_names(self.model)

    def render(self) -> np.ndarray:
        self._camera = self._camera or Camera(self.model, self.framing)
        view = mujoco.MjvCamera()
        view.lookat[:], view.distance, view.azimuth, view.elevation = (0, 0.65, 0.1), 1.3, 215, -25
        return self._camera.picture(self.data, view)

    def close(self) -> None:
        if self._camera is not None:
            self._camera.close()
            self._camera = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scene": None, "_camera": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Upstream's own copies drift from the original, so the episode so far is replayed instead."""
        vars(self).update(state)
        if (history := self._history) is not None:
            self.reset()
            for event in history:
                if isinstance(event, tuple):
                    self.set_state(*event)
                else:
                    self.step(event)


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """Arrays that are views of the simulator stay views: some rewards rely on their being live."""

    def owns_data(value: Any) -> bool:
        return isinstance(value, dict | list) or (isinstance(value, np.ndarray) and value.base is None)

    return copy.deepcopy({name: value for name, value in attributes.items() if owns_data(value)}) | {
        name: value for name, value in attributes.items() if not owns_data(value)
    }
