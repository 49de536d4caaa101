"""A sweep as jobs: those that make data, and then one for each run."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import refuse_absent_splits, split_names
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.experiments.jobs import Job
from cdcwm_agent.experiments.sweep_file import Entry, Sweep
from cdcwm_agent.methods import METHODS
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runs.labels import label
from cdcwm_agent.training import run
from contextual_envs.plumbing import room

MANIFESTS = "sweeps"
RUN_BYTES = {"smoke": 1_000_000, "cpu": 10_000_000, "paper": 100_000_000}  # about those of C-DCWM's folders


@dataclass(frozen=True)
class Run:
    """A run folder, and the entries that it scores, by their results files."""

    name: str
    config: Config
    folder: RunFolder
    entries: dict[Path, Entry]

    @property
    def files(self) -> list[Path]:
        return [self.folder.results, *self.entries]

    @property
    def is_done(self) -> bool:
        return _all_exist(self.files)


class Plan:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.out = sweep, sweep.out.absolute()
        by_config = defaultdict(list)
        for entry in sweep.entries:
            by_config[entry.config].append(entry)
        self.runs = []
        for config, entries in by_config.items():
            name = config.default_folder().relative_to("runs").as_posix()
            folder = RunFolder(self.out / name)
            if folder.config.exists():
                run.refuse_other_settings(folder, folder.description().config, config)
            files = {folder.results_of(config.scoring, each.scoring, each.inference): each for each in entries}
            self.runs.append(Run(name, config, folder, files))
        self._check_benchmarks()

    def _check_benchmarks(self) -> None:
        wanted: dict[str, set[Scoring]] = defaultdict(set)
        for each in self.unfinished():
            wanted[each.config.benchmark] |= {each.config.scoring, *(entry.scoring for entry in each.entries.values())}
        for namespace, scorings in wanted.items():
            if namespace in self.sweep.collections:
                splits = built_in.splits_of(self.sweep.collections[namespace].family)
            else:
                splits = split_names(namespace)
            refuse_absent_splits(namespace, (split for scoring in scorings for split in scoring.splits), splits)

    def refuse_without_room(self) -> None:
        """Each job checks its own needs exactly. This is the rough sum, so that days of work do not end at a wall."""
        fresh = [each for each in self.unfinished() if not each.folder.config.exists()]
        disk = sum(RUN_BYTES[each.config.preset] for each in fresh)
        if lacking := room.shortfall(disk=disk, folder=self.out):
            raise UsageError(f"{len(fresh):,} runs need {lacking}. Give another `out`, or run fewer at a time.")

    def unfinished(self) -> list[Run]:
        return [each for each in self.runs if not each.is_done]

    def data_jobs(self, config: Config, device: str) -> list[Job]:
        """What must still be built or collected before a run can start."""
        if collection := self.sweep.collections.get(config.benchmark):
            threads = self.sweep.machine.threads
            jobs = [
                self._job(
                    f"collect/{dataset}",
                    [functools.partial(collection.collect, task, device, threads)],
                    functools.partial(built_in.has_dataset, dataset),
                )
                for task, dataset in enumerate(collection.datasets)
            ]
        elif built_in.can_build(config.benchmark):
            namespace = built_in.to_read(config.benchmark, tiny_will_do=config.preset == "smoke")
            step = functools.partial(built_in.ensure, namespace)
            jobs = [self._job(f"build/{namespace}", [step], functools.partial(built_in.is_whole, namespace))]
        else:
            jobs = []
        return [job for job in jobs if not job.is_done()]

    def run_job(self, wanted: Run, device: str) -> Job:
        folder, hardware = wanted.folder, (device, self.sweep.machine.threads)
        steps = [
            functools.partial(
                _unless, folder.results, run.train, wanted.config, folder.path, *hardware, self.sweep.graphs
            )
        ]
        for file, entry in wanted.entries.items():
            steps.append(
                functools.partial(_unless, file, run.rescore, folder, entry.scoring, entry.inference, *hardware)
            )
        return self._job(wanted.name, steps, functools.partial(_all_exist, wanted.files), folder.metrics)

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
        folder = RunFolder(self.out / MANIFESTS)
        folder.write_json(folder.path / f"{self.sweep.name}.json", {"expected": expected})

    def _job(
        self, name: str, steps: Sequence[Callable[[], Any]], is_done: Callable[[], bool], metrics: Path | None = None
    ) -> Job:
        return Job(name, self.out / "logs" / f"{name}.log", steps, is_done, metrics)


def _all_exist(files: Sequence[Path]) -> bool:
    return all(file.exists() for file in files)


def _unless(file: Path, step: Callable[..., Any], *arguments: Any) -> None:
    if not file.exists():
        step(*arguments)
