"""Datasets as other people make them: with Gymnasium and Minari alone."""

import json
import warnings

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer


def episode(env, seed, options=None, action_type=np.float32):
    rng = np.random.default_rng(seed)
    observations, steps = [env.reset(seed=seed, options=options)[0]], []
    while not (steps and any(steps[-1][2:])):
        action = rng.uniform(env.action_space.low, env.action_space.high).astype(action_type)
        observation, *outcome, _ = env.step(action)
        observations.append(observation)
        steps.append((action, *outcome))
    if isinstance(observations[0], dict):
        stacked = {key: np.array([each[key] for each in observations]) for key in observations[0]}
    else:
        stacked = np.array(observations)
    keys = "actions", "rewards", "terminations", "truncations"
    arrays = dict(zip(keys, map(np.array, zip(*steps, strict=True)), strict=True))
    return EpisodeBuffer(seed=seed, options=options, observations=stacked, **arrays)


def pendulum(**keywords):
    return gymnasium.make("Pendulum-v1", max_episode_steps=12, **keywords)


def save(name, env=None, episodes=None, **keywords):
    env = env or pendulum()
    with warnings.catch_warnings(action="ignore"):  # about the optional author, description and so on
        return minari.create_dataset_from_buffers(
            name, episodes or [episode(env, seed) for seed in range(2)], env=env, **keywords
        )


def amend(file, change=None, **changes):
    """`change` edits the JSON in place."""
    contents = json.loads(file.read_text()) | changes
    if change:
        change(contents)
    file.write_text(json.dumps(contents))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
