"""Many copies of a family in one process, without per-copy Gymnasium overhead."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from contextual_envs import registry
from contextual_envs.actions import actions_of
from contextual_envs.arguments import count, is_whole
from contextual_envs.batch import batch_of
from contextual_envs.env import KEYWORDS, ContextualEnv, refuse_unknown_keywords
from contextual_envs.errors import UsageError
from contextual_envs.parameters import Context
from contextual_envs.plumbing.errors import not_one_of

NO_LIMIT = -1
VECTOR_KEYWORDS = (*KEYWORDS, "env_name", "max_episode_steps", "autoreset_mode", "threads")


class ContextualVectorEnv(VectorEnv):
    """What `gymnasium.make_vec` returns. It gives the same results as `SyncVectorEnv`, faster.

    `task` and `context`, as keywords or reset options, take one value for all copies or a list with one each.
    `threads` step the copies side by side, and never change a result.
    """

    metadata: dict[str, Any] = ContextualEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        family: str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        task: Any = None,
        context: Any = None,
        *,
        threads: int = 1,
        **kwargs: Any,
    ) -> None:
        num_envs, threads = count("num_envs", num_envs), count("threads", threads)
        definition = registry.family_for_env(family, kwargs.get("env_name"))
        refuse_unknown_keywords(definition, kwargs, VECTOR_KEYWORDS)
        self._horizon = _time_limit(definition.horizon if max_episode_steps is None else max_episode_steps)
        if autoreset_mode not in [*AutoresetMode, *(mode.value for mode in AutoresetMode)]:
            raise not_one_of("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.num_envs, self.render_mode = num_envs, render_mode
        self.envs = [
            # There is one window, and it shows the first copy.
            ContextualEnv(
                family, render_mode=None if index and render_mode == "human" else render_mode, **choice, **kwargs
            )
            for index, choice in enumerate(self._per_copy({"task": task, "context": context}))
        ]
        first = self.envs[0]
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = first.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space, self.single_action_space = first.observation_space, first.action_space
        self.observation_space = batch_space(first.observation_space, num_envs)
        self.action_space = batch_space(first.action_space, num_envs)

        self._simulations = [env.simulation for env in self.envs]
        self._batch = batch_of(self._simulations, threads)
        self._actions = actions_of(first.simulation)
        self._action_shape = (num_envs, *self._actions.shape)
        self._observations = np.zeros((num_envs, first.simulation.observation_size), np.float32)
        self._elapsed = np.zeros(num_envs, int)
        self._ended: set[int] = set()
        self._everyone = np.ones(num_envs, bool)
        self._contexts: dict[str, np.ndarray] = {}  # as `info` has them
        self._never_reset, self._started = np.ones(num_envs, bool), False

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.get_attr("np_random_seed")

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise UsageError(f"reset_mask must be a bool array of shape ({self.num_envs},).")
        if isinstance(seed, int | np.integer):
            seed = list(range(seed, seed + self.num_envs))
        choices = self._per_copy(options)
        seeds = [row["seed"] for row in self._per_copy({"seed": seed})]
        for env, choice in zip(self.envs, choices, strict=True):
            env.chosen_context(choice)  # refuse bad options before any copy changes
        for index in np.flatnonzero(mask).tolist():
            self._reset_copy(index, seeds[index], choices[index])
        self._never_reset &= ~mask
        self._started = not self._never_reset.any()
        return self._observations.copy(), self._infos()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._started:
            raise ResetNeeded("Call reset() for every copy before step().")
        actions = self._actions.checked(actions, self._action_shape)
        ended = sorted(self._ended)
        if ended and self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded("Some copies have ended. Call reset(options={'reset_mask': ended}) first.")

        self._elapsed += 1
        running: Sequence[int] = range(self.num_envs)
        if ended:
            running = [index for index in running if index not in self._ended]
        rewards, terminated = self._batch.step(actions, running, self._observations)
        for index in ended:
            self._reset_copy(index)
            rewards[index], terminated[index] = 0.0, False
        truncated = self._elapsed >= self._horizon
        self._ended = set((terminated | truncated).nonzero()[0].tolist())

        infos = self._infos()
        if self._ended and self.autoreset_mode is AutoresetMode.SAME_STEP:
            infos = self._restart_ended(infos, terminated | truncated)
        if self.render_mode == "human":
            self.envs[0].render()
        return self._observations.copy(), rewards, terminated, truncated, infos

    def switch_task(self, parameters: Context | Sequence[Context | None]) -> None:
        """As a single environment's, with one task for all copies or a list with one each. None leaves a copy alone."""
        if not self._started:
            raise ResetNeeded("Call reset() for every copy before switch_task().")
        given = (row["parameters"] for row in self._per_copy({"parameters": parameters}))
        switches = [  # refuse bad parameters before any copy changes
            (env.switch_task, env.family.checked(each))
            for env, each in zip(self.envs, given, strict=True)
            if each is not None
        ]
        self._contexts = {}
        for switch, each in switches:
            switch(each)

    def render(self) -> Any:
        if self.render_mode == "human":
            return self.envs[0].render()
        return tuple(env.render() for env in self.envs)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each copy's result of calling its method `name`, or its value of that attribute."""
        if name in ("reset", "step"):
            raise UsageError(f"call({name!r}) would bypass the count of each copy's steps. Use {name}() itself.")
        if name == "switch_task":
            self._contexts = {}
        found = [getattr(env, name) for env in self.envs]
        return tuple(each(*args, **kwargs) if callable(each) else each for each in found)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """Set an attribute of every copy to one value, or to the entries of a list or tuple."""
        if name in ("task", "context"):
            raise UsageError(
                f"A task changes only at a reset or a switch. Call reset(options={{{name!r}: ...}}) or switch_task()."
            )
        rows = self._per_copy({name: values if isinstance(values, list | tuple) else [values] * self.num_envs})
        for env, row in zip(self.envs, rows, strict=True):
            setattr(env, name, row[name])

    def close_extras(self, **kwargs: Any) -> None:
        self._batch.close()
        for env in self.envs:
            env.close()

    def _restart_ended(self, final_infos: dict[str, Any], ended: np.ndarray) -> dict[str, Any]:
        final_observations = np.full(self.num_envs, None, object)
        for index in np.flatnonzero(ended).tolist():
            final_observations[index] = self._observations[index].copy()
            self._reset_copy(index)
        _set_masks(final_infos, ended)
        final = {"final_obs": final_observations, "final_info": final_infos}
        return self._infos() | final | {f"_{key}": ended.copy() for key in final}

    def _reset_copy(self, index: int, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        seed = None if seed is None else int(seed)
        self._observations[index], _ = self.envs[index].reset(seed=seed, options=options)
        self._elapsed[index] = 0
        self._ended.discard(index)
        for key, value in self._simulations[index].context.items():
            if isinstance(value, str):
                self._contexts = {}  # a longer name would not fit its array
            elif self._contexts:
                self._contexts[key][index] = value

    def _infos(self) -> dict[str, Any]:
        """Gymnasium's layout: an array per key, and beside it `_key`, which marks the copies that have it."""
        first = self._simulations[0]
        if not self._contexts:
            self._contexts = {key: np.array([each.context[key] for each in self._simulations]) for key in first.context}
            self._contexts |= {f"_{key}": self._everyone for key in first.context}
        contexts = {key: values.copy() for key, values in self._contexts.items()}
        infos: dict[str, Any] = {"context": contexts, "_context": self._everyone.copy()}
        for name in first.reports:
            infos[name] = np.array([getattr(simulation, name) for simulation in self._simulations])
            infos[f"_{name}"] = self._everyone.copy()
        return infos

    def _per_copy(self, options: dict[str, Any]) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for key, value in options.items():
            values = value if isinstance(value, list | tuple | range | np.ndarray) else [value] * self.num_envs
            if len(values) != self.num_envs:
                raise UsageError(f"`{key}` has {len(values)} entries. Give one value, or a list of {self.num_envs}.")
            for row, each in zip(rows, values, strict=True):
                row[key] = each
        return rows


def _time_limit(steps: Any) -> int:
    if not is_whole(steps) or (steps < 1 and steps != NO_LIMIT):
        raise UsageError(f"max_episode_steps is {steps!r}. Give a whole number, 1 or more, or -1 for no limit.")
    return sys.maxsize if steps == NO_LIMIT else int(steps)


def _set_masks(infos: dict[str, Any], mask: np.ndarray) -> None:
    for key in [key for key in infos if not key.startswith("_")]:
        infos[f"_{key}"] = mask.copy()
        if isinstance(infos[key], dict):
            _set_masks(infos[key], mask)
