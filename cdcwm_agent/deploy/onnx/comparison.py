"""Running ONNX graphs beside the Python agent, on made-up inputs that are spread like its training data."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from gymnasium import Space, spaces

from cdcwm_agent.data.columns import FarObservationWarning
from cdcwm_agent.deploy.agent import Agent
from cdcwm_agent.deploy.onnx.graphs import Policy

CONTEXT_SIZES = (0, 1, 2, 3, 5, 8, 13, 40) * 2
SPREADS = (1.0,) * 12 + (0.1, 3.0, 3.0, 30.0)  # of the observations after each context, in standard deviations
TOLERANCE = 1e-4  # of an action's half range, or of z's size if that is above 1
FILTER_SLACK = 100  # times that, since a filter takes differences of a network's outputs, and feeds on its own


class Case(NamedTuple):
    """What the Python agent made of one context."""

    context: dict[str, np.ndarray]
    z: np.ndarray | None
    observations: np.ndarray
    actions: np.ndarray


@dataclass(frozen=True)
class Agreement:
    compared: int
    misses: int  # beyond the tolerance
    largest: float  # difference among the others, in the user's units
    is_finite: bool

    @classmethod
    def of(cls, found: np.ndarray, wanted: np.ndarray, scale: Any) -> "Agreement":
        differences = np.abs(found.astype(float) - wanted).reshape(len(wanted), -1)
        is_close = (differences <= TOLERANCE * scale).all(1)
        largest = float(differences[is_close].max(initial=0))
        return cls(len(wanted), int((~is_close).sum()), largest, bool(np.isfinite(found).all()))

    @property
    def holds(self) -> bool:
        """A discrete code flips where rounding decides it, which happens for few inputs."""
        return self.is_finite and self.misses <= max(1, self.compared // 100)

    def in_words(self, output: str, inputs: str) -> str:
        exceptions = f" On {self.misses} more it differs further, as when a discrete code flips." if self.misses else ""
        count = self.compared - self.misses
        return f"On {count} test {inputs}, its {output} is within {self.largest:.1e} of Python's.{exceptions}"


def cases(agent: Agent) -> list[Case]:
    problem, layout, rng = agent.method.problem, agent.spaces, np.random.default_rng(0)
    dtype = np.float64 if agent.method.scaling.needs_float64 else np.float32

    def observations(spreads: Any) -> np.ndarray:
        noise = np.reshape(spreads, (-1, 1)) * rng.normal(size=(len(spreads), problem.observation_size))
        return (problem.observation_mean + noise * problem.observation_std).astype(dtype)

    found = []
    with warnings.catch_warnings(action="ignore", category=FarObservationWarning):
        for index, size in enumerate(CONTEXT_SIZES):
            told = {name: values[index % len(values)] for name, values in problem.task_parameters.items()}
            agent.reset(told or None)
            states, probes = observations(np.ones(size + 1)), observations(SPREADS)
            actions = layout.native_action(rng.uniform(-1, 1, (size, problem.action_size)))
            rewards = rng.normal(problem.reward_mean, problem.reward_std, size).astype(np.float32)
            agent.adapt(_members(layout.observation, states), actions, rewards)
            z = agent.z
            answers = [agent.act(_members(layout.observation, row)) for row in probes]
            context = {"observation": states[:-1], "action": actions, "reward": rewards, "next_observation": states[1:]}
            found.append(Case(context, z, probes, np.array(answers)))
    return found


def acts_as_expected(policy: Policy, agent: Agent, expected: list[Case]) -> bool:
    """In Python, for a belief that does not say whether `act_with` gives its actions."""
    try:
        found = policy(*map(torch.from_numpy, _policy_inputs(expected).values())).numpy()
    except (AttributeError, RuntimeError):  # there is no learner, or it takes states of another size
        return False
    wanted = np.concatenate([case.actions for case in expected])
    return Agreement.of(found, wanted, agent.spaces.action_centre_and_radius[1]).holds


def _policy_inputs(expected: list[Case]) -> dict[str, np.ndarray]:
    feed = {"observation": np.concatenate([case.observations for case in expected])}
    if expected[0].z is not None:
        feed["z"] = np.repeat(np.array([case.z for case in expected]), len(SPREADS), 0)
    return feed


def compare_policy(model: bytes, agent: Agent, expected: list[Case]) -> Agreement:
    """Half as one batch that mixes tasks, and half one at a time."""
    feed = _policy_inputs(expected)
    session, wanted = _session(model), np.concatenate([case.actions for case in expected])
    found = np.empty_like(wanted)
    for rows in (slice(0, None, 2), *(slice(row, row + 1) for row in range(1, len(wanted), 2))):
        found[rows] = _run(session, {name: values[rows] for name, values in feed.items()})
    return Agreement.of(found, wanted, agent.spaces.action_centre_and_radius[1])


def compare_encoder(model: bytes, expected: list[Case]) -> Agreement:
    session, wanted = _session(model), np.array([case.z for case in expected])
    found = np.concatenate([_run(session, case.context) for case in expected])
    return Agreement.of(found, wanted, max(1.0, np.abs(wanted).max()))


def compare_filter(model: bytes, expected: list[Case]) -> Agreement:
    """Contexts of one length go side by side, as a batch, and each from a fresh state."""
    session, found, wanted = _session(model), [], []
    for length in sorted(set(CONTEXT_SIZES) - {0}):
        alike = [case for case in expected if len(case.context["reward"]) == length]
        state = np.zeros((len(alike), session.get_inputs()[-1].shape[1]))
        for step in range(length):
            feed = {name: np.array([case.context[name][step] for case in alike]) for name in alike[0].context}
            z, state = _outputs(session, feed | {"state": state})
        found.append(z)
        wanted += [case.z for case in alike]
    largest = np.abs(np.array(wanted)).max()
    return Agreement.of(np.concatenate(found), np.array(wanted), FILTER_SLACK * max(1.0, largest))


def _session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _run(session: onnxruntime.InferenceSession, feed: dict[str, np.ndarray]) -> np.ndarray:
    return _outputs(session, feed)[0]


def _outputs(session: onnxruntime.InferenceSession, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    shapes = {each.name: each.shape[1:] for each in session.get_inputs()}
    return session.run(None, {name: values.reshape(len(values), *shapes[name]) for name, values in feed.items()})


def _members(space: Space, flat: np.ndarray) -> Any:
    """(…, observation) as a user would give them."""
    if not isinstance(space, spaces.Dict):
        return flat.reshape(flat.shape[:-1] + (space.shape or ()))
    keys = sorted(space.keys())
    parts = np.split(flat, np.cumsum([spaces.flatdim(space[key]) for key in keys])[:-1], -1)
    return {key: _members(space[key], part) for key, part in zip(keys, parts, strict=True)}
