"""The training loop that all methods share: phases in order, with logs and checkpoints."""

import bisect
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn

from cdcwm_agent.errors import TrainingDivergedError
from cdcwm_agent.methods.base import Phase
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.training.metrics_log import MetricsLog

LOG_LINES = 100  # per phase, unless the limits below decide
LOG_INTERVAL_LIMITS = (4, 500)


class Loop:
    """Advances one run by one step, from wherever the folder's checkpoint left it.

    `probe` scores the method for the learning curve, `probes` times during the last phase. `on_log` gets each
    line of the log.
    """

    def __init__(
        self,
        executor: Executor,
        steps: int,
        folder: RunFolder,
        probe: Callable[[], dict[str, float]],
        probes: int,
        on_log: Callable[[dict[str, Any]], None],
    ) -> None:
        method = executor.method
        self.method, self.folder, self._probe, self._probes, self._on_log = method, folder, probe, probes, on_log
        progress = folder.load_checkpoint(method)
        self.updates: int = progress.get("updates", 0)
        self.seconds: float = progress.get("seconds", 0.0)  # spent on updates
        self.log = MetricsLog(folder, progress.get("log", []))
        # The metrics of each update since the last log line. Fetching them from a GPU waits until they are needed.
        self._unlogged: list[dict[str, float]] = progress.get("unlogged", [])
        self._unfetched: list[dict[str, Tensor]] = []
        self._executor, self._phases = executor, method.phases(steps)
        self._ends = list(itertools.accumulate(phase.steps for phase in self._phases))
        self._console = Console(stderr=True)

    def run(self) -> Iterator[None]:
        """All the steps that remain, with their progress shown. It pauses after each."""
        if self.updates:
            self._console.print(f"Resuming after update {self.updates:,}.")
        columns, is_shown = (*Progress.get_default_columns(), MofNCompleteColumn()), self._console.is_terminal
        for phase, end in zip(self._phases, self._ends, strict=True):
            with Progress(*columns, console=self._console) if is_shown else nullcontext() as progress:
                if progress:
                    bar = progress.add_task(phase.name, total=phase.steps)
                while self.updates < end:
                    self.step()
                    if progress:
                        progress.update(bar, completed=phase.steps - end + self.updates)
                    paused = time.perf_counter()
                    yield
                    self.seconds += time.perf_counter() - paused  # a GPU works on meanwhile, for all of its runs

    def step(self) -> None:
        """One update, and any line of the log or checkpoint that is then due."""
        place = bisect.bisect_right(self._ends, self.updates)
        phase = self._phases[place]
        step = self.updates - self._ends[place] + phase.steps + 1
        self._update(phase, step - 1)
        shortest, longest = LOG_INTERVAL_LIMITS
        logs = step % min(max(phase.steps // LOG_LINES, shortest), longest) == 0 or step == phase.steps
        saves = self.folder.checkpoints.is_due(step - 1, step, phase.steps)
        if logs or saves:
            self._fetch(phase, step)
        if logs:
            self._log(phase, range(step - len(self._unlogged), step), self._probes if phase is self._phases[-1] else 0)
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
        tensors = [value.to(self.method.device) for metrics in self._unfetched for value in metrics.values()]
        numbers = map(float, torch.stack(tensors).tolist() if tensors else ())
        fetched = [{name: next(numbers) for name in metrics} for metrics in self._unfetched]
        self.seconds += time.perf_counter() - started
        for at, metrics in enumerate(fetched, start=step - len(fetched) + 1):
            _refuse_divergence([name for name, value in metrics.items() if not math.isfinite(value)], phase, at)
        # A gradient can be NaN where its loss is not.
        if not nn.utils.get_total_norm(self.method.parameters()).isfinite():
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
