"""Scoring a finished run, and the results file that says whose scores they are."""

import warnings
from pathlib import Path
from typing import NamedTuple

import torch

from cdcwm_agent.data.benchmark import Benchmark, reopen_benchmark
from cdcwm_agent.data.identity import trained_on
from cdcwm_agent.data.leaks import refuse_overlap
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation import adaptation, scoring
from cdcwm_agent.evaluation.independence import refuse_leaks
from cdcwm_agent.evaluation.results import Results, scored_splits, unmet_training_tasks, why_unscored
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.runs.code import protocols_code
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runs.freshness import refuse_other_data, unedited
from cdcwm_agent.runs.met_tasks import refuse_met_tasks
from cdcwm_agent.runtime import devices


class Trained(NamedTuple):
    run: Description
    method: Method
    benchmark: Benchmark


def rescore(
    folder: RunFolder, how: scoring.Scoring, inference: Inference, device: str = "cpu", threads: int = 1
) -> Path:
    """Returns the results file, which is not touched if nothing could be scored."""
    config = unedited(folder).config
    if (file := folder.results_of(config.scoring, how, inference)).exists():
        folder.read_results(file)  # one that cannot be kept is refused now, and not after the scoring
    with devices.using(config.preset, device, threads):
        results = scored(folder, reopen(folder, device, threads), how, inference)
    if not scored_splits(results):
        raise UsageError(" ".join(["Nothing was scored.", *(why_unscored(results) or ["Name a protocol."])]))
    folder.save_results(file, results)
    return file


def reopen(folder: RunFolder, device: str | torch.device, threads: int | None) -> Trained:
    run = unedited(folder)
    with devices.using(run.config.preset, device, threads) as torch_device:
        method = folder.trained_method(run, torch_device)
    benchmark = reopen_benchmark(run.data)
    refuse_other_data(folder, run, benchmark)
    refuse_met_tasks(run, benchmark)
    refuse_overlap(benchmark, run.config.data.of(benchmark))  # held-out data may have come since the training
    return Trained(run, method, benchmark)


def whose(folder: RunFolder, trained: Trained, inference: Inference) -> Results:
    """What both scores and offline estimates say of their agent."""
    run = trained.run
    return {
        "benchmark": trained.benchmark.namespace,
        "method": run.method + inference.suffix,
        "seed": run.seed,
        "weights": run.weights or folder.weights_checksum(),
        "training_data": run.data["fingerprint"],
        **inference.to_json(),
    } | ({"started_from": run.started_from} if run.started_from else {})


def scored(folder: RunFolder, trained: Trained, how: scoring.Scoring, inference: Inference) -> Results:
    run, method, benchmark = trained
    is_independent, config = refuse_leaks(method, inference), run.config
    (names, transitions), datasets = trained_on(run.data), {task.id: task for task in benchmark.tasks("train")}
    heading = whose(folder, trained, inference) | {
        "learner": config.learner,
        "preset": config.preset,
        "preset_version": config.preset_version,
        "privileged": run.privileged,
        "copies_shown_independent": is_independent,
        "steps": config.steps,
        "recipe_hash": run.data["recipe_hash"],
        "minutes": folder.training_minutes(),
        "scoring": vars(how),
        "protocols_code": protocols_code(how),
        "training_contexts": [datasets[name].storage.metadata.get("context") for name in names],
        "training_datasets": names,
        "training_transitions": transitions,
        "subset": vars(config.data),
    }
    results = adaptation.identified(heading | scoring.score(method, benchmark, how, inference, config.seed), benchmark)
    for note in unmet_training_tasks(results):
        warnings.warn(note, stacklevel=2)
    return results
