"""An exported agent that adapts and acts with onnxruntime and NumPy alone. Copy this file into your own program."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnxruntime


class OnnxAgent:
    """For one task. It needs both files that `export` writes. Every array has a row per step, in your own units."""

    second_file = "encoder"

    def __init__(self, policy_file):
        path = Path(policy_file)
        self.policy = onnxruntime.InferenceSession(path)
        self.inferrer = onnxruntime.InferenceSession(path.with_name(f"{path.stem}-{self.second_file}.onnx"))
        self.facts = facts_of(self.policy)
        if facts_of(self.inferrer) != self.facts:
            raise ValueError(f"{path} and its {self.second_file} come from different runs. Export both again.")
        self.z, self.weight = np.array([self.facts["first_z"]]), 0.0

    def adapt(self, observations, actions, rewards, next_observations):
        """Add these steps to the context. z is the weighted mean over all steps so far."""
        self.warn_if_far(observations)
        z, (weight,) = run(self.inferrer, observations, actions, rewards, next_observations)
        if weight:
            self.weight += float(weight)
            self.z += (z - self.z) * weight / self.weight

    def act(self, observations):
        self.warn_if_far(observations)
        return run(self.policy, observations, self.z.repeat(len(observations), 0))[0]

    def warn_if_far(self, observations):
        names = np.array(self.facts["observation_names"])
        rows = np.reshape(observations, (-1, len(names)))
        if (far := ((rows < self.facts["far_below"]) | (rows > self.facts["far_above"])).any(0)).any():
            warnings.warn(f"Far outside the training data: {', '.join(names[far])}. Check the units.", stacklevel=3)


class OnnxFilterAgent(OnnxAgent):
    """For a method whose second file is a filter, such as cdcwm-plus."""

    second_file = "filter"

    def __init__(self, policy_file):
        super().__init__(policy_file)
        self.state = np.zeros((1, self.inferrer.get_inputs()[-1].shape[1]))

    def adapt(self, observations, actions, rewards, next_observations):
        """Take these steps in, oldest first. If one is refused, none is taken."""
        self.warn_if_far(observations)
        z, state = self.z, self.state
        for step in zip(observations, actions, rewards, next_observations, strict=True):
            z, state = run(self.inferrer, *([part] for part in step), state)
        self.z, self.state = z, state


def facts_of(session):
    return {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}


def run(session, *arrays):
    feed = {
        wanted.name: np.asarray(array, np.float64 if wanted.type == "tensor(double)" else np.float32)
        for wanted, array in zip(session.get_inputs(), arrays, strict=True)
    }
    outputs = session.run(None, feed)
    if np.isnan(outputs[0]).any():
        raise ValueError("An input is NaN, infinite or far too large, or a logged action is outside its bounds.")
    return outputs
