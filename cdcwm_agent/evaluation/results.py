"""What a results file holds."""

from typing import Any

from cdcwm_agent.data.tasks import ScoredTasks
from cdcwm_agent.evaluation.protocols import protocols_in

Results = dict[str, Any]
# Beside a protocol's return on a split: its adaptation score, and the floor and ceiling behind that.
SCORE, SCALE = "adaptation_score", "adaptation_scale"


def scores_in(results: Results) -> dict[str, dict[str, Any]]:
    """`sections_in`, without what follows from the floors and was not measured in the run."""
    measured = {
        name: {
            split: {key: value for key, value in entry.items() if key not in (SCORE, SCALE)}
            for split, entry in results[name].items()
        }
        for name in protocols_in(results)
    }
    return sections_in(results) | measured


def sections_in(results: Results) -> dict[str, dict[str, Any]]:
    """By protocol or other kind of score, and then by split."""
    return {
        name: results[name] for name in (*protocols_in(results), "adaptation", "disentanglement") if name in results
    }


def scored_splits(results: Results) -> list[str]:
    joined = (splits for section in sections_in(results).values() for splits in section)
    return list(dict.fromkeys(split for splits in joined for split in splits.split("+")))


def why_unscored(results: Results) -> list[str]:
    """A sentence for each thing that was asked for and is not there."""
    reasons = [f"Not scored on {split}: {reason}" for split, reason in results.get("not_scored", {}).items()]
    if reason := results.get("no_disentanglement"):
        reasons.append(f"No disentanglement scores: {reason}")
    return reasons


def doubts(results: Results) -> list[str]:
    leak = "Its method answers unrepeatably, so held-out tasks may have informed one another. Run `check` on it."
    return ([] if results["copies_shown_independent"] else [leak]) + unmet_training_tasks(results)


def unmet_training_tasks(results: Results) -> list[str]:
    """A sentence, if a score on `train` includes tasks that --data.train-tasks left out."""
    scored = {task["dataset"] for task in results["scored_tasks"].get("train", ())}
    unmet = scored - set(results.get("training_datasets", scored))
    return [f"{len(unmet)} of the {len(scored)} scored train tasks were not trained on."] if unmet else []


def tasks_in(results: Results) -> dict[str, ScoredTasks]:
    """By split."""
    limit = results["scoring"]["max_tasks"]
    return {split: ScoredTasks.of(records, limit) for split, records in results["scored_tasks"].items()}
