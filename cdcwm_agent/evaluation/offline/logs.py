"""Units' logs as episodes, and the division of a held-out log into a context and the rest."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import minari
import numpy as np
import torch
from torch import Tensor

from cdcwm_agent.data.reading import checked_episodes
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.store import Transitions

CONTEXT_SHARE, MOST_CONTEXT_STEPS = 0.25, 500
MOST_STEPS = 200_000  # that are kept of all training logs together, and again of all held-out ones


@dataclass(frozen=True)
class Episode:
    steps: Transitions
    terminated: bool

    def __len__(self) -> int:
        return len(self.steps.rewards)


@dataclass(frozen=True)
class Unit:
    """The agent sees `context` and never `rest`. The model that judges it is fitted to `rest` and never `context`."""

    name: str
    dataset: str
    context: list[Episode]
    rest: list[Episode]
    returns: np.ndarray  # of every logged episode


def held_out_unit(dataset: minari.MinariDataset, spaces: Spaces, most_steps: int = MOST_STEPS) -> Unit:
    """The context is spread over the log, since the behaviour may have changed with time. It is empty if it must be."""
    episodes, returns = [], []
    kept = set(spread(len(dataset), max(most_steps * len(dataset) // dataset.total_steps, 4)))
    for index, (rows, terminated) in enumerate(checked_episodes(dataset, spaces)):
        returns.append(rows[:, -1].sum(dtype=float))
        episodes += [_episode(rows, terminated, spaces)] if index in kept else []
    fitting = MOST_CONTEXT_STEPS * len(episodes) // max(sum(map(len, episodes)), 1)
    count = max(min(int(CONTEXT_SHARE * len(episodes)), fitting), 1) if len(episodes) > 1 else 0
    chosen = spread(len(episodes), count)
    rest = [episode for index, episode in enumerate(episodes) if index not in chosen]
    return Unit(unit_name(dataset), dataset.id, [episodes[index] for index in chosen], rest, np.array(returns))


def training_logs(datasets: Sequence[minari.MinariDataset], spaces: Spaces) -> list[list[Episode]]:
    """Of a large benchmark, only episodes spread evenly over each log are read."""
    logs, share = [], min(MOST_STEPS / max(sum(dataset.total_steps for dataset in datasets), 1), 1)
    for dataset in datasets:
        thinned = copy.copy(dataset)
        thinned.episode_indices = dataset.episode_indices[spread(len(dataset), max(int(share * len(dataset)), 1))]
        logs.append([_episode(*found, spaces) for found in checked_episodes(thinned, spaces)])
    return list(filter(None, logs))


def unit_name(dataset: minari.MinariDataset) -> str:
    return str(dataset.storage.metadata.get("unit", dataset.id.rpartition("/")[2].rpartition("-v")[0]))


def joined(episodes: Sequence[Episode]) -> Transitions:
    return Transitions(*map(torch.cat, zip(*(episode.steps for episode in episodes), strict=True)))


def side_by_side(episodes: Sequence[Episode]) -> tuple[Transitions, Tensor]:
    """(step, episode), and which steps are real. A shorter episode repeats its last step."""
    lengths = torch.tensor([len(episode) for episode in episodes])
    times = torch.arange(int(lengths.max()))[:, None]
    rows = lengths.cumsum(0) - lengths + torch.minimum(times, lengths - 1)
    return joined(episodes).map(lambda part: part[rows]), times < lengths


def _episode(rows: np.ndarray, terminated: bool, spaces: Spaces) -> Episode:
    table, size = torch.from_numpy(rows), spaces.observation_size
    return Episode(Transitions(table[:-1, :size], table[:-1, size:-1], table[:-1, -1], table[1:, :size]), terminated)


def spread(count: int, wanted: int) -> list[int]:
    """The middles of equal stretches, so that those chosen are as good on average as those left."""
    wanted = min(wanted, count)
    return [(2 * place + 1) * count // (2 * wanted) for place in range(wanted)]
