"""A whole run: data, training, export and scores."""

import contextlib
import dataclasses
import itertools
from pathlib import Path
from typing import Any

import torch

from cdcwm_agent.data import built_in
from cdcwm_agent.data.benchmark import Benchmark, is_present, open_benchmark, refuse_absent_splits, split_names
from cdcwm_agent.data.identity import changes, identity
from cdcwm_agent.data.reading import check_episodes
from cdcwm_agent.data.store import Store
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation import scoring
from cdcwm_agent.evaluation.independence import refuse_leaks
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.runs.config import Config
from cdcwm_agent.runs.folder import Description, RunFolder
from cdcwm_agent.training import budget, hardware, preparing
from cdcwm_agent.training.loop import Loop
from contextual_envs.plumbing import room


def train(
    config: Config,
    out: Path | str | None = None,
    device: str | None = None,
    threads: int | None = None,
    graphs: bool = False,
) -> dict[str, Any]:
    """Train and score, or do what remains of that in the folder. Returns the contents of results.json."""
    folder = RunFolder(out or config.default_folder())
    with hardware.using(config.preset, device, threads) as torch_device:
        if _is_finished(folder, config):
            return folder.read_json(folder.results)
        if not folder.config.exists():  # before any build
            folder.refuse_if_foreign()
            refuse_absent_splits(config.benchmark, config.scoring.splits, split_names(config.benchmark))
        with folder.claimed():
            if not _is_finished(folder, config):  # another process may have been here since
                _train(config, folder, torch_device, graphs)
    return folder.read_json(folder.results)


def _is_finished(folder: RunFolder, config: Config) -> bool:
    if not folder.config.exists():
        return False
    earlier = folder.description()
    refuse_other_settings(folder, earlier.config, config)
    if not (folder.results.exists() and folder.weights.exists()):
        return False
    if is_present(namespace := earlier.data["namespace"]):  # results may outlive their data
        refuse_other_data(folder, earlier, open_benchmark(namespace))
    return True


def _train(config: Config, folder: RunFolder, device: torch.device, graphs: bool) -> None:
    run = folder.description() if folder.config.exists() else None
    namespace = run.data["namespace"] if run else config.benchmark
    benchmark = open_benchmark(built_in.ensure(namespace, tiny_will_do=config.preset == "smoke" and not run))
    if run is not None:
        refuse_other_data(folder, run, benchmark)
    budget.refuse_large_data(benchmark)
    for split in config.scoring.splits_of(benchmark):  # faults there are refused now, not after training
        if split != "train":
            check_episodes(benchmark.tasks(split), benchmark.spaces)
    data = Store.load(benchmark.tasks("train"), benchmark.spaces)
    if run is None:
        varies = benchmark.varies if config.varies == "auto" else config.varies
        problem = preparing.measured(benchmark, data, varies != "reward")
        run = Description(config, problem, benchmark.spaces, identity(benchmark, data))

    torch.manual_seed(config.seed)
    with room.capped():
        method = config.make_method(run.problem)
    budget.refuse_large_method(method, folder)
    data = preparing.ready(method, benchmark, data, device)

    if not folder.config.exists():
        run = dataclasses.replace(run, privileged=method.privileged)
        folder.describe(run)
    with contextlib.closing(scoring.Probe(method, benchmark, config.scoring, config.seed)) as probe:
        loop = Loop(method, data, folder, probe, config.scoring.curve_points, graphs)
        loop.run(config.steps)
    loop.log.draw(f"{config.method} on {benchmark.namespace}, seed {config.seed}")
    folder.save_weights(method)
    _score(folder, run, method, benchmark, config.scoring, Inference())


def rescore(
    folder: RunFolder, how: scoring.Scoring, inference: Inference, device: str = "cpu", threads: int = 1
) -> Path:
    """Score a finished run. Returns the results file."""
    with hardware.using(folder.description().config.preset, device, threads):
        return _score(folder, *reopen(folder, device, threads), how, inference)


def reopen(folder: RunFolder, device: str, threads: int) -> tuple[Description, Method, Benchmark]:
    run = folder.description()
    method = folder.trained_method(run, hardware.set_up(run.config.preset, device, threads))
    benchmark = open_benchmark(built_in.ensure(run.data["namespace"]))
    refuse_other_data(folder, run, benchmark)
    return run, method, benchmark


def _score(
    folder: RunFolder,
    run: Description,
    method: Method,
    benchmark: Benchmark,
    how: scoring.Scoring,
    inference: Inference,
) -> Path:
    refuse_leaks(method, inference)
    config = run.config
    heading = {
        "benchmark": benchmark.namespace,
        "method": config.method + inference.suffix,
        "learner": config.learner,
        "preset": config.preset,
        "preset_version": config.preset_version,
        "privileged": run.privileged,
        "seed": config.seed,
        "steps": config.steps,
        "recipe_hash": run.data["recipe_hash"],
        "minutes": folder.training_minutes(),
        "scoring": vars(how),
        "inference": vars(inference),
        "training_contexts": [task.storage.metadata.get("context") for task in benchmark.tasks("train")],
    }
    file = folder.results_of(config.scoring, how, inference)
    folder.write_json(file, heading | scoring.score(method, benchmark, how, inference, config.seed))
    return file


def refuse_other_data(folder: RunFolder, run: Description, benchmark: Benchmark) -> None:
    if changed := list(itertools.islice(changes(run.data, benchmark), 2)):
        raise UsageError(
            f"The training data has changed since {folder.path} was started ({'; '.join(changed)}). "
            "Restore that data, or train into another --out."
        )


def refuse_other_settings(folder: RunFolder, earlier: Config, wanted: Config) -> None:
    if differences := earlier.differences(wanted):
        listed = "; ".join(f"{name} is {was}, not {now}" for name, (was, now) in list(differences.items())[:5])
        reason = (
            " Schedules depend on the number of steps, so a run cannot be extended." if "steps" in differences else ""
        )
        raise UsageError(f"{folder.path} holds a run with other settings ({listed}).{reason} Give another --out.")
