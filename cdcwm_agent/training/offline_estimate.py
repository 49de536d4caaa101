"""A finished run's offline estimate, and its file."""

import itertools
import sys
from pathlib import Path
from typing import Any

from cdcwm_agent.data.identity import logs_digest
from cdcwm_agent.evaluation.independence import refuse_leaks
from cdcwm_agent.evaluation.offline import table
from cdcwm_agent.evaluation.offline.judge import CannotJudgeError, Judge
from cdcwm_agent.evaluation.offline.logs import SAW_ONLY_THESE, is_declared
from cdcwm_agent.evaluation.offline.rollouts import Candidate
from cdcwm_agent.evaluation.scoring import Scoring
from cdcwm_agent.methods import METHODS
from cdcwm_agent.methods.base import Inference
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime import devices
from cdcwm_agent.training.scores import reopen, whose
from contextual_envs.datasets import storage
from contextual_envs.splits import SPLITS

SMOKE_UPDATES = 20
ESTIMATOR = 5  # a file from another version is made again


def judge_run(
    folder: RunFolder,
    how: Scoring,
    inference: Inference,
    updates: int | None = None,
    device: str = "cpu",
    threads: int = 1,
    any_updates_will_do: bool = False,
) -> Path:
    """Of `how`, only the splits and `max_tasks` count. A file that has these very estimates is kept."""
    config = folder.description().config
    if METHODS.find(config.method).is_told_the_task:
        raise CannotJudgeError(
            f"{config.method} must be told task parameters, and an offline estimate uses only logs. Train a method "
            "that adapts."
        )
    run, method, benchmark = trained = reopen(folder, device, threads)
    if not (splits := {split: how.datasets(benchmark, split) for split in how.splits_of(benchmark)}):
        remedy = "Give --scoring.splits val" if "val" in benchmark.splits else "Import the logs with --held-out N"
        raise CannotJudgeError(f"{benchmark.namespace} has no id or ood units to judge the agent on. {remedy}.")
    file, action_names = folder.offline_results(inference), run.columns.action_labels(run.spaces)
    heading = whose(folder, trained, inference) | {
        "held_out_data": {split: logs_digest(benchmark, split) for split in splits},
        SAW_ONLY_THESE: is_declared(itertools.chain(benchmark.tasks("train"), *splits.values())),
        "estimator": ESTIMATOR,
        "max_tasks": how.max_tasks,
        "action_names": action_names,
    }
    earlier, asked = folder.read_estimates(file) if file.exists() else {}, {"asked_updates": updates}
    same = heading | {"inference": earlier.get("inference", {}) | vars(inference)}
    if earlier | same | ({} if any_updates_will_do else asked) != earlier:
        print("Learning a model from the logs, to try the agent in. That may take two minutes.", file=sys.stderr)
        updates = updates or (SMOKE_UPDATES if config.preset == "smoke" else None)
        with devices.using(config.preset, device, threads):
            refuse_leaks(method, inference)
            judge = Judge(splits, benchmark.tasks("train"), benchmark.spaces.scaled(method.scaling), updates)
            findings = judge.findings(Candidate(method, inference), action_names)
        details: dict[str, Any] = {"model_updates": judge.updates, "model_history": judge.recent.length}
        details |= {"left_out": judge.left_out, "offline": findings}
        folder.save_offline_results(file, heading | asked | details)
    return file


def show_where_unscored(folder: RunFolder, how: Scoring, results: dict[str, Any]) -> None:
    """After training: the estimate for the splits that have no environment. The training stands without it."""
    unscored = [split for split in SPLITS if split in results.get("not_scored", ())]
    # "id" also stands there when the benchmark has no held-out tasks at all.
    if splits := [split for split in unscored if storage.present(f"{results['benchmark']}/{split}")]:
        try:
            file = judge_run(
                folder, how.but(splits=splits), folder.description().config.inference, any_updates_will_do=True
            )
        except CannotJudgeError as error:
            print(f"There is no offline estimate. {error}")
        else:
            table.show(folder.read_estimates(file))
            print(f"The estimates are in {file}")
