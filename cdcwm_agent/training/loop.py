"""The training loop that all methods share: phases in order, with logs and checkpoints."""

import math
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor

from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import TrainingDivergedError
from cdcwm_agent.methods.base import Method, Phase
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime.cuda import EagerOnCuda, Graphs
from cdcwm_agent.runtime.devices import refuse_graphs_off_cuda
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.training.metrics_log import MetricsLog

LOG_LINES = 100  # per phase, unless the limits below decide
LOG_INTERVAL_LIMITS = (4, 500)


class Loop:
    """Trains `method` from wherever the folder's checkpoint left it.

    `probe` scores the method for the learning curve, `probes` times during the last phase. `on_log` gets each
    line of the log.
    """

    def __init__(
        self,
        method: Method,
        data: Store,
        folder: RunFolder,
        probe: Callable[[], dict[str, float]],
        probes: int,
        graphs: bool = False,
        on_log: Callable[[dict[str, Any]], None] = lambda record: None,
    ) -> None:
        self.method, self.data, self.folder, self._probe, self._probes = method, data, folder, probe, probes
        self._on_log = on_log
        refuse_graphs_off_cuda(graphs, method.device)
        progress = folder.load_checkpoint(method)
        self.updates: int = progress.get("updates", 0)
        self.seconds: float = progress.get("seconds", 0.0)  # spent on updates
        self.log = MetricsLog(folder, progress.get("log", []))
        # The metrics of each update since the last log line. Fetching them from a GPU waits until they are needed.
        self._unlogged: list[dict[str, float]] = progress.get("unlogged", [])
        self._unfetched: list[dict[str, Tensor]] = []
        on_cuda = Graphs if graphs else EagerOnCuda
        self._executor = (on_cuda if method.device.type == "cuda" else Executor)(method, data)
        self._console = Console(stderr=True)

    def run(self, steps: int) -> None:
        if self.updates:
            self._console.print(f"Resuming after update {self.updates:,}.")
        phases, earlier = self.method.phases(steps), 0
        for phase in phases:
            if self.updates < earlier + phase.steps:
                self._run_phase(phase, self.updates - earlier, self._probes if phase is phases[-1] else 0)
            earlier += phase.steps

    def _run_phase(self, phase: Phase, done: int, probes: int) -> None:
        shortest, longest = LOG_INTERVAL_LIMITS
        interval = min(max(phase.steps // LOG_LINES, shortest), longest)
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=self._console) as progress:
            bar = progress.add_task(phase.name, total=phase.steps, completed=done)
            for step in range(done + 1, phase.steps + 1):
                self._update(phase, step - 1)
                progress.advance(bar)
                logs = step % interval == 0 or step == phase.steps
                saves = self.folder.checkpoints.is_due(step - 1, step, phase.steps)
                if logs or saves:
                    self._fetch(phase, step)
                if logs:
                    self._log(phase, range(step - len(self._unlogged), step), probes)
                if saves:
                    self.folder.save_checkpoint(self.method, self._progress())

    def _update(self, phase: Phase, step: int) -> None:
        started = time.perf_counter()
        self._unfetched.append(self._executor.step(phase, step))
        self.updates += 1
        self.seconds += time.perf_counter() - started

    def _fetch(self, phase: Phase, step: int) -> None:
        """Stops the run if anything is no longer finite, before that can reach a log or a checkpoint."""
        started = time.perf_counter()
        fetched = [{name: value.item() for name, value in metrics.items()} for metrics in self._unfetched]
        self.seconds += time.perf_counter() - started
        for at, metrics in enumerate(fetched, start=step - len(fetched) + 1):
            _refuse_divergence([name for name, value in metrics.items() if not math.isfinite(value)], phase, at)
        # A gradient can be NaN where its loss is not.
        weights = self.method.named_parameters()
        _refuse_divergence([name for name, values in weights if not values.isfinite().all()][:1], phase, step)
        self._unlogged, self._unfetched = self._unlogged + fetched, []

    def _log(self, phase: Phase, steps: range, probes: int) -> None:
        rate = len(steps) / (self.seconds - (self.log.records[-1]["seconds"] if self.log.records else 0.0))
        record: dict[str, Any] = {"update": self.updates, "phase": phase.name, "step": steps.stop, "steps": phase.steps}
        record |= {"seconds": self.seconds, "updates_per_second": rate}
        for name in dict.fromkeys(name for metrics in self._unlogged for name in metrics):
            values = [metrics[name] for metrics in self._unlogged if name in metrics]
            record[name] = sum(values) / len(values)
        self._unlogged = []
        self.log.add(record | (self._probe() if _completes_a_part(steps, phase.steps, probes) else {}))
        self._on_log(self.log.records[-1])
        if not self._console.is_terminal and _completes_a_part(steps, phase.steps, 10):  # a log shows no bar
            minutes_left = (phase.steps - steps.stop) / rate / 60
            self._console.print(f"{phase.name}: {steps.stop:,} of {phase.steps:,}, {minutes_left:.1f} min left")

    def _progress(self) -> dict[str, Any]:
        return {"updates": self.updates, "seconds": self.seconds, "log": self.log.records, "unlogged": self._unlogged}


def _refuse_divergence(failed: list[str], phase: Phase, step: int) -> None:
    if failed:
        raise TrainingDivergedError(
            f"{', '.join(failed)} stopped being finite at step {step:,} of the phase {phase.name!r}. "
            "The last good checkpoint is kept. Try a lower learning rate, or rescale the rewards."
        )


def _completes_a_part(steps: range, total: int, parts: int) -> bool:
    return steps.stop * parts // total > steps.start * parts // total
