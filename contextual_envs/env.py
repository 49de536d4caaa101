"""The Gymnasium environment of every family: task selection, seeding and checks around a simulation."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from PIL import Image

from contextual_envs import registry
from contextual_envs.actions import actions_of
from contextual_envs.arguments import count, is_whole, switch
from contextual_envs.errors import UnknownKeywordError, UsageError
from contextual_envs.parameters import Context, copied
from contextual_envs.plumbing.errors import did_you_mean, not_one_of
from contextual_envs.rendering import Window
from contextual_envs.simulation import FRAME_SIZE, Framing, Simulation
from contextual_envs.task_family import Family

KEYWORDS = ("split", "task", "context", "fresh", "render_mode", "width", "height", "camera_id", "camera_name")
RESET_OPTIONS = ("task", "context", "same_task")


class ContextualEnv(gymnasium.Env[np.ndarray, Any]):
    """One copy of a family.

    Each reset draws one of `split`'s tasks, or with `fresh` a new one from its ranges, unless `task` (an index
    into the split) or `context` (any valid parameters) fixes it. Both can also be reset options, which hold until
    changed; `{"task": None}` returns to drawing. `{"same_task": True}` skips the draw for one reset.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "human"]}  # noqa: RUF012  (Gymnasium's convention)

    def __init__(
        self,
        family: str,
        split: str = "train",
        task: int | None = None,
        context: Context | None = None,
        env_name: str | None = None,
        render_mode: str | None = None,
        *,
        fresh: bool = False,
        width: int = FRAME_SIZE,
        height: int = FRAME_SIZE,
        camera_id: int | None = None,
        camera_name: str | None = None,
        **options: Any,
    ) -> None:
        definition = registry.family_for_env(family, env_name)
        refuse_unknown_keywords(definition, options, KEYWORDS)
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise not_one_of("render_mode", render_mode, self.metadata["render_modes"])
        self._address, self._options = definition.address, options
        self.split, self.fresh, self.render_mode = split, switch("fresh", fresh), render_mode
        self._fixed = self.chosen_context({"task": task, "context": context})
        if fresh and self._fixed is not None:
            raise UsageError("fresh=True draws a new task at each reset, but `task` or `context` fixes one. Drop one.")
        self._task_rng = np.random.default_rng()
        self._needs_reseed, self._started = True, False
        self._window = Window(definition.name)
        self._scratch: Simulation | None = None

        self.simulation = definition.simulation(**options)
        self.simulation.set_context(self._fixed or self._tasks[0])
        camera = _chosen_camera(self.simulation, camera_id, camera_name)
        self.simulation.framing = Framing(count("width", width), count("height", height), camera)
        self._observation_size = self.simulation.observation_size
        self._actions = actions_of(self.simulation)
        self.observation_space = Box(*self.simulation.observation_bounds, (self._observation_size,), np.float32)
        self.action_space = self._actions.space()
        self.metadata = self.metadata | {"render_fps": round(1 / self.simulation.step_seconds)}

    @property
    def family(self) -> Family:
        return registry.family(self._address)

    @property
    def split(self) -> str:
        """Setting it frees a fixed task, and the next reset draws from the new split."""
        return self._split

    @split.setter
    def split(self, name: str) -> None:
        family = self.family
        self._tasks = [family.checked(task) for task in family.tasks(name)]
        self._split, self._fixed = name, None

    @property
    def context(self) -> Context:
        """The current task's parameters."""
        return copied(self.simulation.context)

    def chosen_context(self, options: dict[str, Any]) -> Context | None:
        """The context that is fixed after a reset with these options, or None for drawing from the split."""
        for key in options:
            if key not in RESET_OPTIONS:
                raise not_one_of("reset option", key, RESET_OPTIONS)
        task, context = options.get("task"), options.get("context")
        if "same_task" in options:
            if switch("same_task", options["same_task"]) and len(options) > 1:
                raise UsageError("`same_task` was given with `task` or `context`. Give only one of them.")
            if len(options) == 1:
                return self._fixed
        if task is not None and context is not None:
            raise UsageError("Both `task` and `context` were given. Give only one of them.")
        if context is not None:
            return self.family.checked(context)
        if task is None:
            return None
        if not is_whole(task) or not 0 <= task < len(self._tasks):
            raise UsageError(
                f"Split {self.split!r} of {self.family.name} has no task {task!r}. "
                f"Give a whole number from 0 to {len(self._tasks) - 1}."
            )
        return self._tasks[task]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        fixed = self.chosen_context(options) if options else self._fixed
        same_task = options is not None and options.get("same_task", False)
        if same_task and not self._started:
            raise UsageError("There is no task to keep before the first reset. Leave `same_task` out of it.")
        super().reset(seed=seed)
        if seed is not None:
            # A stream of its own, so that a drawn task starts in the same state as that task when fixed.
            self._task_rng = np.random.default_rng([seed, 1])
        context = self.simulation.context if same_task else fixed or self._drawn_task()
        if context != self.simulation.context:
            self.simulation.set_context(context)
            self._needs_reseed = True
        self._fixed = fixed
        if seed is not None or self._needs_reseed:
            self.simulation.reseed(self.np_random)
            self._needs_reseed = False
        self.simulation.reset(self.np_random)
        self._started = True
        return self._observation_and_info()

    def _drawn_task(self) -> Context:
        if not self.fresh:
            return self._tasks[self._task_rng.integers(len(self._tasks))]
        self._needs_reseed = True  # where a context names a pool of goals, the same one may come twice
        return self.family.sample(self.split, self._task_rng)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._started:
            raise ResetNeeded("Call reset() before step().")
        reward, terminated = self.simulation.step(self._actions.checked(action, self._actions.shape))
        observation, info = self._observation_and_info()
        return observation, reward, terminated, False, info

    @property
    def switch_task(self) -> Callable[[Context], None]:
        """Call it with a task's parameters to change task in mid-episode. The robot's state and the clock are kept.

        The next reset chooses its task as if there had been no switch, except that `same_task` keeps the new one.
        """
        if type(self.simulation).switch_context is Simulation.switch_context:
            raise AttributeError(f"{self.family.name} has no switch_task: its task can change only at a reset.")
        return self._switch_task

    def _switch_task(self, parameters: Context) -> None:
        if not self._started:
            raise ResetNeeded("Call reset() before switch_task().")
        self.simulation.switch_context(self.family.checked(parameters))

    def _observation_and_info(self) -> tuple[np.ndarray, dict[str, Any]]:
        simulation = self.simulation
        observation = np.empty(self._observation_size, np.float32)
        simulation.observe(observation)
        info: dict[str, Any] = {"context": copied(simulation.context)}
        for name in simulation.reports:
            info[name] = getattr(simulation, name)
        if self.render_mode == "human":
            self.render()
        return observation, info

    def render(self) -> Any:
        if self.render_mode is None:
            raise UsageError("This environment does not render. Make it with render_mode='rgb_array' or 'human'.")
        if not self._started:
            raise ResetNeeded("Call reset() before render().")
        frame, framing = self.simulation.render(), self.simulation.framing
        if frame.shape[:2] != (framing.height, framing.width) and framing != Framing():
            frame = np.array(Image.fromarray(frame).resize((framing.width, framing.height)))
        if self.render_mode == "rgb_array":
            return frame
        self._window.show(frame, self.metadata["render_fps"])
        return None

    def close(self) -> None:
        self._window.close()
        self.simulation.close()

    # As on Gymnasium's own MuJoCo environments. Other simulations raise AttributeError.

    @property
    def model(self) -> Any:
        return self.simulation.model  # type: ignore[attr-defined]

    @property
    def data(self) -> Any:
        return self.simulation.data  # type: ignore[attr-defined]

    @property
    def set_state(self) -> Callable[[np.ndarray, np.ndarray], None]:
        return self.simulation.set_state  # type: ignore[attr-defined]

    @property
    def oracle(self) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """The current task's true model, on families whose observation determines the state."""
        if type(self.simulation).restore is Simulation.restore:
            raise AttributeError(f"{self.family.name} has no oracle: its simulation cannot restore a state.")
        return self._true_step

    def _true_step(self, observations: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(…, observation) and (…, action) to next observations (…, observation) and rewards (…)."""
        observations = np.asarray(observations, np.float64)
        if observations.shape[-1:] != (self._observation_size,):
            raise UsageError(f"Observations have shape {observations.shape}. Give (…, {self._observation_size}).")
        batch = observations.shape[:-1]
        actions = np.asarray(self._actions.checked(actions, batch + self._actions.shape))
        # A second simulation, so that asking does not disturb the running episode.
        self._scratch = scratch = self._scratch or self.family.simulation(**self._options)
        scratch.set_context(self.simulation.context)
        next_observations, rewards = np.empty(observations.shape, np.float32), np.empty(batch, np.float32)
        for index in np.ndindex(batch):
            scratch.restore(observations[index])
            rewards[index], _ = scratch.step(actions[index])
            scratch.observe(next_observations[index])
        return next_observations, rewards


def refuse_unknown_keywords(family: Family, given: Iterable[str], keywords: Sequence[str]) -> None:
    known = [*keywords, *family.options]
    for keyword in given:
        if keyword not in known:
            raise UnknownKeywordError(  # in Python's own words, which TorchRL looks for
                f"{family.name} got an unexpected keyword argument {keyword!r}.{did_you_mean(keyword, known)} "
                f"Choose from: {', '.join(known)}."
            )


def _chosen_camera(simulation: Simulation, number: int | None, name: str | None) -> int | None:
    if number is None and name is None:
        return None
    if number is not None and name is not None:
        raise UsageError("Both `camera_id` and `camera_name` were given. Give only one of them.")
    cameras = simulation.camera_names()
    if name is not None:
        for index, each in cameras.items():
            if each == name:
                return index
        raise not_one_of("camera_name", name, cameras.values())
    if not is_whole(number) or number not in cameras:
        listed = ", ".join(f"{index} ({each})" for index, each in cameras.items())
        raise UsageError(f"There is no camera_id {number!r}. Choose from: {listed}.")
    return int(number)
