"""A whole run: data, training, export and scores."""

import contextlib
import dataclasses
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import Benchmark, open_benchmark, refuse_absent_splits, split_names
from cdcwm_agent.data.columns import Columns
from cdcwm_agent.data.identity import identity, privileged_identity, subset_identity, trained_on
from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation import adaptation, scoring
from cdcwm_agent.evaluation.fidelity import check_tasks
from cdcwm_agent.evaluation.independence import refuse_leaks
from cdcwm_agent.evaluation.results import Results, scored_splits, unmet_training_tasks, why_unscored
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.runs.config import Config, flat
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runs.freshness import Benchmarks, Standing, refuse_other_data, standing
from cdcwm_agent.runs.met_tasks import refuse_met_tasks, training_marks
from cdcwm_agent.runs.named_runs import NamedRuns
from cdcwm_agent.runtime import devices
from cdcwm_agent.training import budget, method_inputs
from cdcwm_agent.training.loop import Loop
from cdcwm_agent.training.tracking import TRACKERS, Tracking
from cdcwm_agent.training.warm_start import Source


def train(
    config: Config,
    out: Path | str | None = None,
    device: str | None = None,
    threads: int | None = None,
    graphs: bool = False,
    init: Path | str | None = None,
    tracker: str = "none",
) -> dict[str, Any]:
    """Train and score, or do what remains of that in the folder. Returns the contents of the results file.

    `init` is a finished run, whose weights to start from. `tracker` names a `Tracker` as MODULE:NAME.
    """
    file = train_to_file(config, out, device, threads, graphs, init, tracker)
    return RunFolder(file.parent).read_results(file)


def train_to_file(
    config: Config,
    out: Path | str | None,
    device: str | None,
    threads: int | None,
    graphs: bool,
    init: Path | str | None = None,
    tracker: str = "none",
) -> Path:
    """As `train`. The file is results.json, unless the folder's run was begun with other settings of scoring."""
    TRACKERS.find(tracker)
    source = None if init is None else Source(RunFolder(init), config)
    config, named = config.but(init=source.checksum) if source else config, NamedRuns(Path("runs"))
    folder = RunFolder(out) if out else named.folder_of(config)
    with devices.using(config.preset, device, threads) as torch_device:
        devices.refuse_graphs_off_cuda(graphs, torch_device)
        if folder.config.exists():
            config = _as_begun(folder, config)
        else:  # before any build
            folder.refuse_if_foreign()
            config.refuse_missing_labels()
            refuse_absent_splits(config.benchmark, config.scoring.splits, split_names(config.benchmark))
            if not config.data.is_whole:
                budget.refuse_large_subset(config.data, config.benchmark, Benchmarks().get(config.benchmark))
        if not _is_finished(folder, config):
            with folder.claimed():
                if not (out or folder.config.exists()):
                    _copy_if_trained(named, config, folder)
                if not _is_finished(folder, config):  # another process may have been here since
                    with Tracking(tracker, folder.path, flat(config.to_json())) as tracking:
                        _finish(config, folder, torch_device, graphs, source, tracking)
    return folder.results_of(folder.description().config.scoring, config.scoring, config.inference)


def _as_begun(folder: RunFolder, config: Config) -> Config:
    resumed = config.resuming(folder.description().config)
    if resumed.version != config.version:
        note = (
            f"{folder.path} keeps its preset, {resumed.preset_version}. For the newest, give {config.preset_version}."
        )
        print(note, file=sys.stderr)
    return resumed


def _is_finished(folder: RunFolder, config: Config) -> bool:
    state = standing(folder, config, Benchmarks(), config.scoring, config.inference)
    return state is Standing.CURRENT and folder.weights.exists()


def _copy_if_trained(named: NamedRuns, config: Config, folder: RunFolder) -> None:
    if source := next((each for each in named.trained_alike(config) if each.weights.exists()), None):
        print(f"{source.path} has done this training, so its weights are copied and scored.", file=sys.stderr)
        folder.copy_training(source, config)


def _finish(
    config: Config, folder: RunFolder, device: torch.device, graphs: bool, source: Source | None, tracking: Tracking
) -> None:
    # The checkpoints of a run that was never scored say best how far it got.
    if folder.weights.exists() and (folder.results.exists() or not folder.has_checkpoint()):
        run, method, benchmark = _reopened(folder, device)
        tracking.start()
    else:
        run, method, benchmark = _trained(config, folder, device, graphs, source, tracking)
    file = folder.results_of(run.config.scoring, config.scoring, config.inference)
    folder.save_results(file, results := _scored(folder, run, method, benchmark, config.scoring, config.inference))
    tracking.finish(results)


def _trained(
    config: Config, folder: RunFolder, device: torch.device, graphs: bool, source: Source | None, tracking: Tracking
) -> tuple[Description, Method, Benchmark]:
    if config.init and not source:
        raise UsageError(f"This run starts from the weights {config.init}. Give their run folder as --init.")
    run = folder.description() if folder.config.exists() else None
    namespace = run.data["namespace"] if run else config.benchmark
    benchmark = open_benchmark(built_in.ensure(namespace, config.tiny_will_do and not run))
    if run is not None:
        refuse_other_data(folder, run, benchmark)
    subset = config.data.of(benchmark)
    budget.refuse_large_data(subset)
    data = Store.load(subset.tasks("train"), benchmark.spaces)
    if not config.data.is_whole:
        amount = f"{len(data.lengths):,} episodes and {int(data.lengths.sum()):,} transitions"
        print(f"Training on {data.tasks:,} of {len(benchmark.tasks('train')):,} tasks, with {amount}.", file=sys.stderr)
    if run is None:
        run = _described(config, benchmark, subset, data)
        run = source.continued(run) if source else run
    refuse_met_tasks(run, benchmark)
    for split, reason in scoring.unscorable(benchmark, config.scoring, run.problem.horizon).items():
        warnings.warn(f"This run will not be scored on {split}. {reason}", stacklevel=2)  # now, and not after training

    torch.manual_seed(config.seed)
    method = config.make_method(run.problem)
    data = method_inputs.ready(method, subset, data, device)
    if source:  # also when resuming, in case no checkpoint is sound
        source.lend_weights(config, method, data)
    if method.needs_oracles:  # which are the training tasks' environments
        check_tasks(subset.tasks("train"), benchmark.spaces)

    if not folder.config.exists():
        folder.describe(dataclasses.replace(run, privileged=method.privileged))
    tracking.start()
    with contextlib.closing(scoring.Probe(method, benchmark, run.config.scoring, config.seed)) as probe:
        loop = Loop(method, data, folder, probe, config.scoring.curve_points, graphs, tracking.log)
        loop.run(config.steps)
    loop.log.draw(f"{config.method} on {benchmark.namespace}, seed {config.seed}")
    folder.save_weights(method)
    return folder.description(), method, benchmark


def _described(config: Config, benchmark: Benchmark, subset: Benchmark, data: Store) -> Description:
    """`data` is the subset, as loaded."""
    varies = benchmark.varies if config.varies == "auto" else config.varies
    problem, kind = method_inputs.measured(subset, data, varies != "reward"), METHODS.find(config.method)
    if kind.is_told_the_task:
        problem = method_inputs.with_task_parameters(problem, kind, subset, benchmark, config.scoring)
    if config.data.is_whole:
        facts = identity(benchmark, data)
    else:
        facts = identity(benchmark) | subset_identity(benchmark, subset)
        problem = method_inputs.with_whole_horizon(problem, benchmark)
    facts |= privileged_identity(benchmark, kind.columns) if kind.privileged else {}
    return Description.of(
        config,
        problem=problem,
        spaces=benchmark.spaces,
        data=facts,
        curve_tasks=scoring.curve_tasks(benchmark, config.scoring),
        columns=Columns.measured(subset, data, problem),
        met_tasks=training_marks(facts, benchmark),
    )


def rescore(
    folder: RunFolder, how: scoring.Scoring, inference: Inference, device: str = "cpu", threads: int = 1
) -> Path:
    """Score a finished run. Returns the results file, which is not touched if nothing could be scored."""
    config = folder.description().config
    if (file := folder.results_of(config.scoring, how, inference)).exists():
        folder.read_results(file)  # one that cannot be kept is refused now, and not after the scoring
    with devices.using(config.preset, device, threads) as torch_device:
        results = _scored(folder, *_reopened(folder, torch_device), how, inference)
    if not scored_splits(results):
        raise UsageError(" ".join(["Nothing was scored.", *(why_unscored(results) or ["Name a protocol."])]))
    folder.save_results(file, results)
    return file


def reopen(folder: RunFolder, device: str, threads: int) -> tuple[Description, Method, Benchmark]:
    with devices.using(folder.description().config.preset, device, threads) as torch_device:
        return _reopened(folder, torch_device)


def _reopened(folder: RunFolder, device: torch.device) -> tuple[Description, Method, Benchmark]:
    run = folder.description()
    method = folder.trained_method(run, device)
    benchmark = open_benchmark(built_in.ensure(run.data["namespace"]))
    refuse_other_data(folder, run, benchmark)
    refuse_met_tasks(run, benchmark)
    return run, method, benchmark


def _scored(
    folder: RunFolder,
    run: Description,
    method: Method,
    benchmark: Benchmark,
    how: scoring.Scoring,
    inference: Inference,
) -> Results:
    is_independent, config = refuse_leaks(method, inference), run.config
    (names, transitions), datasets = trained_on(run.data), {task.id: task for task in benchmark.tasks("train")}
    heading = {
        "benchmark": benchmark.namespace,
        "method": config.method + inference.suffix,
        "learner": config.learner,
        "preset": config.preset,
        "preset_version": config.preset_version,
        "privileged": run.privileged,
        "copies_shown_independent": is_independent,
        "seed": config.seed,
        "steps": config.steps,
        "recipe_hash": run.data["recipe_hash"],
        "training_data": run.data["fingerprint"],
        "weights": run.weights or folder.weights_checksum(),
        "minutes": folder.training_minutes(),
        "scoring": vars(how),
        **inference.to_json(),
        "training_contexts": [datasets[name].storage.metadata.get("context") for name in names],
        "training_datasets": names,
        "training_transitions": transitions,
        "subset": vars(config.data),
    } | ({"started_from": run.started_from} if run.started_from else {})
    results = adaptation.identified(heading | scoring.score(method, benchmark, how, inference, config.seed), benchmark)
    for note in unmet_training_tasks(results):
        warnings.warn(note, stacklevel=2)
    return results
