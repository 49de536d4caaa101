"""Offline estimates. They are never pooled with one another, or with scores."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdcwm_agent import presets
from cdcwm_agent.data.identity import changes, logs_digest
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.offline import table
from cdcwm_agent.evaluation.offline.logs import SAW_ONLY_THESE, is_declared
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runs.freshness import Benchmarks, is_of_weights
from cdcwm_agent.runs.labels import scored_label


@dataclass(frozen=True)
class Estimate:
    """Of one run on one split."""

    file: Path
    subject: dict[str, Any]  # its benchmark, method, preset, seed and split
    entry: dict[str, Any]
    cells: list[dict[str, str]]
    words: str


def read(folder: RunFolder, file: Path, benchmarks: Benchmarks) -> list[Estimate]:
    run, results = folder.description(), folder.read_estimates(file)
    if not is_of_weights(results, run.weights):
        raise UsageError("It has the estimates of other weights. Repeat `evaluate --offline`.")
    with warnings.catch_warnings(action="ignore"):  # those are for whoever trains on it
        today = benchmarks.of(run)
    digests = results["held_out_data"].items()
    if today and (any(changes(run.data, today)) or any(logs_digest(today, split) != was for split, was in digests)):
        raise UsageError(f"The logs of {today.namespace} have changed since. Repeat `evaluate --offline`.")
    if today and results.get(SAW_ONLY_THESE):
        judged = [each for split in results["offline"] for each in today.tasks(split)[: results["max_tasks"] or None]]
        if not is_declared([*today.tasks("train"), *judged]):
            raise UsageError(
                f"{today.namespace} no longer declares what its controller saw. Repeat `evaluate --offline`."
            )
    label = scored_label(run.label, run.scoring, run.scoring, results)
    subject = {"benchmark": run.data["namespace"], "method": label + " (privileged)" * run.privileged}
    subject |= {"preset": presets.shown(*run.preset)}
    return [
        Estimate(
            file,
            {**subject, "seed": run.seed, "split": split},
            entry,
            list(table.cells(entry, results["action_names"])),
            " ".join([table.in_words(entry), *table.left_out(results)]),
        )
        for split, entry in results["offline"].items()
    ]
