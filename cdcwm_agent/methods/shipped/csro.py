"""CSRO (Gao et al., 2023): FOCAL, less whatever an embedding reveals about the behaviour that made it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.methods.base import Preset
from cdcwm_agent.methods.baseline import Baseline, baseline_presets
from cdcwm_agent.methods.context import CPU_CONTEXT, ContextSettings
from cdcwm_agent.networks.context import focal_loss
from cdcwm_agent.networks.optimising import Optimiser
from cdcwm_agent.settings import Weight


@dataclass(frozen=True)
class CSROSettings(ContextSettings):
    club_weight: Weight = 0.5
    """The weight of the CLUB penalty on what z says about the behaviour."""
    club_sees_reward: bool = False
    """Wherever s′ is in the context, the reward counts as behaviour too."""


class CSRO(Baseline):
    presets: ClassVar = baseline_presets(CSROSettings, {"club_sees_reward": True})
    presets["cpu"] = Preset(26_000, CSROSettings(**CPU_CONTEXT))
    settings: CSROSettings

    def build_extras(self) -> Iterable[Tensor]:
        problem, settings = self.problem, self.settings
        self.sees_reward = settings.club_sees_reward and settings.tokens_for(problem).sees_next
        inputs = problem.observation_size + problem.action_size + self.sees_reward
        self.guesser = self.architecture.mlp(inputs, settings.context_hidden, 2 * settings.z_size)
        self.guesser_optimiser = Optimiser(self.guesser.parameters(), settings.learning_rate)
        return ()

    def guess(self, context: Transitions) -> tuple[Tensor, Tensor]:
        """The mean and variance of an embedding, given only its state and action, and perhaps its reward."""
        behaviour = [context.observations, context.actions] + [context.rewards[..., None]] * self.sees_reward
        mean, spread = self.guesser(torch.cat(behaviour, -1)).tanh().chunk(2, -1)
        return mean, functional.softplus(spread)

    def encoder_loss(self, context: Transitions, embeddings: Tensor, tasks: Tensor) -> Tensor:
        mean, variance = self.guess(context)
        self.guesser_optimiser.minimise(
            0.5 * ((embeddings.detach() - mean).square() / variance + variance.log()).mean()
        )
        with torch.no_grad():
            mean, variance = self.guess(context)
        return focal_loss(embeddings.mean(1), tasks) + self.settings.club_weight * club(embeddings, mean, variance)


def club(embeddings: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The CLUB bound on I(embedding; state, action) within each task. All are (task, transition, z)."""
    spread, centre = torch.var_mean(embeddings, 1, correction=0, keepdim=True)
    unpaired = spread + (centre - mean).square()  # the mean of (e_l − μ_k)² over l, without forming all pairs
    return ((unpaired - (embeddings - mean).square()) / variance).mean()
