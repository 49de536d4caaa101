"""Deciding what of a run can be exported, and writing it once it is shown to match the Python agent."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

import torch

from cdcwm_agent.deploy.agent import Agent, acts_on_z, load
from cdcwm_agent.deploy.onnx import comparison, graphs
from cdcwm_agent.deploy.onnx.comparison import Agreement
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Belief, declared
from cdcwm_agent.methods.context import RunningMean
from cdcwm_agent.methods.stepping import SteppedBelief
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.runtime.devices import ordinary_torch
from contextual_envs.plumbing import files

IN_PYTHON = "Run it in Python, with cdcwm_agent.load"


@dataclass(frozen=True)
class Exported:
    policy: Agreement
    encoder: Agreement | None
    why_no_encoder: str | None
    filter: Agreement | None = None


def encoder_beside(policy: Path) -> Path:
    return policy.with_name(f"{policy.stem}-encoder.onnx")


def filter_beside(policy: Path) -> Path:
    return policy.with_name(f"{policy.stem}-filter.onnx")


def export(folder: RunFolder, out: Path) -> Exported:
    """No file is written unless all of them agree with the Python agent."""
    if out.suffix != ".onnx" or out.is_dir():
        raise UsageError(f"--out is {out}. Give a file whose name ends in .onnx.")
    agent, name = load(folder.path), folder.description().config.method
    with ordinary_torch(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        metadata = _metadata(name, agent, folder)  # while the agent has seen nothing
        belief, policy = agent.method.belief(1, agent.method.inference_type()), graphs.Policy(agent)
        expected = comparison.cases(agent)
        if not acts_on_z(belief, agent.method) and not comparison.acts_as_expected(policy, agent, expected):
            raise UsageError(
                f"{name} cannot be exported, since its action does not come from `act_with` or from its learner, "
                f"given just an observation and z. {IN_PYTHON}."
            )
        why_no_encoder = _why_no_encoder(name, agent, belief)
        for file, is_made in ((encoder_beside(out), not why_no_encoder), (filter_beside(out), _is_stepped(belief))):
            if file.exists() and not is_made:
                raise UsageError(f"{file} would not fit this policy. Move it aside, or give another --out.")

        with _converting(f"The policy of {name}"):
            models = {out: graphs.converted(policy, metadata)}
            of_policy = _required(comparison.compare_policy(models[out], agent, expected))
        of_encoder = of_filter = None
        if isinstance(belief, RunningMean) and not why_no_encoder:
            with _converting(f"The context encoder of {name}"):
                models[encoder_beside(out)] = model = graphs.converted(graphs.Encoder(agent, belief), metadata)
                of_encoder = _required(comparison.compare_encoder(model, expected))
        elif _is_stepped(belief):
            with _converting(f"The filter of {name}"):
                models[filter_beside(out)] = model = graphs.converted(graphs.Filter(agent, belief), metadata)
                of_filter = _required(comparison.compare_filter(model, expected))
    files.write_together(models)
    return Exported(of_policy, of_encoder, why_no_encoder, of_filter)


def _why_no_encoder(name: str, agent: Agent, belief: Belief) -> str | None:
    if agent.z is None:
        return f"{name} has no z, so the policy takes only the observation."
    if agent.method.is_told_the_task:
        return f"{name} is told its task. Feed the policy agent.z, after agent.reset(task_parameters)."
    if not declared(belief, "is_a_mean", "observe", "z"):
        return f"the z of {name} is not a mean over transitions. Feed the policy agent.z, after agent.adapt(log)."
    return None


def _is_stepped(belief: Belief) -> TypeGuard[SteppedBelief]:
    return type(belief) is SteppedBelief


def _metadata(name: str, agent: Agent, folder: RunFolder) -> dict[str, str]:
    columns = agent.columns
    facts = {
        "method": name,
        "weights": folder.weights_checksum(),
        "observation_names": columns.observation_labels(agent.spaces),
        "action_names": columns.action_labels(agent.spaces),
        "first_z": None if (z := agent.z) is None else z.tolist(),
        "far_below": columns.near[0].tolist(),
        "far_above": columns.near[1].tolist(),
    }
    return {key: json.dumps(value) for key, value in facts.items()}


def _required(agreement: Agreement) -> Agreement:
    if not agreement.holds:
        raise ValueError(
            f"the graph answers {agreement.misses} of {agreement.compared} test inputs otherwise than Python does, "
            "as when code branches on a tensor's value or on the size of a batch"
        )
    return agreement


@contextlib.contextmanager
def _converting(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # torch, onnx and onnxruntime share no base class for what they cannot do
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(f"{what} cannot be exported: {cause}. Nothing was written. {IN_PYTHON}.") from error
