"""A user's logs and batches, in whatever holds them, as flat arrays in the user's units."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import minari
import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from cdcwm_agent.data.coding import flat, parts_of
from cdcwm_agent.data.columns import Columns
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.errors import UsageError
from contextual_envs.plumbing.spaces import keys_of

FIELDS = ("observations", "actions", "rewards", "next_observations")
END_FLAGS = ("terminations", "truncations", "terminals", "timeouts")


class Log(NamedTuple):
    """One row per step, in float64."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    starts_episode: np.ndarray


def on_host(values: Any) -> Any:
    if type(values) is np.ndarray:
        return values
    if isinstance(values, Mapping):
        return {key: on_host(part) for key, part in values.items()}
    if isinstance(values, tuple):
        return tuple(map(on_host, values))
    return values.detach().cpu().double().numpy() if isinstance(values, Tensor) else values


def batch_size(space: Space, values: Any) -> int | None:
    """The length of the leading axis, if these are stacked members of the space."""
    if keys := keys_of(space):
        sizes = {batch_size(*part) for part in parts_of(space, values, keys)}
        if len(sizes) > 1 and sizes - {None, 1}:
            raise ValueError("The entries have different leading axes.")
        return None if None in sizes else sizes.pop()
    shape = np.shape(values)
    return shape[0] if shape and shape[1:] == space.shape else None


def refuse_other_names(log: Any, columns: Columns) -> None:
    """Of all logs, only a Minari dataset can name its columns."""
    metadata = log.storage.metadata if isinstance(log, minari.MinariDataset) else {}
    for what, own in (("observation", columns.observation_names), ("action", columns.action_names)):
        if own and (given := metadata.get(f"{what}_names")) and given != own:
            raise UsageError(
                f"The agent was trained with the {what}s {own}, and {log.id} has {given}. Import the log with the "
                "same columns, in the same order."
            )


def read(log: Any, layout: Spaces) -> Log:
    """`log` has the FIELDS as keys or attributes, or is a Minari dataset or other collection of such things."""
    if _field(log, "rewards") is not None:
        return _read_one(log, layout)
    parts = list(log) if isinstance(log, Iterable) and not isinstance(log, str | Mapping | np.ndarray | Tensor) else []
    if not parts or any(_field(part, "rewards") is None for part in parts):
        raise UsageError(
            f"adapt() takes four arrays ({', '.join(FIELDS)}), or one log that has them as keys or attributes, or "
            "a Minari dataset or a list of its episodes."
        )
    episodes = [_read_one(part, layout) for part in parts]
    for episode in episodes[1:]:
        episode.starts_episode[:1] = True
    return Log(*map(np.concatenate, zip(*episodes, strict=True)))


def _read_one(log: Any, layout: Spaces) -> Log:
    if (tasks := _field(log, "tasks")) is not None and len(np.unique(tasks)) > 1:
        raise UsageError(f"This log holds {len(np.unique(tasks))} tasks. Give adapt() the steps of one.")
    rewards = _field(log, "rewards")
    steps = len(rewards) if np.ndim(rewards) else 1
    rewards = _rows(log, "rewards", spaces.Box(-np.inf, np.inf, ()), steps)[:, 0]
    actions = _rows(log, "actions", layout.action, steps)
    if is_episode := _field(log, "next_observations") is None:
        states = _rows(log, "observations", layout.observation, steps + 1, ", or else give next_observations too")
        observations, following = states[:-1], states[1:]
    else:
        observations, following = (_rows(log, name, layout.observation, steps) for name in FIELDS[::3])

    ended = np.zeros(steps, bool)
    for name in END_FLAGS:
        if _field(log, name) is not None:
            ended |= _rows(log, name, spaces.Box(0, 1, ()), steps)[:, 0] != 0
    if is_episode and ended[:-1].any():
        raise UsageError("This log has several episodes, so it needs next_observations. Give them, or a list of logs.")
    starts = np.full(steps, is_episode)
    starts[1:] = ended[:-1] | (observations[1:].astype(np.float32) != following[:-1].astype(np.float32)).any(1)
    return Log(observations, actions, rewards, following, starts)


def _field(log: Any, name: str) -> Any:
    return on_host(log.get(name) if isinstance(log, Mapping) else getattr(log, name, None))


def _rows(log: Any, name: str, space: Space, count: int, alternative: str = "") -> np.ndarray:
    try:
        return flat(space, _field(log, name), count, strict=True)
    except (ValueError, KeyError, IndexError, TypeError) as error:
        wanted = f"{count:,} rows, each {described(space)}{alternative}"
        raise UsageError(f"The log's {name} do not fit. Give {wanted}.") from error


def described(space: Space) -> str:
    return f"of the shape {space.shape}" if isinstance(space, spaces.Box) else f"from {space}"
