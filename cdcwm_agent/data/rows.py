"""A dataset's episodes as rows of float32: [observation, action, reward], with unit actions and one-hot levels."""

from collections.abc import Iterator, Sequence

import minari
import numpy as np

from cdcwm_agent.data.spaces import Spaces
from contextual_envs.datasets import reader


def unit_of(dataset: minari.MinariDataset) -> dict[str, str]:
    """The name that its task had in the user's logs, to join a record of results. Empty if it had none."""
    unit = dataset.storage.metadata.get("unit")
    return {"unit": unit} if isinstance(unit, str) else {}


def table_shape(datasets: Sequence[minari.MinariDataset], spaces: Spaces) -> tuple[int, int]:
    """One row per observation: [observation, action, reward]."""
    rows = sum(dataset.total_steps + dataset.total_episodes for dataset in datasets)
    return rows, spaces.observation_size + spaces.action_size + 1


def check_episodes(datasets: Sequence[minari.MinariDataset], spaces: Spaces) -> None:
    for dataset in datasets:
        for _ in checked_episodes(dataset, spaces):
            pass


def checked_episodes(dataset: minari.MinariDataset, spaces: Spaces) -> Iterator[tuple[np.ndarray, bool]]:
    """Each episode's rows of the table, and whether it terminated."""
    size = spaces.observation_size
    for episode in reader.episodes(dataset):
        length = len(episode.rewards)
        block = np.zeros((length + 1, size + spaces.action_size + 1), np.float32)
        with np.errstate(over="ignore"):
            block[:, :size] = spaces.flat_observations(episode.observations, length + 1)
            block[:-1, size:-1] = spaces.unit_actions(episode.actions, length)
            block[:-1, -1] = np.reshape(episode.rewards, length)
        if not np.isfinite(block).all():
            raise reader.bad(dataset.id, f"has numbers too large for float32 in episode {episode.id}")
        yield block, bool(episode.terminations[-1])
