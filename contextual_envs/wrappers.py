"""Wrappers for meta-learning: several episodes of one task as one, and the task's parameters as an observation."""

import copy
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Discrete, flatten, flatten_space
from gymnasium.utils import RecordConstructorArgs

from contextual_envs.arguments import count, switch
from contextual_envs.env import ContextualEnv
from contextual_envs.errors import UsageError

__all__ = ["ContextInObservation", "Trials"]


class Trials(gymnasium.Wrapper, RecordConstructorArgs):
    """One task for `episodes` inner episodes, as one long episode that ends as the last of them does.

    The step that ends any other returns the next one's first observation. `info` holds `inner_episode`, the
    step's episode from 0, and what the step returned within it: `inner_observation`, `inner_terminated` and
    `inner_truncated`.

    With `feedback`, each observation is followed by the last action, its reward, and 1 if it ended an inner
    episode, as RL² wants. They are zero at the start of a trial. A discrete action is one-hot.
    """

    def __init__(self, env: gymnasium.Env, episodes: int = 3, feedback: bool = False) -> None:
        _contextual(env, "Trials")
        self.episodes, self.feedback = count("episodes", episodes), switch("feedback", feedback)
        RecordConstructorArgs.__init__(self, episodes=self.episodes, feedback=self.feedback)
        gymnasium.Wrapper.__init__(self, env)
        self._episode: int | None = None
        if feedback:
            coded = flatten_space(env.action_space) if isinstance(env.action_space, Discrete) else env.action_space
            actions = _vector_space(coded, "actions", "Trials with feedback")
            self._action_bounds = actions.low, actions.high
            self.observation_space = _extended(
                _vector_space(env.observation_space, "observations", "Trials with feedback"),
                np.append(np.minimum(actions.low, 0), [-np.inf, 0]),
                np.append(np.maximum(actions.high, 0), [np.inf, 1]),
            )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = 0
        info = info | self._marks(observation, False, False)
        if self.feedback:
            observation = _joined(self.observation_space, observation, np.zeros(len(self._action_bounds[0]) + 2))
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise ResetNeeded("Call reset() before step(), and again after each trial.")
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info | self._marks(observation, terminated, truncated)
        ended = terminated or truncated
        if ended and self._episode + 1 == self.episodes:
            self._episode = None
        elif ended:
            observation, _ = self.env.reset(options={"same_task": True})
            self._episode += 1
            terminated = truncated = False
        if self.feedback:
            coded: Any = flatten(self.action_space, int(action)) if isinstance(self.action_space, Discrete) else action
            applied = np.clip(coded, *self._action_bounds)
            observation = _joined(self.observation_space, observation, applied, [reward, ended])
        return observation, reward, terminated, truncated, info

    def _marks(self, observation: Any, terminated: bool, truncated: bool) -> dict[str, Any]:
        return {
            "inner_episode": self._episode,
            "inner_observation": copy.deepcopy(observation),
            "inner_terminated": terminated,
            "inner_truncated": truncated,
        }


class ContextInObservation(gymnasium.ObservationWrapper, RecordConstructorArgs):
    """Each observation is followed by the task's parameters, in the family's order and units. A choice is one-hot.

    This tells an agent its task, so its scores are an oracle's and not those of adaptation.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self._parameters = _contextual(env, "ContextInObservation").family.parameters
        RecordConstructorArgs.__init__(self)
        gymnasium.ObservationWrapper.__init__(self, env)
        unbounded = np.full(len(self._task_numbers()), np.inf)
        space = _vector_space(env.observation_space, "observations", "ContextInObservation")
        self.observation_space = _extended(space, -unbounded, unbounded)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return _joined(self.observation_space, observation, self._task_numbers())

    def _task_numbers(self) -> list[float]:
        context = self.env.unwrapped.context  # type: ignore[attr-defined]
        return [number for parameter in self._parameters for number in parameter.numbers(context[parameter.name])]


def _contextual(env: Any, wrapper: str) -> ContextualEnv:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise UsageError(
            f"{wrapper} wraps a single environment. For many, call "
            f"gymnasium.make_vec(..., vectorization_mode='sync', wrappers=[{wrapper}])."
        )
    if not isinstance(base := getattr(env, "unwrapped", None), ContextualEnv):
        raise UsageError(f"{wrapper} cannot tell the task of {env!r}. Give it a family's environment.")
    return base


def _vector_space(space: gymnasium.Space, contents: str, wrapper: str) -> Box:
    if not isinstance(space, Box) or len(space.shape) != 1:
        raise UsageError(
            f"{wrapper} needs {contents} that are vectors, and got {space}. Apply it before what made these."
        )
    return space


def _extended(space: Box, low: np.ndarray, high: np.ndarray) -> Box:
    dtype = np.result_type(space.dtype, np.float32)
    return Box(np.append(space.low, low).astype(dtype), np.append(space.high, high).astype(dtype), dtype=dtype.type)


def _joined(space: gymnasium.Space, *parts: Any) -> np.ndarray:
    return np.concatenate(parts, dtype=space.dtype)
