"""A user's environment's code and a sample of its behaviour, by which scores are known to be of it as it is today."""

import contextlib
import json
import warnings
from typing import Any

import gymnasium
import minari
import numpy as np

from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.tasks import digest_of, once_per_dataset
from cdcwm_agent.evaluation.environments import NotMadeError, recovered
from cdcwm_agent.source_digest import source_digest
from contextual_envs.datasets import floors
from contextual_envs.plumbing.spaces import member

LONGEST = 1000  # steps


@once_per_dataset
def behaviour(dataset: minari.MinariDataset, spaces: Spaces) -> str | None:
    """A digest of the user's code in the environment, and of what the last logged episode's actions lead to.

    The episode shows an edit to a data file or a library. None for a built-in family, whose id has a version, and for
    an environment that cannot be made here.
    """
    metadata = dataset.storage.metadata
    spec = metadata.get("eval_env_spec") or metadata.get("env_spec")
    if not spec or floors.key_of_spec(json.loads(spec)):
        return None
    episode = dataset[len(dataset) - 1]
    actions = [member(episode.actions, step) for step in range(min(len(episode), LONGEST))]
    with warnings.catch_warnings(action="ignore"):
        try:
            with contextlib.closing(recovered(dataset, spaces)) as env:
                first, second = _outcome(env, actions), _outcome(env, actions)
                return digest_of([first == second and first, *filter(None, map(source_digest, _classes(env)))])
        except NotMadeError:
            return None
        except Exception:  # it runs the environment's own code, and scoring says what is wrong with that
            return "it fails"


def _classes(env: gymnasium.Env) -> list[type]:
    """Its wrappers, itself, and a family's simulation. Gymnasium's own change with each of its versions."""
    inner = _classes(env.env) if isinstance(env, gymnasium.Wrapper) else [type(getattr(env, "simulation", None))]
    return inner if type(env).__module__.startswith("gymnasium.") else [type(env), *inner]


def _outcome(env: gymnasium.Env, actions: list[Any]) -> list[str]:
    """Sums, to five digits, so that another processor's rounding seldom shows."""
    observations, rewards = [env.reset(seed=0)[0]], []
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        observations.append(observation)
        rewards.append(float(reward))
        if terminated or truncated:
            break
    flat = np.array([gymnasium.spaces.flatten(env.observation_space, each) for each in observations], float)
    # Each entry has a weight of its own, so that swapping two shows.
    weighted = flat * np.linspace(1, 2, flat.shape[1])
    sums = [total for values in (weighted, np.array(rewards)) for total in (values.clip(min=0), values.clip(max=0))]
    return [str(len(rewards)), *(f"{total.sum():.4e}" for total in sums)]
