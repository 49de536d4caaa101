"""A trained run as something that acts in one environment."""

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
from cdcwm_agent.training.hardware import checked_device


class Agent:
    """Takes observations and gives actions in the spaces of the data that it was trained on."""

    def __init__(self, method: Method, spaces: Spaces, inference: Inference) -> None:
        self.method, self.spaces, self._inference = method, spaces, inference
        self._itself = torch.ones(1, dtype=torch.bool, device=method.device)
        self.reset()

    @torch.no_grad()
    def reset(self) -> None:
        """A new task: forget everything."""
        self._belief = self.method.belief(1, self._inference)

    @torch.no_grad()
    def start_episode(self) -> None:
        """The same task, in a new episode."""
        self._belief.start_episode(self._itself)

    @torch.no_grad()
    def act(self, obs: Any, sample: bool = False) -> np.ndarray:
        """The policy's mean action, or with `sample` an exploring one."""
        return self.spaces.native_action(self._belief.act(self._observation(obs), sample)[0].cpu().numpy())

    @torch.no_grad()
    def observe(self, obs: Any, action: Any, reward: float, next_obs: Any) -> None:
        """Learn about the task from one step, in constant time."""
        if np.size(action) != self.spaces.action_size or np.size(reward) != 1:
            raise UsageError(f"observe() takes one step: an action of shape {self.spaces.action.shape} and one reward.")
        actions = self._tensor("action", self.spaces.unit_actions(action, 1))
        rewards = self._tensor("reward", np.asarray(reward, np.float32).reshape(1))
        self._belief.observe(
            Transitions(self._observation(obs), actions, rewards, self._observation(next_obs)), self._itself
        )

    def freeze(self) -> None:
        """Hold z from here on. A recurrent belief keeps filtering."""
        self._belief.freeze()

    @property
    def z(self) -> np.ndarray:
        """The task representation inferred so far."""
        return self._belief.z[0].cpu().numpy().copy()

    def _observation(self, obs: Any) -> Tensor:
        try:
            flat = self.spaces.flat_observations(obs, 1).reshape(1, self.spaces.observation_size)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise UsageError(f"The observation does not fit. Give one from {self.spaces.observation}.") from error
        return self.method.standardise_(self._tensor("observation", flat))

    def _tensor(self, name: str, values: np.ndarray) -> Tensor:
        if not np.isfinite(values).all():
            raise UsageError(f"The {name} holds NaN or infinity. Give finite numbers.")
        return torch.tensor(values, device=self.method.device)


def load(run: Path | str, device: str = "cpu", **inference: Any) -> Agent:
    """The agent of a finished run folder. Keywords such as `model_fit=True` are `evaluate`'s --inference settings."""
    folder = RunFolder(run)
    description = folder.description()
    method = folder.trained_method(description, checked_device(device))
    return Agent(method, description.spaces, method.checked_inference(Inference().overridden(inference, "inference")))
