"""A trained run as something that acts in one environment."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.methods.base import Inference, Method
from cdcwm_agent.runs.folder import RunFolder
from cdcwm_agent.training.hardware import checked_device, ordinary_torch

LARGEST = 1e15  # networks sum squares of their inputs, in float32


@contextlib.contextmanager
def _acting() -> Iterator[None]:
    with ordinary_torch(), torch.no_grad():
        yield


class Agent:
    """Takes observations and gives actions in the spaces of the data that it was trained on.

    Inputs may be arrays, lists or tensors.
    """

    def __init__(self, method: Method, spaces: Spaces, inference: Inference) -> None:
        self.method, self.spaces, self._inference = method.eval(), spaces, inference
        self._units = spaces.scaled(method.scaling)
        self.reset()

    @_acting()
    def reset(self, task_parameters: Mapping[str, Any] | None = None) -> None:
        """A new task: forget everything. Only `oracle` and its like take the task's parameters, and they need them."""
        if task_parameters is not None and not self.method.is_told_the_task:
            raise UsageError("This method is never told its task. Call reset() without the task's parameters.")
        belief = self.method.belief(1, self._inference)
        if task_parameters is not None:
            self.method.tell(belief, {"the task given to reset()": task_parameters})
        self._itself = torch.ones(1, dtype=torch.bool, device=self.method.device)
        self._belief, self._awaits_its_task = belief, self.method.is_told_the_task and task_parameters is None

    @_acting()
    def start_episode(self) -> None:
        """The same task, in a new episode."""
        self._belief.start_episode(self._itself)

    @_acting()
    def act(self, obs: Any, sample: bool = False) -> np.ndarray:
        """The policy's mean action, or with `sample` an exploring one."""
        if self._awaits_its_task:
            raise UsageError('This method must be told its task. First call reset(task_parameters=info["context"]).')
        action = self._belief.act(self._observation(obs), sample)[0].cpu().numpy()
        if not np.isfinite(action).all():
            raise UsageError(
                "The policy has no finite action, because this observation or an earlier step is far outside its "
                "training data. Check their units, and call reset()."
            )
        return self.spaces.native_action(action)

    @_acting()
    def observe(self, obs: Any, action: Any, reward: float, next_obs: Any) -> None:
        """Learn about the task from one step, in a time that does not grow with the steps before it."""
        try:
            actions = self.spaces.unit_actions(np.asarray(_on_host(action), float), 1)
            rewards = np.asarray(_on_host(reward), float).reshape(1)
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"observe() takes one step: an action of shape {self.spaces.action.shape} and one reward."
            ) from error
        outcome = self._tensor("action", actions), self._tensor("reward", rewards)
        self._belief.observe(Transitions(self._observation(obs), *outcome, self._observation(next_obs)), self._itself)

    @_acting()
    def freeze(self) -> None:
        """Hold z from here on. A recurrent belief keeps filtering."""
        self._belief.freeze()

    @property
    @_acting()
    def z(self) -> np.ndarray | None:
        """The task representation inferred so far, if the method has one."""
        z = self._belief.z
        return None if z is None else z[0].cpu().numpy().copy()

    def _observation(self, obs: Any) -> Tensor:
        try:
            flat = self._units.flat_observations(_on_host(obs), 1)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise UsageError(f"The observation does not fit. Give one from {self.spaces.observation}.") from error
        return self._tensor("observation", flat)

    def _tensor(self, name: str, values: np.ndarray) -> Tensor:
        if not (np.abs(values) < LARGEST).all():
            raise UsageError(
                f"The {name} holds NaN or infinity, or is far too large. Give finite numbers like the data's."
            )
        return torch.tensor(values, dtype=torch.float32, device=self.method.device)


def _on_host(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {key: _on_host(part) for key, part in values.items()}
    return values.detach().cpu().double().numpy() if isinstance(values, Tensor) else values


def load(run: Path | str, device: str | torch.device = "cpu", **inference: Any) -> Agent:
    """The agent of a finished run folder. Keywords such as `model_fit=True` are `evaluate`'s --inference settings."""
    folder = RunFolder(run)
    description = folder.description()
    with ordinary_torch():
        method = folder.trained_method(description, checked_device(device))
    return Agent(method, description.spaces, method.checked_inference(Inference().overridden(inference, "inference")))
