"""Every older format of what a run stores, turned in memory into today's. The files stay as they are.

To change a format, raise its version where it is written, add fixtures under tests/formats, and supply here whatever
older files lack. A fact that they never recorded becomes None.
"""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.protocols import protocols_in
from cdcwm_agent.evaluation.results import scored_splits, tasks_in
from cdcwm_agent.settings import Settings
from cdcwm_agent.source_digest import is_ours
from contextual_envs.datasets import floors

Kind = Literal["config", "results", "estimates", "sweep", "search"]
Saved = dict[str, Any]
Group = TypeVar("Group", bound=Settings)

# By the class that has it: each setting that came later, with the value that behaves as the runs before it did.
ADDED_SETTINGS: dict[str, Saved] = {
    "Subset": {"train_tasks": 0, "episodes": 0, "history": None},
    "Scoring": {"context_steps": 0, "in_context_episodes": 40, "drift": False},
    "ContextSettings": {"always_sees_next": False, "fills_contexts": False},
    "CDCWMSettings": {
        "shared_windows": "if-equal",
        "softmax_over": "keys",
        "regressed_share": 1.0,
        "bounds_predictions": True,
    },
    "CDCWMPlusSettings": {"form": "free", "imagined_share": 0.67},
    "ImprovementSettings": {  # earlier runs measured no dither, and so have no ensemble
        "narrow_dither": 0.1,
        "reach": 30.0,
        "members": 5,
        "member_hidden": (64, 64),
        "replays": 3,
        "replay_steps": 24,
        "improvement_rate": 5e-4,
    },
    "BOReLSettings": {"timed_horizon": 0},
    "CSROSettings": {"club_sees_reward": False},
    "DORASettings": {"softmax_over": "keys"},
    "UnicornSettings": {"decodes": "context"},
    "IQLSettings": {"trains_states": "critic"},
}
# Up to format 2, every method recorded these at test time, but for those that its name's suffix stands for.
SHARED_INFERENCE: Saved = {
    "plan_horizon": 3,
    "terminal_value": False,
    "plan_samples": 512,
    "plan_iterations": 6,
    "plan_elites": 64,
    "plan_policy_samples": 24,
    "plan_sharpness": 0.5,
    "window": 0,
    "filter_spread": 0.6,
    "filter_retention": 0.99,
    "filter_memory": 30.0,
    "filter_pull": 3.0,
    "filter_starts": 1.0,
}
ADDED_FILTER_SETTINGS: Saved = {"filter_hazard": 1e-6}
GUESSED_REACH = 5  # standard deviations to either side, for a run that recorded no range of its observations


def upgrade(kind: Kind, saved: Saved, recipe: Any = None) -> Saved:
    """`recipe` made the run's data. Older results show their family by nothing else."""
    if kind == "results":
        return _with_family_tasks(_results(saved), recipe)
    return saved if kind == "search" else {"config": _config, "estimates": _estimates, "sweep": _sweep}[kind](saved)


def settings(kind: type[Group], saved: Mapping[str, Any]) -> Group:
    """As a run recorded them. No preset has a say in those that it lacks."""
    names = [field.name for field in dataclasses.fields(kind)]
    if unknown := [name for name in saved if name not in names]:
        raise UsageError(
            f"This run has the setting {unknown[0]}, which {kind.__name__} lacks. "
            "Install the version of its package that trained the run."
        )
    old: Saved = {}
    for base in reversed(kind.__mro__):
        old |= ADDED_SETTINGS.get(base.__name__, {}) if is_ours(base) else vars(base).get("old_values", {})
    found = kind(**old | dict(saved))
    for name in (name for name in names if name not in saved and name not in old):
        if is_ours(kind):
            raise UsageError(f"This run does not record the setting {name}, so its file is damaged. Restore a copy.")
        warnings.warn(
            f"This run does not record the setting {name}, so it takes {kind.__name__}'s default, "
            f"{getattr(found, name)!r}. Say how older runs behaved in that class's `old_values`.",
            stacklevel=2,
        )
    return found


def _with_preset(saved: Saved) -> Saved:
    return {"preset_version": f"{saved['preset']}-1", "privileged": False} | saved


def _config(saved: Saved) -> Saved:
    unknown = dict.fromkeys(["code", "weights", "curve_tasks", "met_tasks", "started_from"])
    saved = unknown | {"label": saved["method"]} | _with_preset(saved)
    saved["subset"] = ADDED_SETTINGS["Subset"] | saved.get("subset", {})
    saved["problem"] = {"recent": {}} | saved.get("problem", {})
    return saved if "columns" in saved else saved | {"columns": _guessed_columns(saved["problem"])}


def _guessed_columns(problem: Saved) -> Saved:
    mean, reach = np.array(problem["observation_mean"]), GUESSED_REACH * np.array(problem["observation_std"])
    ranges = {"low": mean - reach, "high": mean + reach, "margin": 2 * reach}
    return {"observation_names": None, "action_names": None} | {key: each.tolist() for key, each in ranges.items()}


def _sweep(saved: Saved) -> Saved:
    return {"source": None} | saved | {"expected": [_with_preset(entry) for entry in saved.get("expected", ())]}


def _with_inference(saved: Saved) -> Saved:
    if "inference_departures" not in saved:
        inference = SHARED_INFERENCE | saved["inference"]
        departures = {name: inference[name] for name, usual in SHARED_INFERENCE.items() if inference[name] != usual}
        saved = saved | {"inference": inference, "inference_departures": departures}
    has_filters = "filter_memory" in saved["inference"]
    return saved | {"inference": ADDED_FILTER_SETTINGS | saved["inference"]} if has_filters else saved


def _estimates(saved: Saved) -> Saved:
    for entry in saved["offline"].values():
        entry.setdefault("next_logs", None)
        for row in (entry, *entry["units"]):
            row.setdefault("left_behind", None)
    if "controller_saw_only_these" not in saved:
        for row in (each for entry in saved["offline"].values() for each in (entry, *entry["units"])):
            row["gain"], row["withheld"] = row["estimate"] - row["logged"], None
            if row["verdict"] in ("better", "worse"):
                row["verdict"] = "unclear"
                row["withheld"] = "These logs were not checked for an unlogged cause. Repeat `evaluate --offline`."
    return {"controller_saw_only_these": None} | _with_inference(saved)


def _results(saved: Saved) -> Saved:
    saved = {"weights": None, "protocols_code": {}, "copies_shown_independent": True} | _with_inference(
        _with_preset(saved)
    )
    if not all("tasks" in entry for entry in saved.get("disentanglement", {}).values()):
        saved["outdated_disentanglement"] = saved.pop("disentanglement")
        saved["no_disentanglement"] = "the stored ones held no tasks out. Repeat the command that took them."
    for point in (each for curve in saved.get("adaptation", {}).values() for each in curve):
        point.setdefault("tasks", [])
    if "scored_tasks" in saved:
        return saved
    # Format 1 lists tasks only under a protocol, without fingerprints. Nor did it replay their data.
    listed = {split: entry["tasks"] for name in protocols_in(saved) for split, entry in saved[name].items()}
    keys, splits = ("dataset", "context", "random_return", "expert_return"), scored_splits(saved)
    unknown = {"recipe_hash": saved["recipe_hash"], "fingerprint": None}
    tasks = {
        split: [{key: task.get(key) for key in keys} | unknown for task in listed.get(split, [{}])] for split in splits
    }
    unchecked = dict.fromkeys(splits, "The first format was scored without a replay.")
    return saved | {"scored_tasks": tasks} | ({} if saved["recipe_hash"] else {"unchecked": unchecked})


def _with_family_tasks(results: Saved, recipe: Any) -> Saved:
    if "family_tasks" in results:
        return results
    keys: Saved = dict.fromkeys(results["scored_tasks"])
    for split, tasks in tasks_in(results).items():
        if isinstance(recipe, dict) and tasks.recipe_hash and tasks.descriptions:
            contexts = [task["context"] for task in results["scored_tasks"][split]]
            keys[split] = floors.keys_of_recipe(recipe, tasks.recipe_hash, contexts)
    return results | {"family_tasks": keys}
