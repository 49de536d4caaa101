"""Reading a dataset's episodes, and refusing those that could not be trained on."""

from collections.abc import Iterator, Sequence

import minari
import numpy as np

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import refuse_damage
from cdcwm_agent.data.spaces import LARGEST_ACTION, Spaces
from cdcwm_agent.errors import UsageError


def unit_of(dataset: minari.MinariDataset) -> dict[str, str]:
    """The name that its task had in the user's logs, to join a record of results. Empty if it had none."""
    unit = dataset.storage.metadata.get("unit")
    return {"unit": unit} if isinstance(unit, str) else {}


def _named(dataset: minari.MinariDataset, kind: str, is_bad: np.ndarray) -> str:
    """The unit and the first bad column of (step, column), in brackets, as far as the dataset names them."""
    names = dataset.storage.metadata.get(f"{kind.removesuffix('s')}_names")
    found = [f"unit {unit!r}" for unit in unit_of(dataset).values()]
    if isinstance(names, list) and (len(names),) == is_bad.shape[1:]:
        found.append(f"column {names[is_bad.any(axis=0).argmax()]!r}")
    return f" ({', '.join(found)})" if found else ""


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
    size, steps_seen = spaces.observation_size, 0
    try:
        for episode in dataset.iterate_episodes():
            where, length = f"Episode {episode.id} of {dataset.id}", len(episode.rewards)
            block = np.zeros((length + 1, size + spaces.action_size + 1), np.float32)
            try:
                with np.errstate(over="ignore"):  # an overflow is reported below
                    block[:, :size] = spaces.flat_observations(episode.observations, length + 1)
                    block[:-1, size:-1] = spaces.unit_actions(episode.actions, length)
                    block[:-1, -1] = np.reshape(episode.rewards, length)
            except ValueError as error:
                raise UsageError(
                    f"{where} does not fit its spaces. Its {length} rewards need {length + 1} "
                    f"observations of {size} numbers, and {length} actions of {spaces.action_size}."
                ) from error
            for name, columns in (
                ("observations", block[:, :size]),
                ("actions", block[:, size:-1]),
                ("rewards", block[:, -1]),
            ):
                if not np.isfinite(columns).all():
                    where += _named(dataset, name, ~np.isfinite(columns))
                    raise UsageError(f"{where} has NaN or infinite {name}. Repair or drop that episode.")
            if np.abs(block[:, size:-1]).max() > LARGEST_ACTION:
                where += _named(dataset, "actions", np.abs(block[:, size:-1]) > LARGEST_ACTION)
                raise UsageError(f"{where} has actions outside {spaces.action}. Clip them, or declare wider bounds.")
            if np.any(episode.terminations[:-1]):
                raise UsageError(f"{where} goes on after terminating. Split it into episodes at each termination.")
            if (steps_seen := steps_seen + length) > dataset.total_steps:
                raise UsageError(f"{dataset.id} holds more steps than its metadata says. Make it again.")
            if length:
                yield block, bool(episode.terminations[-1])
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # a damaged file can fail in any way inside h5py or Minari
        raise UsageError(f"Cannot read {dataset.id} ({error}). {built_in.advice(dataset.id)}") from error
    if steps_seen < dataset.total_steps:
        raise UsageError(f"{dataset.id} holds {steps_seen:,} of its {dataset.total_steps:,} steps. Make it again.")
    refuse_damage(dataset)  # last, because the faults above say more
