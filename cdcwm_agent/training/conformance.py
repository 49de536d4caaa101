"""The checks that the runtime's promises hold for one method."""

import contextlib
import functools
import io
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cdcwm_agent.data.benchmark import open_benchmark
from cdcwm_agent.data.store import Store
from cdcwm_agent.deploy.agent import load
from cdcwm_agent.errors import TrainingDivergedError, UsageError
from cdcwm_agent.evaluation import independence
from cdcwm_agent.methods.base import Method
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime import devices, snapshot
from cdcwm_agent.runtime.executor import Executor
from cdcwm_agent.runtime.rehearsal import Rehearsal
from cdcwm_agent.runtime.tracing import NotAGraphError
from cdcwm_agent.training import declarations, method_inputs, run
from cdcwm_agent.training.training_data import TrainingData
from contextual_envs.plumbing import checkpoints

LONG_TRIAL = 70  # steps, for a leak that opens only once a belief has filled a window
KEEP_STATE = (
    "Keep all state in parameters, buffers and this package's Optimiser, and draw random numbers from torch's stream."
)


class Verdict(NamedTuple):
    claim: str
    outcome: Literal["passed", "FAILED", "no", "untried"]
    remark: str = ""


class _NoVerdictError(Exception):
    """With the outcome: `untried` if an earlier check stands in the way, or `no` if it is free to do without."""


def verdicts(config: Config) -> Iterator[Verdict]:
    with tempfile.TemporaryDirectory() as work, devices.using(config.preset, "cpu", 1):
        checks = _Checks(config, RunFolder(Path(work, "run")))
        for claim, check in {
            "It trains and is scored": checks.trains,
            "It resumes exactly": checks.resumes,
            "It loads as it was trained": checks.loads,
            "Its copies are independent": checks.keeps_copies_apart,
            "It is what it declares": checks.declares_truly,
            "It can run as a graph": checks.suits_graphs,
        }.items():
            try:
                yield Verdict(claim, "passed", check() or "")
            except _NoVerdictError as reason:
                yield Verdict(claim, *reason.args)
            except (UsageError, TrainingDivergedError, independence.UnrepeatableWarning) as error:
                yield Verdict(claim, "FAILED", str(error))
            except Exception:  # a fault in the author's own code, whose place they need
                yield Verdict(claim, "FAILED", f"\n{traceback.format_exc()}")


class _Checks:
    """Each raises what is wrong, or returns a remark. `trains` comes first."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self.config, self.folder = config, folder
        self._leak: independence.LeakError | None = None
        self._is_trained = False

    def trains(self) -> str | None:
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # the progress of a run that nobody will see again
                run.train(self.config, self.folder.path)
        except independence.LeakError as error:
            self._leak = error
            raise _NoVerdictError("untried", "Training refuses a method whose copies leak.") from error
        self._is_trained = True
        before, after = self._fresh(self.config)[0], self._loaded()
        weights = [name for name, each in before.named_parameters() if each.requires_grad and "scratch." not in name]
        still = [name for name in weights if torch.equal(before.get_parameter(name), after.get_parameter(name))]
        if weights and still == weights:
            raise UsageError("No weight changed. Give the parameters to an Optimiser, and call its `minimise`.")
        return f"These weights never changed: {', '.join(still)}." if still else None

    def resumes(self) -> None:
        whole, saved = self._whole_run
        if name := _first_difference(self._loaded().state_dict(), whole.state_dict()):
            raise UsageError(f"Two runs with one seed end with different {name}. {KEEP_STATE}")
        for done, file in saved.items():  # after the whole run, so that state in a class or a module shows too
            method, data = self._fresh(self.config)
            snapshot.restore(method, checkpoints.read(file))
            for _ in _steps(Executor(method, data), self.config.steps, done):
                pass
            if name := _first_difference(method.state_dict(), whole.state_dict()):
                raise UsageError(f"A run that is resumed after update {done} ends with different {name}. {KEEP_STATE}")

    def loads(self) -> None:
        trained, loaded = (
            independence.answers(each, self.config.inference) for each in (self._whole_run[0], self._loaded())
        )
        if not torch.equal(trained, loaded):
            raise UsageError(f"The loaded agent answers otherwise than the trained one. {KEEP_STATE}")

    def keeps_copies_apart(self) -> None:
        if self._leak is not None:
            raise self._leak
        with warnings.catch_warnings(action="error", category=independence.UnrepeatableWarning):
            independence.refuse_leaks(method := self._loaded(), self.config.inference, LONG_TRIAL)
        independence.refuse_ignored_masks(method, self.config.inference)

    def declares_truly(self) -> None:
        declarations.verify(self.config, self._loaded())

    def suits_graphs(self) -> str | None:
        method, data = self._fresh(self.config.but(model=self.config.model.but(arithmetic="plain")))
        rehearsal = Rehearsal(method, data)
        try:
            steps = len(list(_steps(rehearsal, self.config.steps)))
        except NotAGraphError as error:
            raise UsageError(f"A graph would go wrong: {error}.") from error
        if not rehearsal.counts:
            raise _NoVerdictError("no", "Every step has a Chore, or is one function, so it runs eagerly.")
        eager = steps - rehearsal.counts.total()
        return f"Chores keep {eager} of its {steps} steps eager." if eager else None

    @functools.cached_property
    def _whole_run(self) -> tuple[Method, dict[int, Path]]:
        """The trained method, and checkpoints by the number of updates done: two within each phase."""
        method, data = self._fresh(self.config)
        lengths, saved = [phase.steps for phase in method.phases(self.config.steps)], {}
        # Odd, so that a private count which decides every second update shows.
        stops = {sum(lengths[:at]) + (steps * part // 4 | 1) for at, steps in enumerate(lengths) for part in (1, 3)}
        for done in _steps(Executor(method, data), self.config.steps):
            if done in stops:
                saved[done] = self.folder.path.with_name(f"after-{done}.safetensors")
                saved[done].write_bytes(checkpoints.encoded(snapshot.take(method)))
        return method, saved

    def _fresh(self, config: Config) -> tuple[Method, Store]:
        """As `train` has them before the first update."""
        self._need_training()
        described = self.folder.description()
        benchmark = open_benchmark(described.data["namespace"])
        torch.manual_seed(config.seed)
        method = config.make_method(described.problem)
        method_inputs.equip(method, benchmark, torch.device("cpu"))
        return method, TrainingData(benchmark, config.data).for_method(method)

    def _loaded(self) -> Method:
        self._need_training()
        return load(self.folder.path).method

    def _need_training(self) -> None:
        if not self._is_trained:
            raise _NoVerdictError("untried")


def _steps(executor: Executor, steps: int, done: int = 0) -> Iterator[int]:
    """Trains on from `done` updates, and yields the count after each."""
    every = [(phase, step) for phase in executor.method.phases(steps) for step in range(phase.steps)]
    for count, (phase, step) in enumerate(every[done:], start=done + 1):
        executor.step(phase, step)
        yield count


def _first_difference(first: dict[str, Tensor], second: dict[str, Tensor]) -> str | None:
    """An exported agent has no scratch."""
    return next((name for name in first if "scratch." not in name and not torch.equal(first[name], second[name])), None)
