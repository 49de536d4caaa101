"""The protocol `shifted_context`: the context comes from behaviour that was meant for another task."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import minari
import numpy as np

from cdcwm_agent.data import built_in
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.tasks import digest_of
from cdcwm_agent.evaluation.environments import TaskEnvironments, UnsuitedError
from cdcwm_agent.evaluation.trial import Budget, NewTrial, Scores, Trial
from contextual_envs.plumbing.errors import ContextualError

TEACHERS = "teachers that are told other training tasks"
LOGS = "actions replayed from other training tasks' logs"


class OtherBehaviours(NamedTuple):
    words: str
    levels: int
    donors: list[list[int]]  # by task, the training tasks that differ from it
    # From a task, a donor, a level and a random stream, the actions of one episode.
    actions: Callable[[int, int, int, np.random.Generator], Iterator[np.ndarray]]


def shifted_context(new_trial: NewTrial, budget: Budget) -> tuple[Scores, Trial]:
    trial = new_trial()
    others, rng = other_behaviours(trial.tasks), trial.rng
    shape = budget.scored_episodes, len(trial.tasks)
    # Equal shares for all levels. A handful of contexts still spans both ends.
    levels = rng.permutation(np.linspace(others.levels - 1e-6, 0, shape[0] * shape[1]).astype(int)).reshape(shape)
    donors = np.array([rng.choice(each, shape[0]) for each in others.donors]).T
    episodes = []
    for episode in range(shape[0]):
        trial = new_trial()
        behaviours = [
            functools.partial(others.actions, task, int(donors[episode, task]), int(levels[episode, task]), rng)
            for task in range(shape[1])
        ]
        trial.watch(behaviours, others.words)
        episodes.append(trial.score_frozen(1))
    trial.findings = {"behaviour": others.words, "donors": donors.tolist()}
    if others.words == TEACHERS:
        trial.findings["levels"] = levels.tolist()
    return Scores.joined(episodes), trial


def other_behaviours(tasks: TaskEnvironments) -> OtherBehaviours:
    """The data alone decides between teachers and logs, so that scores from two machines mean the same."""
    training = tasks.training
    identities = list(map(_identity, training))
    donors = [
        [donor for donor, other in enumerate(identities) if other != own] for own in map(_identity, tasks.datasets)
    ]
    if not all(donors):
        raise UnsuitedError(
            f"No training task differs from {tasks.datasets[donors.index([])].id}, so there is no other behaviour. "
            "Add one, or leave out the protocol shifted_context."
        )
    if (family := _taught_family([*training, *tasks.datasets])) is None:
        return OtherBehaviours(
            LOGS, 1, donors, lambda task, donor, level, rng: _logged(training[donor], tasks.spaces, rng)
        )
    try:
        teacher = built_in.Teacher(family)
    except ContextualError as error:
        raise UnsuitedError(f"The teacher of {family} made this benchmark, and cannot be loaded. {error}") from error
    told = list(map(_parameters, training))

    def taught(task: int, donor: int, level: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for action in teacher.actions(tasks.envs[task], told[donor], level, rng):
            yield tasks.spaces.unit_actions(action, 1)[0]

    return OtherBehaviours(TEACHERS, teacher.levels, donors, taught)


def _parameters(dataset: minari.MinariDataset) -> Any:
    return dataset.storage.metadata.get("context")


def _identity(dataset: minari.MinariDataset) -> str:
    return dataset.id if (parameters := _parameters(dataset)) is None else digest_of(parameters)


def _taught_family(datasets: Sequence[minari.MinariDataset]) -> str | None:
    """The one family whose teacher made them all, if there is one. Whoever edits a dataset takes its checksum out."""
    families = set()
    for metadata in (dataset.storage.metadata for dataset in datasets):
        recipe = metadata.get("recipe")
        is_taught = isinstance(recipe, dict) and recipe.get("source") == "teacher" and "sha256" in metadata
        families.add(metadata["recipe"]["family"] if is_taught else None)
    return families.pop() if len(families) == 1 else None


def _logged(donor: minari.MinariDataset, spaces: Spaces, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The actions of a random episode, and of further ones if that runs out. They take no notice of the state."""
    while True:
        episode = donor[int(rng.integers(donor.total_episodes))]
        yield from spaces.unit_actions(episode.actions, len(episode)).clip(-1, 1)
