"""Prompt-DT (Xu et al., 2022): a Decision Transformer whose episode follows a prompt from the same task."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from cdcwm_agent.data.batches import Batch, Contexts, Tasks
from cdcwm_agent.data.sequences import ThinnedHistories, ThinnedHistory
from cdcwm_agent.data.store import Store, Transitions
from cdcwm_agent.methods.base import Belief, Inference, Preset
from cdcwm_agent.methods.beliefs.reservoir import Reservoir
from cdcwm_agent.methods.budgets import SMOKE_STEPS
from cdcwm_agent.methods.shipped.in_context.base import (
    CPU_IMITATION,
    SMOKE_IMITATION,
    CachedBelief,
    ImitationSettings,
    Imitator,
)
from cdcwm_agent.networks.transformer import Memory
from cdcwm_agent.settings import Count, Share
from cdcwm_agent.updates import Metrics, Update


@dataclass(frozen=True)
class PromptDTSettings(ImitationSettings):
    prompt_size: Count = 5
    """Transitions in a prompt. In training, they come from one episode."""
    promptless: Share = 0.1
    """Share of training episodes that have no prompt, as the first one in a new task has none."""
    target_quantile: Share = 0.95
    """The return to aim for is this quantile of a task's returns. In a new task, it is predicted from the prompt."""


PAPER = PromptDTSettings(tasks_per_batch=640, width=128, heads=1, depth=3, feed_forward=512, window=20, queries=20)


class PromptDT(Imitator):
    presets: ClassVar = {
        "paper": Preset(50_000, PAPER.but(standardise=True, learning_rate=1e-4, weight_decay=1e-4, clip=0.25)),
        "cpu": Preset(13_000, PromptDTSettings(**CPU_IMITATION).but(window=16, prompt_size=32, promptless=0.25)),
        "smoke": Preset(SMOKE_STEPS, PromptDTSettings(**SMOKE_IMITATION)),
    }
    settings: PromptDTSettings

    def build(self) -> None:
        problem = self.problem
        self.return_scale = problem.time_scale * math.hypot(problem.reward_mean, problem.reward_std)
        self.build_transformer(token_extras=2, query_extras=2, pinned=self.settings.prompt_size)
        self.target_query = torch.nn.Parameter(torch.zeros(self.transformer.width))
        self.target_head = self.architecture.mlp(self.transformer.width, (), 1)
        self.build_head()

    def schedule(self, step: int, steps: int) -> list[Update]:
        settings = self.settings
        prompt = Contexts(settings.prompt_size, 1, settings.poor_contexts)
        episode = ThinnedHistories(1, self.stride, settings.window, settings.queries, favour=settings.favour_returns)
        tasks = Tasks(settings.tasks_per_batch)
        return [Update(self.imitate, tasks=tasks, prompt=prompt, episode=episode, returns=self.drawn_returns)]

    def drawn_returns(self, data: Store, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The returns-to-go of `batch.episode`'s tokens and queries, and the return to aim for in each task."""
        to_go, targets = data.rewards_to_go(1.0), data.return_quantiles(self.settings.target_quantile)
        return to_go[batch.episode.kept.rows], to_go[batch.episode.queries.rows], targets[batch.tasks]

    def prompt_tokens(self, prompt: Transitions) -> Tensor:
        """A prompt's steps have no time and no return-to-go, and a time of −1 marks them."""
        return self.tokens(prompt, -torch.ones_like(prompt.rewards), torch.zeros_like(prompt.rewards))

    def conditions(self, times: Tensor, to_go: Tensor) -> tuple[Tensor, Tensor]:
        """The extras of an episode's tokens and queries."""
        return self.progress(times), to_go / self.return_scale

    def target_returns(self, memory: Memory) -> Tensor:
        """(task,), from the prompt alone."""
        places = torch.full_like(memory.places[:, :1], self.settings.prompt_size)
        outputs = self.transformer.answer(self.target_query.expand(len(places), 1, -1), places, memory)
        return self.return_scale * self.target_head(outputs)[:, 0, 0]

    def losses(
        self, prompt: Transitions, has_prompt: Tensor, episode: ThinnedHistory, returns: tuple[Tensor, Tensor, Tensor]
    ) -> Metrics:
        (kept_to_go, queries_to_go, targets), size = returns, self.settings.prompt_size
        steps = self.tokens(episode.tokens, *self.conditions(episode.kept.times, kept_to_go))
        present = functional.pad(has_prompt[:, None].expand(-1, size), (0, steps.shape[1]), value=True)
        memory = self.transformer.remember(torch.cat([self.prompt_tokens(prompt), steps], 1), present)

        step, queries = episode.windows.steps.map(lambda part: part[0]), episode.queries
        # The query of `target_returns` joins the others, since a pass for it alone would cost nearly as much.
        asked = self.queries(step.observations, *self.conditions(queries.times, queries_to_go))
        asked = torch.cat([self.target_query.expand(len(asked), 1, -1), asked], 1)
        outputs = self.transformer.answer(asked, size + functional.pad(queries.places, (1, 0)), memory)
        action_loss = self.action_loss(outputs[:, 1:], step.observations, step.actions)
        target_loss = (self.target_head(outputs[:, 0])[:, 0] - targets / self.return_scale).square().mean()
        return {"action_loss": action_loss, "target_loss": target_loss}

    def imitate(self, batch: Batch) -> Metrics:
        has_prompt = torch.rand(len(batch.tasks), device=self.device) >= self.settings.promptless
        losses = self.losses(batch.prompt, has_prompt, batch.episode, batch.returns)
        self.optimiser.minimise(losses["action_loss"] + losses["target_loss"])
        return losses

    def belief(self, copies: int, inference: Inference) -> Belief:
        return PromptBelief(self, copies)


class PromptBelief(CachedBelief):
    """Each episode starts from a prompt that is spread over the context so far, and aims for the return it predicts."""

    method: PromptDT
    sequential = True

    def __init__(self, method: PromptDT, copies: int) -> None:
        super().__init__(method, copies)
        self._context = Reservoir(method.problem, copies, method.settings.prompt_size, method.device)
        self.to_go = torch.zeros(copies, device=method.device)
        self.start_episode(torch.ones_like(self.times, dtype=torch.bool))

    def start_episode(self, which: Tensor) -> None:
        method = self.method
        prompt = method.transformer.remember(method.prompt_tokens(self._context.kept), self._context.filled)
        self.cache = method.transformer.cache(len(which), prompt).where(which, self.cache)
        self.to_go = method.target_returns(prompt).where(which, self.to_go)
        self.times, self.places = self.times * ~which, self.places.masked_fill(which, method.settings.prompt_size)

    def observe(self, transitions: Transitions, which: Tensor) -> None:
        is_kept = which & (self.times % self.method.stride == 0)
        self.keep(transitions, is_kept, *self.method.conditions(self.times, self.to_go))
        self.times, self.to_go = self.times + which, (self.to_go - transitions.rewards).where(which, self.to_go)
        if not self.frozen:
            self._context.add(transitions, which)

    def act(self, observations: Tensor, sample: bool) -> Tensor:
        conditions = self.method.conditions(self.times[:, None], self.to_go[:, None])
        places = self.places[:, None]
        return self.method.actions(observations[:, None], places, self.cache, *conditions, sample=sample)[:, 0]
