"""A family's teacher for use in your own code: observations and task parameters in, mean actions out."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from contextual_envs import registry
from contextual_envs.actions import actions_of
from contextual_envs.arguments import is_whole
from contextual_envs.parameters import Context
from contextual_envs.plumbing.errors import UsageError, did_you_mean
from contextual_envs.task_family import Family
from contextual_envs.teachers.catalogue import load_teacher


def teacher(name: str, path: Path | str | None = None) -> "Expert":
    """A family's teacher, or the one that `teach` wrote to `path`. Its `act(obs, context)` gives mean actions."""
    return Expert(registry.family(name), Path(path) if path else None)


class Expert:
    """It is told the task, so whatever it gives is privileged. Levels count from 0 to `levels - 1`, the expert."""

    def __init__(self, family: Family, path: Path | None = None) -> None:
        self.family, self._teacher = family, load_teacher(family, path)
        self.levels, self.medium_level = self._teacher.levels, self._teacher.medium_level
        with contextlib.closing(family.simulation()) as simulation:
            self._observation_size, self._actions = simulation.observation_size, actions_of(simulation)

    def act(self, obs: Any, context: Context | Sequence[Context], level: int | str | None = None) -> Any:
        """The mean action, as float32 within [−1, 1]: (action,) for one observation, and (batch, action) for a batch.

        A discrete action is a whole number, and a batch of them is (batch,).

        Args:
            obs: (observation,) or (batch, observation).
            context: The task's parameters. A batch may also have a list with one for each row, or a dict of arrays,
                as in a vector environment's `info["context"]`.
            level: A number, "medium" or "expert", which is the default.
        """
        observations = self._checked_observations(obs)
        rows = observations.reshape(-1, self._observation_size)
        contexts, chosen = self._contexts(context, len(rows)), self._level(level)
        actions = self._teacher.mean_actions(chosen, rows, contexts) if len(rows) else np.zeros(0)
        actions = self._actions.clipped(actions).astype(self._actions.dtype).reshape(len(rows), *self._actions.shape)
        return actions if observations.ndim == 2 else actions[0]

    def _checked_observations(self, obs: Any) -> np.ndarray:
        size = self._observation_size
        try:
            with np.errstate(over="ignore"):  # an overflow is reported as an infinity
                observations = np.asarray(obs, np.float32)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The observations are not an array of numbers ({error}). Give one.") from error
        if observations.ndim not in (1, 2) or observations.shape[-1] != size:
            raise UsageError(
                f"The observations have shape {observations.shape}. Give ({size},) or (batch, {size}), "
                f"as {self.family.name} does without wrappers."
            )
        if not np.isfinite(observations).all():
            raise UsageError("The observations hold NaN or infinity. Give finite numbers.")
        return observations

    def _contexts(self, context: Any, count: int) -> list[Context]:
        if isinstance(context, Mapping):
            # A vector environment puts a mask `_key` beside each `key`.
            context = {key: value for key, value in context.items() if not (str(key)[:1] == "_" and key[1:] in context)}
            if not (lengths := self._batch_lengths(context)):
                return [self.family.checked(context)] * count
            if wrong := [length for length in lengths.values() if length != count]:
                raise UsageError(f"There are {wrong[0]} contexts for {count} observations. Give one, or one for each.")
            context = [context | {key: context[key][row] for key in lengths} for row in range(count)]
        if not isinstance(context, list | tuple | np.ndarray) or not all(isinstance(each, Mapping) for each in context):
            return [self.family.checked(context)]  # which says what a context is
        if len(context) != count:
            raise UsageError(f"There are {len(context)} contexts for {count} observations. Give one, or one for each.")
        return [self.family.checked(each) for each in context]

    def _batch_lengths(self, context: dict[str, Any]) -> dict[str, int]:
        """For the parameters that have one more axis than a single task gives them."""
        return {
            parameter.name: len(value)
            for parameter in self.family.parameters
            if np.asarray(value := context.get(parameter.name), object).ndim == (2 if parameter.size else 1)
            and value is not None
        }

    def _level(self, level: Any) -> int:
        named = {"medium": self.medium_level, "expert": self.levels - 1}
        if level is None or (isinstance(level, str) and level in named):
            return named[level or "expert"]
        if not is_whole(level) or not 0 <= level < self.levels:
            raise UsageError(
                f"The teacher has no level {level!r}.{did_you_mean(level, named)} "
                f"Give 0 to {self.levels - 1}, 'medium' or 'expert'."
            )
        return int(level)
