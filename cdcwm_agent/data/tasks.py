"""What makes a dataset one task and not another, and whether two sets of scores had the same tasks."""

import functools
import hashlib
import json
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import minari
from gymnasium.spaces import Box

from cdcwm_agent.data.rows import checked_episodes, unit_of
from cdcwm_agent.data.spaces import Spaces
from contextual_envs.datasets import reader, storage

Answer = TypeVar("Answer")
# The parts of an environment's record that change how it behaves.
DECIDING = ("id", "entry_point", "kwargs", "max_episode_steps", "additional_wrappers")
DESCRIBING = ("dataset", "context", "random_return", "expert_return")  # of a task's record


def once_per_dataset(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """Remember the answer for as long as this opening of the dataset, the first argument, is in use."""
    answers: weakref.WeakKeyDictionary[minari.MinariDataset, Answer] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def remembering(dataset: minari.MinariDataset, *others: Any) -> Answer:
        if dataset not in answers:
            answers[dataset] = function(dataset, *others)
        return answers[dataset]

    return remembering


@once_per_dataset
def reset_options(dataset: minari.MinariDataset) -> list[dict[str, Any]]:
    """Each distinct set of options that its episodes were reset with, or nothing if none had any.

    An environment may keep options until it is given others, so only a first episode without them counts as a set.
    """
    first, *later = (options or {} for _, options in reader.resets(dataset))
    distinct = list({digest_of(options): options for options in (first, *filter(None, later))}.values())
    return distinct if any(distinct) else []


def environments_fingerprint(datasets: Sequence[minari.MinariDataset]) -> str:
    """Of all that a score depends on, if it takes no context from the datasets."""
    return digest_of(list(map(_environment, datasets)))


def _environment(dataset: minari.MinariDataset) -> list[Any]:
    specs = (json.loads(dataset.storage.metadata.get(key) or "{}") for key in ("env_spec", "eval_env_spec"))
    return [[[spec.get(key) for key in DECIDING] for spec in specs], reset_options(dataset)]


@once_per_dataset
def task_record(dataset: minari.MinariDataset, spaces: Spaces) -> dict[str, Any]:
    """What a results file keeps of a task. This reads every episode, and refuses those that are unsound."""
    metadata, contents = dataset.storage.metadata, hashlib.sha256()
    for rows, terminated in checked_episodes(dataset, spaces):
        contents.update(f"{len(rows)} {terminated}".encode() + rows.tobytes())
    meanings = [spaces.action.low, spaces.action.high] if isinstance(spaces.action, Box) else [spaces.to_json()]
    return {
        "dataset": dataset.id,
        "context": metadata.get("context"),
        "random_return": metadata.get("ref_min_score"),
        "expert_return": metadata.get("ref_max_score"),
        "recipe_hash": metadata["recipe_hash"] if storage.is_simulated(metadata) else None,  # an import's fixes no task
        "fingerprint": digest_of([_environment(dataset), *meanings, contents.hexdigest()]),
    } | unit_of(dataset)


@dataclass(frozen=True)
class ScoredTasks:
    """The tasks of one split, as far as a results file records them."""

    descriptions: tuple[str, ...] | None
    fingerprints: tuple[str, ...] | None
    recipe_hash: str | None  # of the recipe that made them all
    limit: int  # these are at most so many of the split's first tasks; 0 is all of them
    have_contexts: bool = False  # whether the descriptions hold each task's parameters, and not just its name
    behaviours: tuple[str, ...] | None = None  # of a user's environments

    @classmethod
    def of(cls, records: Sequence[Mapping[str, Any]], limit: int) -> "ScoredTasks":
        """From `task_record`s."""
        recipes = {each["recipe_hash"] for each in records}
        described = tuple(digest_of([each[key] for key in DESCRIBING]) for each in records)
        fingerprints = tuple(each["fingerprint"] for each in records)
        return cls(
            described if all(each["dataset"] for each in records) else None,
            fingerprints if all(fingerprints) else None,
            recipes.pop() if len(recipes) == 1 else None,
            limit,
            not all(fingerprints) and all(each["context"] for each in records),
            behaviours if all(behaviours := tuple(each.get("behaviour", "") for each in records)) else None,
        )

    @property
    def are_identified(self) -> bool:
        """A name alone is not enough, since a dataset can be made again under it."""
        return bool(self.fingerprints or self.recipe_hash or self.have_contexts)

    def contradicts(self, other: "ScoredTasks") -> bool:
        """Whether anything that both record shows them to be different tasks."""
        shared = slice(min(filter(None, (self.limit, other.limit)), default=None))
        pairs = (self.descriptions, other.descriptions), (self.fingerprints, other.fingerprints)
        known = (*pairs, (self.behaviours, other.behaviours))
        return any(ours and theirs and ours[shared] != theirs[shared] for ours, theirs in known)

    def matches(self, other: "ScoredTasks") -> bool:
        """Whether they can be shown to be the same: by fingerprint, by recipe, or else by their parameters."""
        if self.contradicts(other):
            return False
        if self.fingerprints and other.fingerprints:
            return True
        if self.recipe_hash or other.recipe_hash:
            return self.recipe_hash == other.recipe_hash
        return all(each.have_contexts and not each.fingerprints for each in (self, other))


def digest_of(facts: Any) -> str:
    text = json.dumps(
        facts, sort_keys=True, default=lambda each: each.tolist() if hasattr(each, "tolist") else repr(each)
    )
    return hashlib.sha256(text.encode()).hexdigest()[:16]
