"""A sample of how a user's environment behaves, by which scores are known to be of it as it is today."""

import contextlib
import json
import warnings

import gymnasium
import minari
import numpy as np

from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.tasks import digest_of, once_per_dataset
from cdcwm_agent.evaluation.environments import recovered
from cdcwm_agent.source_digest import source_digest
from contextual_envs.datasets import floors

LONGEST = 1000  # steps


@once_per_dataset
def behaviour(dataset: minari.MinariDataset, spaces: Spaces) -> str | None:
    """A digest of what the last logged episode's actions lead to, or of the code if that differs each time.

    None for a built-in family, whose id has a version, and for an environment that cannot be run here.
    """
    metadata = dataset.storage.metadata
    spec = metadata.get("eval_env_spec") or metadata.get("env_spec")
    if not spec or floors.key_of_spec(json.loads(spec)):
        return None
    try:
        actions = dataset[len(dataset) - 1].actions[:LONGEST]
        with warnings.catch_warnings(action="ignore"), contextlib.closing(recovered(dataset, spaces)) as env:
            first, second = _outcome(env, actions), _outcome(env, actions)
            return digest_of(first) if first == second else source_digest(type(env.unwrapped))
    except Exception:  # it runs the environment's own code, and scoring says what is wrong with that
        return None


def _outcome(env: gymnasium.Env, actions: np.ndarray) -> list[str]:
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
