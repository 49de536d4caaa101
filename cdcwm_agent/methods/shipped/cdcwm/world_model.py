"""C-DCWM's latent world model (the paper's section 3.1)."""

import torch
from torch import Tensor, nn

from cdcwm_agent.data.problem import Problem
from cdcwm_agent.data.store import Windows
from cdcwm_agent.methods.shipped.cdcwm.latents import latent_space
from cdcwm_agent.methods.shipped.cdcwm.settings import CDCWMSettings
from cdcwm_agent.networks.mlp import Architecture
from cdcwm_agent.networks.optimising import frozen_copy


class WorldModel(nn.Module):
    """An encoder that all tasks share, and dynamics and reward heads conditioned on z."""

    compilable = ("encode", "losses")

    def __init__(self, problem: Problem, architecture: Architecture, settings: CDCWMSettings) -> None:
        super().__init__()
        size = settings.state_size
        self.space = latent_space(
            settings.latent, size, settings.levels, architecture.fast, settings.bounds_predictions
        )
        self.encoder = architecture.mlp(problem.observation_size, settings.encoder_hidden, size)
        if settings.encoder_gain:
            weight = self.encoder.get_parameter(f"{len(self.encoder) - 1}.weight")
            nn.init.normal_(weight, std=settings.encoder_gain / weight.shape[1] ** 0.5)
        self.target_encoder = frozen_copy(self.encoder)
        inputs = size + problem.action_size + settings.z_size
        self.dynamics = architecture.mlp(inputs, settings.head_hidden, self.space.output_size)
        self.reward = architecture.mlp(inputs, settings.head_hidden, 1)

    def encode(self, observations: Tensor) -> Tensor:
        return self.space.bound(self.encoder(observations))

    @torch.no_grad()
    def encode_target(self, observations: Tensor) -> Tensor:
        return self.space.bound(self.target_encoder(observations))

    def predict(self, latent: Tensor, actions: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The dynamics' output (…, output) and the reward (…)."""
        inputs = torch.cat([latent, actions, z], -1)
        return self.dynamics(inputs), self.reward(inputs).squeeze(-1)

    def losses(self, windows: Windows, z: Tensor, discount: float) -> tuple[Tensor, Tensor]:
        """The consistency and reward terms of Eq. 11, for (step, task, window) windows and z of (task, z)."""
        observations, actions, rewards, next_observations = windows.steps
        horizon, _, count = rewards.shape
        z = z[:, None].expand(-1, count, -1)
        targets = self.encode_target(next_observations)

        latent = self.encode(observations[0])
        consistency_errors, reward_errors = [], []
        for h in range(horizon):
            output, reward = self.predict(latent, actions[h], z)
            error, latent = self.space.step(latent, output, targets[h], last=h + 1 == horizon)
            consistency_errors.append(error)
            reward_errors.append((reward - rewards[h]).square())

        weights = windows.valid * discount ** torch.arange(horizon, device=z.device)[:, None, None]
        weights = weights / windows.valid.sum()
        return (weights * torch.stack(consistency_errors)).sum(), (weights * torch.stack(reward_errors)).sum()
