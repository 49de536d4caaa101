"""Running one step of a phase."""

from collections.abc import Sequence

import torch

from cdcwm_agent.data.store import Store
from cdcwm_agent.methods.base import Method, Phase
from cdcwm_agent.updates import Metrics, Schedule, Update, run_step


class Executor:
    """Runs updates eagerly. A backend's executor replaces `run`."""

    def __init__(self, method: Method, data: Store) -> None:
        self.method, self.data = method, data
        self._decaying = method.optimisers() if method.settings.schedule == "cosine" else []

    def step(self, phase: Phase, step: int) -> Metrics:
        for optimiser in self._decaying:
            optimiser.decay_rate(step / phase.steps)
        if isinstance(phase.update, Schedule):
            metrics = self.run(phase.update.updates(self.data, step, phase.steps))
        else:
            metrics = phase.update(self.data, step, phase.steps)
        # Copied, since a metric may be a buffer or a graph's output, which the next step overwrites.
        return {name: torch.as_tensor(value).detach().clone() for name, value in metrics.items()}

    def run(self, updates: Sequence[Update]) -> Metrics:
        return run_step(updates, self.data)
