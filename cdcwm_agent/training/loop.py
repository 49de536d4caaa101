"""The training loop that all methods share: phases in order, with logs and checkpoints."""

import math
import time
from collections import defaultdict
from collections.abc import Callable

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor

from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import TrainingDivergedError
from cdcwm_agent.methods.base import Method, Phase
from cdcwm_agent.training.logging import MetricsLog
from cdcwm_agent.training.run_folder import RunFolder, optimisers

LOG_LINES = 100  # per phase, unless the limits below decide
LOG_INTERVAL_LIMITS = (4, 500)
CHECKPOINTS = 20  # per phase, and at least one every CHECKPOINT_SECONDS
CHECKPOINT_SECONDS = 120


class Loop:
    """Trains `method` from wherever the folder's checkpoint left it.

    `probe` scores the method for the learning curve, `probes` times during the last phase.
    """

    def __init__(
        self,
        method: Method,
        data: Store,
        folder: RunFolder,
        probe: Callable[[], dict[str, float]],
        probes: int,
    ) -> None:
        self.method, self.data, self.folder, self._probe, self._probes = method, data, folder, probe, probes
        progress = folder.load_checkpoint(method) if folder.checkpoint.exists() else {}
        self.updates: int = progress.get("updates", 0)
        self.seconds: float = progress.get("seconds", 0.0)  # spent on updates
        self.log = MetricsLog(folder, progress.get("log_lines", 0))
        self._console = Console(stderr=True)

    def run(self, steps: int) -> None:
        if self.updates:
            self._console.print(f"Resuming after update {self.updates:,}.")
        phases, earlier = self.method.phases(steps), 0
        try:
            for phase in phases:
                if self.updates < earlier + phase.steps:
                    self._run_phase(phase, self.updates - earlier, self._probes if phase is phases[-1] else 0)
                earlier += phase.steps
        finally:
            self.log.close()

    def _run_phase(self, phase: Phase, done: int, probes: int) -> None:
        shortest, longest = LOG_INTERVAL_LIMITS
        interval = min(max(phase.steps // LOG_LINES, shortest), longest)
        saved_at = time.monotonic()
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=self._console) as progress:
            bar = progress.add_task(phase.name, total=phase.steps, completed=done)
            for first in range(done, phase.steps, interval):
                steps = range(first, min(first + interval, phase.steps))
                record = self._run_steps(phase, steps, lambda: progress.advance(bar))
                if _completes_a_part(steps, phase.steps, probes):
                    record |= self._probe()
                place = {"update": self.updates, "phase": phase.name, "step": steps.stop, "steps": phase.steps}
                self.log.add(place | record)
                if (
                    _completes_a_part(steps, phase.steps, CHECKPOINTS)
                    or time.monotonic() - saved_at > CHECKPOINT_SECONDS
                ):
                    position = {
                        "updates": self.updates,
                        "seconds": self.seconds,
                        "log_lines": len(self.log.records),
                    }
                    self.folder.save_checkpoint(self.method, position)
                    saved_at = time.monotonic()
                if not self._console.is_terminal and _completes_a_part(steps, phase.steps, 10):  # a log shows no bar
                    minutes_left = (phase.steps - steps.stop) / record["updates_per_second"] / 60
                    self._console.print(f"{phase.name}: {steps.stop:,} of {phase.steps:,}, {minutes_left:.1f} min left")

    def _run_steps(self, phase: Phase, steps: range, advance: Callable[[], None]) -> dict[str, float]:
        """Run the updates, and return the means of their metrics."""
        decaying = optimisers(self.method) if self.method.settings.schedule == "cosine" else []
        metrics: dict[str, list[Tensor]] = defaultdict(list)
        started = time.perf_counter()
        for step in steps:
            for optimiser in decaying:
                optimiser.decay_rate(step / phase.steps)
            for name, value in phase.update(self.data, step, phase.steps).items():
                metrics[name].append(value.detach())
            advance()
        histories = {name: torch.stack(values).tolist() for name, values in metrics.items()}
        seconds = time.perf_counter() - started

        if failed := [name for name, history in histories.items() if not all(map(math.isfinite, history))]:
            raise TrainingDivergedError(
                f"{', '.join(failed)} stopped being finite by step {steps.stop:,} of the phase {phase.name!r}. "
                "The last good checkpoint is kept. Try a lower learning rate, or rescale the rewards."
            )
        self.updates += len(steps)
        self.seconds += seconds
        means = {name: sum(history) / len(history) for name, history in histories.items()}
        return {"seconds": self.seconds, "updates_per_second": len(steps) / seconds} | means


def _completes_a_part(steps: range, total: int, parts: int) -> bool:
    return steps.stop * parts // total > steps.start * parts // total
