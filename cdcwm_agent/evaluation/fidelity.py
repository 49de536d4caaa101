"""Checking that the environment in which a task is scored is the one that made its data."""

import contextlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium
import minari
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.tasks import once_per_dataset, reset_options
from cdcwm_agent.evaluation.environments import NoEnvironmentError, TaskEnvironments, recovered
from contextual_envs.datasets import replays
from contextual_envs.plumbing.spaces import box_bounds

REPLAYED_EPISODES = 2  # the first and the last
FEWEST_RESETS, MOST_RESETS = 8, 100
HOW_TO_RECORD = (
    "To record a task, create its dataset with the very environment that made it, wrappers included. Choose the task "
    "by keywords of `gymnasium.make`, or by reset options that are stored with each episode, beside its seed."
)


class Verdict(NamedTuple):
    fault: str | None = None  # why the task cannot be scored
    unchecked: str | None = None  # why its environment could not be shown to reproduce its data


def check_tasks(datasets: Sequence[minari.MinariDataset], spaces: Spaces) -> str | None:
    """Raises NoEnvironmentError unless all can be scored. Says which could not be replayed, if any."""
    unchecked = []
    for dataset in datasets:
        fault, reason = _verdict(dataset, spaces)
        if fault:
            raise NoEnvironmentError(fault)
        if reason:
            unchecked.append(f"{dataset.id}: {reason}")
    return f"{len(unchecked)} of {len(datasets)} datasets were not replayed ({unchecked[0]})." if unchecked else None


@once_per_dataset
def _verdict(dataset: minari.MinariDataset, spaces: Spaces) -> Verdict:
    try:
        with contextlib.closing(recovered(dataset, spaces)) as env:
            contradiction, unchecked = _replay(dataset)
            contradiction = (
                _other_bounds(dataset, env, is_reproduced=not (contradiction or unchecked))
                or _several_tasks(dataset, env)
                or contradiction
            )
            if contradiction and env.action_space == spaces.action:  # a NaN gets a message of its own
                _take_a_step(TaskEnvironments([dataset], spaces, 1, [env]))
    except NoEnvironmentError as error:
        return Verdict(str(error))
    if contradiction:
        return Verdict(f"The environment of {dataset.id} contradicts its data ({contradiction}). {HOW_TO_RECORD}")
    return Verdict(unchecked=unchecked)


def _replay(dataset: minari.MinariDataset) -> tuple[str | None, str | None]:
    """How the replay contradicts the data, and why it shows nothing."""
    made_in, scored_in = (
        json.loads(dataset.storage.metadata.get(key) or "{}") for key in ("env_spec", "eval_env_spec")
    )
    if scored_in and scored_in != made_in:
        return None, "it names another environment for evaluation"
    return replays.replay(dataset, REPLAYED_EPISODES)[1:]


def _other_bounds(dataset: minari.MinariDataset, env: gymnasium.Env, is_reproduced: bool) -> str | None:
    """Other bounds betray a rescaling that was not recorded, unless the replay has shown that there was none."""
    for what, logged, actual in (
        ("actions", dataset.action_space, env.action_space),
        ("observations", dataset.observation_space, env.observation_space),
    ):
        ours, theirs = box_bounds(logged), box_bounds(actual)
        if ours.shape != theirs.shape:
            continue  # discrete parts, which have no bounds
        differs = np.isfinite(ours) & np.isfinite(theirs) & ~np.isclose(ours, theirs, atol=0)
        is_beyond = what == "actions" and (differs & np.stack([ours[0] < theirs[0], ours[1] > theirs[1]])).any()
        if is_beyond or (differs.any() and not is_reproduced):
            return f"its {what} have the bounds {actual}, and the data's have {logged}"
    return None


def _several_tasks(dataset: minari.MinariDataset, env: gymnasium.Env) -> str | None:
    """One that draws its task from the seed replays perfectly, and yet an agent would adapt to one and meet another."""
    seeds = range(min(max(len(reset_options(dataset)), FEWEST_RESETS), MOST_RESETS))
    contexts = (env.reset(seed=seed)[1].get("context") for seed in seeds)
    try:
        first = next(contexts)
        is_one_task = first is None or all(data_equivalence(first, other, exact=True) for other in contexts)
    except Exception as error:  # it runs the environment's own code, which may raise anything
        raise NoEnvironmentError(
            f"The environment of {dataset.id} cannot be reset as its episodes were ({error}). {HOW_TO_RECORD}"
        ) from error
    return None if is_one_task else "a dataset is one task, and its `context` changes from one reset to the next"


def _take_a_step(task: TaskEnvironments) -> None:
    task.reset(itself := np.ones(1, bool))
    task.step(np.zeros((1, task.spaces.action_size), np.float32), itself)
