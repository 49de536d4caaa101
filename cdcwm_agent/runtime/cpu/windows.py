"""A learner's windows: the same ones as its plain request draws, and their discounted rewards."""

from typing import Any

import numpy as np
import torch
from numpy import float32

from cdcwm_agent.data.batches import Batch, OnwardWindows
from cdcwm_agent.data.store import Store, Windows, any_tickets
from cdcwm_agent.runtime.cpu import calling
from cdcwm_agent.runtime.cpu.cache import compiled
from cdcwm_agent.runtime.cpu.elementary import Floats


class QuickOnwardWindows(OnwardWindows):
    """It equals the plain request, so that updates which share a name may ask in either way."""

    __hash__ = OnwardWindows.__hash__

    def __eq__(self, other: object) -> bool:
        return type(other) in (OnwardWindows, QuickOnwardWindows) and vars(self) == vars(other)

    def __call__(self, data: Store, batch: Batch) -> Windows:
        numbers = self.horizon * len(batch.tasks) * self.count * data.observation_size
        if numbers < calling.LEAST_NUMBERS or not batch.tasks.is_cpu:
            return super().__call__(data, batch)
        tickets = any_tickets((len(batch.tasks), self.count), data.device)
        episodes = data.first_episodes, data.tickets_before(self.favour), data.first_rows, data.lengths, data.terminated
        rows, terminated, valid = map(
            torch.from_numpy, window_rows(self.horizon, *calling.arrays(batch.tasks, tickets, *episodes))
        )
        return Windows(data.at(rows), terminated, valid)


@compiled
def window_rows(
    horizon: int, tasks: Any, tickets: Any, first_episodes: Any, before: Any, first_rows: Any, lengths: Any, ended: Any
) -> Any:
    """`Store.draw_steps` and `Store.windows_at` in one: rows of the table, `terminated` and `valid`."""
    shape = horizon, len(tasks), tickets.shape[1]
    rows, terminated, valid = np.empty(shape, np.int64), np.empty(shape, np.bool_), np.empty(shape, np.bool_)
    for place, task in enumerate(tasks):
        if not 0 <= task < len(first_episodes) - 1 or first_episodes[task] == first_episodes[task + 1]:
            raise IndexError("A batch names a task of which the data has no episode.")
        first = first_episodes[task]
        own = before[first : first_episodes[task + 1] + 1]
        for window in range(tickets.shape[1]):
            ticket = own[0] + tickets[place, window] % (own[-1] - own[0])
            episode = first + np.searchsorted(own, ticket, side="right") - 1
            offset, last = (ticket - before[episode]) % lengths[episode], lengths[episode] - 1
            for step in range(horizon):
                rows[step, place, window] = first_rows[episode] + min(offset + step, last)
                terminated[step, place, window] = ended[episode] and offset + step >= last
                valid[step, place, window] = offset + step <= last
    return rows, terminated, valid


@compiled
def returns_and_discounts(rewards: Floats, valid: Any, terminated: Any, discount: float, scale: float) -> Any:
    """`Learner.discounted`. The arrays need not be contiguous."""
    steps, tasks, windows = rewards.shape
    if not valid.shape == terminated.shape == rewards.shape:
        raise ValueError("The parts of the windows differ in shape.")
    returns, discounts = np.zeros((tasks, windows), float32), np.ones((tasks, windows), float32)
    for step in range(steps):
        weight = scale * discount**step
        for task, window in np.ndindex(tasks, windows):
            returns[task, window] += weight * valid[step, task, window] * rewards[step, task, window]
            discounts[task, window] *= discount if valid[step, task, window] else 1.0
    for task, window in np.ndindex(tasks, windows):
        discounts[task, window] *= not terminated[-1, task, window]
    return returns, discounts
