"""A sweep as jobs: those that make data, and then one for each run."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cdcwm_agent.data import built_in
from cdcwm_agent.data.tasks import digest_of
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.results import why_unscored
from cdcwm_agent.experiments import manifest
from cdcwm_agent.experiments.jobs import Job
from cdcwm_agent.experiments.packs import train_then_score
from cdcwm_agent.experiments.sweep_file import Entry, Sweep
from cdcwm_agent.methods import METHODS
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.folder import RunFolder, ScoresKeptError
from cdcwm_agent.runs.freshness import Benchmarks, Standing, has_edited_code, standing, unedited
from cdcwm_agent.runs.labels import label
from cdcwm_agent.runs.named_runs import NamedRuns
from cdcwm_agent.training.run import Options, Run
from cdcwm_agent.training.scores import rescore
from cdcwm_agent.training.training_data import refuse_unfit_data
from contextual_envs.datasets import storage


@dataclass(frozen=True)
class PlannedRun:
    """A run folder, and the entries that it scores, by their results files."""

    name: str
    config: Config
    folder: RunFolder
    entries: dict[Path, Entry]
    benchmarks: Benchmarks = field(compare=False)

    def standing_of(self, entry: Entry) -> Standing:
        return standing(self.folder, self.config, self.benchmarks, entry.scoring, entry.inference)

    @property
    def standings(self) -> set[Standing]:
        return set(map(self.standing_of, self.entries.values()))

    @property
    def is_done(self) -> bool:
        return self.standings == {Standing.CURRENT}

    def has_its_scores(self) -> bool:
        """All that can be taken. This is how a job is seen to have ended well."""
        try:
            return self.standings <= {Standing.CURRENT, Standing.PARTLY_SCORED}
        except (UsageError, OSError):  # the job has met the same, or a network filesystem is late
            return False

    def opened(self, options: Options) -> Run:
        return Run(self.config, self.folder.path, options)

    def finish(self, options: Options, is_trained: bool = False) -> None:
        """Scores that cannot be taken do not hold up the others."""
        if self.is_done:
            return
        own_file, refusals = None, list[UsageError]()
        try:
            own_file = self.opened(options).finish(is_trained)
        except ScoresKeptError as error:
            refusals.append(error)
        for file, entry in self.entries.items():
            state = self.standing_of(entry)
            if state is Standing.UNSCORED or (state is Standing.PARTLY_SCORED and file != own_file):
                try:
                    rescore(self.folder, entry.scoring, entry.inference, options.device or "cpu", options.threads or 1)
                except UsageError as error:
                    refusals.append(error)
        if refusals:
            raise refusals[0]


class Plan:
    def __init__(self, sweep: Sweep, retrain: bool = False) -> None:
        self.sweep, self.out, self._retrain = sweep, sweep.out.absolute(), retrain
        self._benchmarks = Benchmarks(being_made=list(sweep.collections))
        self._named = NamedRuns(self.out, self._benchmarks)
        by_config = defaultdict(list)
        for entry in sweep.entries:
            by_config[entry.config].append(entry)
        self.runs = [self._run(config, entries) for config, entries in by_config.items()]
        self.unfinished = [each for each in self.runs if not each.is_done]  # when the plan was made
        needs = {
            (each.config.benchmark, each.config.method, each.config.data, scoring.splits): each.config
            for each in self.unfinished
            for scoring in (each.config.scoring, *(entry.scoring for entry in each.entries.values()))
        }
        for (namespace, _, _, splits), config in needs.items():
            refuse_unfit_data(config, splits, self._benchmarks, sweep.collections.get(namespace))

    def _run(self, config: Config, entries: list[Entry]) -> PlannedRun:
        """Training that a folder of another name has done is not done again."""
        folder, own = self._named.folder_of(config), config.scoring
        if self._retrain and has_edited_code(folder):
            folder.move_aside()
        if not folder.config.exists():
            folder = next(self._named.trained_alike(config), folder)
        if folder.config.exists():
            begun = unedited(folder).config
            asked, config, own = config, config.resuming(begun), begun.scoring
            entries = [
                replace(each, config=config, scoring=config.scoring.but(**each.scoring.changes_from(asked.scoring)))
                for each in entries
            ]
        files = {folder.results_of(own, each.scoring, each.inference): each for each in entries}
        return PlannedRun(folder.path.relative_to(self.out).as_posix(), config, folder, files, self._benchmarks)

    def omissions(self) -> list[str]:
        """A line for each split that was asked for, and has no scores in a file that has others."""
        return [
            f"{each.name}: {reason}"
            for each in self.runs
            if each.has_its_scores()
            for file in each.entries
            for reason in why_unscored(each.folder.read_results(file))
        ]

    def data_jobs(self, config: Config, device: str) -> list[Job]:
        """What must still be built or collected before a run can start."""
        if collection := self.sweep.collections.get(config.benchmark):
            jobs = [self._collecting_job(collection, tasks, device) for tasks in collection.ensembles(device)]
        elif built_in.can_build(config.benchmark):
            namespace = built_in.to_read(config.benchmark, config.tiny_will_do)
            step = functools.partial(built_in.ensure, namespace)
            jobs = [self._job(f"build/{namespace}", [step], functools.partial(built_in.is_whole, namespace))]
        else:
            jobs = []
        return [job for job in jobs if not job.is_done()]

    def _collecting_job(self, collection: built_in.Collection, tasks: list[int], device: str) -> Job:
        datasets = [collection.datasets[task] for task in tasks]
        step = functools.partial(collection.collect, tasks, device, self.sweep.machine.threads)
        return self._job(f"collect/{datasets[0]}", [step], functools.partial(_are_stored, datasets))

    def run_job(self, wanted: PlannedRun, device: str, is_trained: bool = False) -> Job:
        step = functools.partial(wanted.finish, self._options(device), is_trained)
        return self._job(wanted.name, [step], wanted.has_its_scores, wanted.folder.metrics)

    def pack_jobs(self, ready: Sequence[PlannedRun], device: str, size: int) -> list[Job]:
        """Jobs of up to `size` runs. A run is in the same one at every call, so a queue is not given it twice."""
        ordered = sorted(self.runs, key=lambda each: (each.config.benchmark, each.name))
        wanted, jobs = {each.name for each in ready}, []
        for start in range(0, len(ordered), size):
            name = f"packs/{digest_of([each.name for each in ordered[start : start + size]])}"
            if runs := [each for each in ordered[start : start + size] if each.name in wanted]:
                step = functools.partial(
                    train_then_score,
                    [functools.partial(each.opened, self._options(device)) for each in runs],
                    [self.run_job(each, "cpu", is_trained=True) for each in runs],
                    device,
                    self.sweep.machine.threads,
                    self.sweep.machine.runs_per_gpu,
                )
                jobs.append(
                    self._job(name, [step], functools.partial(_have_their_scores, runs), runs[0].folder.metrics)
                )
        return jobs

    def _options(self, device: str) -> Options:
        return Options(device, self.sweep.machine.threads, self.sweep.graphs, self.sweep.tracker)

    def write_manifest(self) -> None:
        """What the report should expect, and what to call it."""
        expected = [
            {
                "file": file.relative_to(self.out).as_posix(),
                "benchmark": entry.config.benchmark,
                "preset": entry.config.preset,
                "preset_version": entry.config.preset_version,
                "privileged": METHODS.find(entry.config.method).privileged,
                "seed": entry.config.seed,
                "label": label(entry.config, entry.scoring, entry.inference),
                "name": entry.name,
            }
            for each in self.runs
            for file, entry in each.entries.items()
        ]
        manifest.add(self.out, self.sweep.name, self.sweep.source, expected)

    def _job(
        self, name: str, steps: Sequence[Callable[[], Any]], is_done: Callable[[], bool], metrics: Path | None = None
    ) -> Job:
        return Job(name, self.out / "logs" / f"{name}.log", steps, is_done, metrics)


def _are_stored(datasets: Sequence[str]) -> bool:
    return not storage.missing(datasets)


def _have_their_scores(runs: Sequence[PlannedRun]) -> bool:
    return all(each.has_its_scores() for each in runs)
