"""An agent's policy, and what infers its z, as ONNX graphs, from and to the user's units."""

import io
import math
import warnings
from typing import Any, ClassVar

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from cdcwm_agent.data.coding import Coding
from cdcwm_agent.data.spaces import LARGEST_ACTION
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.deploy.agent import LARGEST, Agent
from cdcwm_agent.methods.context import RunningMean
from cdcwm_agent.methods.stepping import SteppedBelief
from contextual_envs.plumbing.spaces import box_bounds, leaves

OPSET = 18


class InUsersUnits(nn.Module):
    """What `Scaling` and `Spaces` do, rounding where they do. Where an `Agent` would refuse a row, it gives NaN."""

    outputs: ClassVar[tuple[str, ...]]
    batched_outputs: ClassVar[tuple[str, ...]] = ()
    examples: dict[str, np.ndarray]  # of the inputs

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.method, self.spaces, self.scaling = agent.method, agent.spaces, agent.method.scaling
        self.centre, self.radius = map(torch.tensor, agent.spaces.action_centre_and_radius)

    def observation_example(self) -> np.ndarray:
        shape = _shape(self.spaces.observation_coding)
        return np.zeros((2, *shape), np.float64 if self.scaling.needs_float64 else np.float32)

    def action_example(self) -> np.ndarray:
        """Levels are floats too, so that a row can be NaN."""
        floats = [part.dtype for part in leaves(self.spaces.action).values() if np.dtype(part.dtype).kind == "f"]
        narrowest = np.float32 if self.spaces.action_coding.levels else np.float16
        return np.zeros((2, *_shape(self.spaces.action_coding)), np.result_type(narrowest, *floats))

    def standardised(self, observations: Tensor) -> Tensor:
        scaling, flat = self.scaling, _coded(self.spaces.observation_coding, observations)
        if scaling.needs_float64:
            flat = (flat - torch.tensor(scaling.origin)).float()
        scaled = (flat - torch.tensor(scaling.mean)) / torch.tensor(scaling.std)
        limited = scaled.maximum(torch.tensor(scaling.low)).minimum(torch.tensor(scaling.high))
        return torch.where(scaled * scaled < math.inf, limited, math.nan)


class Policy(InUsersUnits):
    outputs, batched_outputs = ("action",), ("action",)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.examples = {"observation": self.observation_example()}
        if agent.z is not None:
            self.examples["z"] = np.zeros((2, len(agent.z)), np.float32)

    def forward(self, observation: Tensor, z: Tensor | None = None) -> Tensor:
        observations, coding = self.standardised(observation), self.spaces.action_coding
        z = observations[:, :0] if z is None else z
        example, one_hots = torch.tensor(self.action_example()), (0, sum(coding.counts))
        low, high = (
            torch.tensor(np.pad(bound, one_hots, constant_values=level)).to(example.dtype)
            for level, bound in enumerate(box_bounds(coding.space))
        )
        codes = (self.centre + self.radius * self.method.act_with(observations, z, False).double()).to(low.dtype)
        is_sound, actions = (
            _are_sound(observations, z, codes)[:, None],
            _decoded(coding, codes.maximum(low).minimum(high)),
        )
        return torch.where(is_sound, actions, math.nan).reshape(-1, *_shape(coding))


class ReadsSteps(InUsersUnits):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        observation = self.observation_example()
        self.examples = {
            "observation": observation,
            "action": self.action_example(),
            "reward": np.zeros(2, np.float32),
            "next_observation": observation,
        }

    def steps(self, given: Transitions) -> tuple[Transitions, Tensor]:
        """In the method's units, and whether each is sound."""
        actions = ((_coded(self.spaces.action_coding, given.actions).double() - self.centre) / self.radius).float()
        before, after = self.standardised(given.observations), self.standardised(given.next_observations)
        is_sound = _are_sound(before, given.rewards[:, None], after) & (actions.abs() <= LARGEST_ACTION).all(1)
        return Transitions(before, actions, given.rewards, after), is_sound


class Filter(ReadsSteps):
    """Each row is one step of a task of its own, with that task's state."""

    outputs, batched_outputs = ("z", "next_state"), ("z", "next_state")

    def __init__(self, agent: Agent, belief: SteppedBelief) -> None:
        super().__init__(agent)
        self.filter = belief.filter
        self.examples["state"] = self.filter.fresh(2).numpy()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        (steps, is_sound), state = self.steps(Transitions(*inputs[:-1])), inputs[-1]
        state = torch.where(is_sound[:, None], self.filter.stepped(state, steps), math.nan)
        return self.filter.z_in(state), state


class Encoder(ReadsSteps):
    """All rows are one task's context. Their total weight lets a user join the z of several logs."""

    outputs = ("z", "weight")

    def __init__(self, agent: Agent, belief: RunningMean) -> None:
        super().__init__(agent)
        self.belief = belief

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        steps, is_sound = self.steps(Transitions(*inputs))
        # One row is added and dropped again, since ONNX cannot reshape the tensors of an empty context.
        embeddings, weights = (part[1:] for part in self.belief.weighed(steps.map(_with_a_row_of_zeros)))
        # In float64, since a long log's sum would lose digits.
        weights = torch.where(is_sound[:, None], weights, math.nan).double()
        total = weights.sum(0, keepdim=True)
        z = (weights * embeddings.double()).sum(0, keepdim=True) / torch.where(total == 0, 1.0, total)
        return z.float(), total.float().reshape(1)


def _shape(coding: Coding) -> tuple[int, ...]:
    """Only a Dict or a Tuple is flattened."""
    return (coding.row_size,) if coding.space.shape is None else coding.space.shape


def _coded(coding: Coding, members: Tensor) -> Tensor:
    """(batch, code), which is NaN where a level does not exist."""
    rows = members.reshape(-1, coding.row_size)
    if not coding.levels:
        return rows
    entries, values = map(torch.tensor, coding.meanings)
    one_hots = (rows.index_select(1, entries) == values.to(rows.dtype)).to(rows.dtype)
    continuous = [rows.index_select(1, torch.tensor(coding.continuous))] if len(coding.continuous) else []
    exist = one_hots.sum(1, keepdim=True) == len(coding.levels)
    return torch.where(exist, torch.cat([*continuous, one_hots], 1), math.nan)


def _decoded(coding: Coding, codes: Tensor) -> Tensor:
    """(batch, row). Each number of a code adds to one entry, either itself or its level."""
    if not coding.levels:
        return codes
    (entries, values), shares = coding.meanings, np.zeros((coding.code_size, coding.row_size))
    shares[range(coding.code_size), np.r_[coding.continuous, entries]] = np.r_[np.ones(len(coding.continuous)), values]
    return codes @ torch.tensor(shares).to(codes.dtype)


def _with_a_row_of_zeros(rows: Tensor) -> Tensor:
    return torch.cat([torch.zeros(1, *map(int, rows.shape[1:])), rows])


def _are_sound(*parts: Tensor) -> Tensor:
    """(batch,). Runtimes differ in whether NaN survives a ReLU or a clip."""
    return (torch.cat([part.float() for part in parts], 1).abs() < LARGEST).all(1)


def converted(graph: InUsersUnits, metadata: dict[str, str]) -> bytes:
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer guesses at what it may have got wrong. The comparison that follows finds out.
        warnings.simplefilter("ignore")
        # torch's newer exporter needs two more packages, and takes several times as long.
        torch.onnx.export(
            graph.eval(),
            tuple(map(torch.tensor, graph.examples.values())),
            file,
            input_names=list(graph.examples),
            output_names=list(graph.outputs),
            dynamic_axes={name: {0: "batch"} for name in (*graph.examples, *graph.batched_outputs)},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    return model.SerializeToString()
