"""Runs and benchmarks in awkward units, for the tests of deployment."""

import dataclasses

import minari
import numpy as np
import torch
from gymnasium.spaces import Box, Dict
from minari.data_collector import EpisodeBuffer

import cdcwm_agent
from cdcwm_agent.data.columns import Columns
from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.runs.config import configure
from cdcwm_agent.runs.description import Description
from cdcwm_agent.runs.folder import RunFolder

ACTIONS = Box(np.array([0.1, -30.0]), np.array([0.7, 10.0]), dtype=np.float64)
FLAT = Spaces(Box(-np.inf, np.inf, (3,)), Box(np.float32([0, -1]), np.float32([60, 1])))
NESTED = Spaces(Dict(place=Box(-np.inf, np.inf, (2,), np.float64), dial=Box(-np.inf, np.inf, (), np.float64)), ACTIONS)
CELSIUS = Problem(3, 2, 3, 12, True, [20.0, 5.0, 0.0], [2.0, 4.0, 1.0], -3.0, 2.0)
# The dial never moved, and float32 cannot tell the places apart.
SURVEYED = dataclasses.replace(
    CELSIUS, observation_mean=[7.0, 5e5, 5.4e6], observation_std=[1.0, 0.5, 0.1], observation_limits=[[0, 0.0, 0.0]]
)


def untrained(path, method, layout=FLAT, problem=CELSIUS, seed=0, preset="smoke", learner=None, **model):
    """A finished run's folder, with random weights."""
    config, folder = configure(method=method, preset=preset, learner=learner, model=model), RunFolder(path)
    problem = dataclasses.replace(problem, task_parameters={"goal": [0.0, 1.0, 3.0]} if is_told(method) else {})
    torch.manual_seed(seed)
    network = config.make_method(problem)
    for name, keys in network.state_dict().items():
        if name.endswith("keys"):
            keys.normal_()
    mean, reach = np.array(problem.observation_mean), 5 * np.array(problem.observation_std)
    columns = Columns(None, None, (mean - reach).tolist(), (mean + reach).tolist(), (2 * reach).tolist())
    facts = {"problem": problem, "spaces": layout, "columns": columns, "data": {"namespace": config.benchmark}}
    folder.describe(Description.of(config, **facts))
    folder.save_weights(network)
    return folder.path


def is_told(method):
    return cdcwm_agent.methods.METHODS.find(method).is_told_the_task


def loaded(path, **inference):
    agent = cdcwm_agent.load(path, **inference)
    agent.reset({"goal": 2.0} if agent.method.is_told_the_task else None)
    return agent


def random_log(steps, seed=0, layout=FLAT, problem=CELSIUS):
    """One episode, as flat arrays."""
    rng = np.random.default_rng(seed)
    states = rng.normal(problem.observation_mean, problem.observation_std, (steps + 1, 3))
    actions = rng.uniform(layout.action.low, layout.action.high, (steps, 2)).astype(layout.action.dtype)
    return states[:-1], actions, rng.normal(-3, 2, steps), states[1:]


def nested(flat):
    return {"dial": flat[..., 0], "place": flat[..., 1:]}


def write_unit(dataset, seed, shift=0.0, action_space=FLAT.action, steps=8, **metadata):
    """Two episodes without an environment. The first two columns lie in 18 to 22, plus `shift`, and the last is 7."""
    rng, buffers = np.random.default_rng(seed), []
    for _ in range(2):
        states = (np.column_stack([rng.uniform(18, 22, (steps + 1, 2)), np.full(steps + 1, 7.0)]) + shift).astype(
            np.float32
        )
        actions = rng.uniform(action_space.low, action_space.high, (steps, 2)).astype(np.float32)
        flags = {"terminations": [False] * steps, "truncations": [False] * (steps - 1) + [True]}
        buffers.append(EpisodeBuffer(observations=states, actions=actions, rewards=rng.normal(seed, 1, steps), **flags))
    spaces = {"observation_space": FLAT.observation, "action_space": action_space}
    made = minari.create_dataset_from_buffers(dataset, buffers, **spaces)
    made.storage.update_metadata({"observation_names": ["t_in", "t_wall", "dial"]} | metadata)
    return made
