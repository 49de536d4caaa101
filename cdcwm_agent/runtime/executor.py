"""Running one step of a phase."""

from collections.abc import Sequence

import torch

from cdcwm_agent.data.store import Store
from cdcwm_agent.methods.base import Method, Phase
from cdcwm_agent.updates import Metrics, Update, run_step


class Executor:
    """Runs updates eagerly. A backend's executor replaces `run`."""

    def __init__(self, method: Method, data: Store) -> None:
        self.method, self.data = method, data
        self._decaying = method.optimisers() if method.settings.schedule == "cosine" else []

    def step(self, phase: Phase, step: int) -> Metrics:
        for optimiser in self._decaying:
            optimiser.decay_rate(step / phase.steps)
        return self.run(phase.update.updates(self.data, step, phase.steps))

    def run(self, updates: Sequence[Update]) -> Metrics:
        """The metrics are copies, since one may be a buffer that the next step overwrites."""
        metrics = run_step(updates, self.data)
        return {name: torch.as_tensor(value).detach().clone().reshape(()) for name, value in metrics.items()}
