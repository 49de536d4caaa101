"""Many copies of a family in one process, without per-copy Gymnasium overhead."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from contextual_envs.actions import checked_actions
from contextual_envs.env import ContextualEnv
from contextual_envs.errors import UsageError, unknown


class ContextualVectorEnv(VectorEnv):
    """What `gymnasium.make_vec` returns. It gives the same results as `SyncVectorEnv`, faster.

    `task` and `context`, as keywords or reset options, take one value for all copies or a list with one each.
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
        **kwargs: Any,
    ) -> None:
        if num_envs < 1:
            raise UsageError(f"num_envs is {num_envs}. Give 1 or more.")
        if autoreset_mode not in [*AutoresetMode, *(mode.value for mode in AutoresetMode)]:
            raise unknown("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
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

        self._horizon = max_episode_steps or first.family.horizon
        self._simulations = [env.simulation for env in self.envs]
        self._action_shape = (num_envs, first.simulation.action_size)
        self._observations = np.zeros((num_envs, first.simulation.observation_size), np.float32)
        self._elapsed = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)
        self._contexts: dict[str, np.ndarray] = {}
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        options = dict(options or {})
        mask = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise UsageError(f"reset_mask must be a bool array of shape ({self.num_envs},).")
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = list(range(seed, seed + self.num_envs))
        choices = self._per_copy(options)
        seeds = [row["seed"] for row in self._per_copy({"seed": seed})]
        for env, choice in zip(self.envs, choices, strict=True):
            env.chosen_context(choice)  # refuse bad options before any copy changes
        for index in np.flatnonzero(mask).tolist():
            self._reset_copy(index, seeds[index], choices[index])
        self._started = True
        return self._observations.copy(), self._infos()

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not self._started:
            raise ResetNeeded("Call reset() before step().")
        actions = checked_actions(actions, self._action_shape)
        if self.autoreset_mode is AutoresetMode.DISABLED and self._ended.any():
            raise ResetNeeded("Some copies have ended. Call reset(options={'reset_mask': ended}) first.")

        self._elapsed += 1
        outcomes = []
        copies = zip(self._simulations, actions, self._observations, self._ended.tolist(), strict=True)
        for index, (simulation, action, observation, ended) in enumerate(copies):
            if ended:
                self._reset_copy(index)
                outcomes.append((0.0, False))
            else:
                outcomes.append(simulation.step(action))
                simulation.observe(observation)
        rewards, terminated = map(np.array, zip(*outcomes, strict=True))
        truncated = self._elapsed >= self._horizon
        self._ended = terminated | truncated

        infos = self._infos()
        if self.autoreset_mode is AutoresetMode.SAME_STEP and self._ended.any():
            infos = self._restart_ended(infos)
        if self.render_mode == "human":
            self.envs[0].render()
        return self._observations.copy(), rewards, terminated, truncated, infos

    def render(self) -> Any:
        if self.render_mode == "human":
            return self.envs[0].render()
        return tuple(env.render() for env in self.envs)

    def close_extras(self, **kwargs: Any) -> None:
        for env in self.envs:
            env.close()

    def _restart_ended(self, final_infos: dict[str, Any]) -> dict[str, Any]:
        ended = self._ended.copy()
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
        self._elapsed[index], self._ended[index] = 0, False
        self._contexts = {}

    def _infos(self) -> dict[str, Any]:
        """Gymnasium's layout: an array per key, and beside it `_key`, which marks the copies that have it."""
        first = self._simulations[0]
        if not self._contexts:
            self._contexts = {key: np.array([each.context[key] for each in self._simulations]) for key in first.context}
        infos: dict[str, Any] = {"context": {key: values.copy() for key, values in self._contexts.items()}}
        for name in first.reports:
            infos[name] = np.array([getattr(simulation, name) for simulation in self._simulations])
        _set_masks(infos, np.ones(self.num_envs, bool))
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


def _set_masks(infos: dict[str, Any], mask: np.ndarray) -> None:
    for key in [key for key in infos if not key.startswith("_")]:
        infos[f"_{key}"] = mask.copy()
        if isinstance(infos[key], dict):
            _set_masks(infos[key], mask)
