"""Episodes that an agent, or the logged actions, would have in the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.offline.logs import Episode, side_by_side
from cdcwm_agent.evaluation.offline.model import MEMBERS, Model
from cdcwm_agent.methods.base import Belief, Inference, Method

STRETCH = 25


@dataclass(frozen=True)
class Candidate:
    """The agent that is judged. It may be on a GPU, while the logs and the model stay on the CPU."""

    method: Method
    inference: Inference

    def adapted(self, contexts: Sequence[Sequence[Episode]]) -> "Copies":
        """One copy for each context, which has seen its episodes in order and is then frozen."""
        copies = Copies(self.method.belief(len(contexts), self.inference), self.method.device)
        for place in range(max(map(len, contexts))):
            stand_in = next(context[place] for context in contexts if place < len(context))
            steps, valid = side_by_side([each[place] if place < len(each) else stand_in for each in contexts])
            valid &= torch.tensor([place < len(context) for context in contexts])
            copies.start_episode(valid[0])
            for step, which in zip(zip(*steps, strict=True), valid, strict=True):
                copies.observe(Transitions(*step), which)
        copies.belief.freeze()
        return copies


@dataclass(frozen=True)
class Copies:
    belief: Belief
    device: torch.device

    def start_episode(self, which: Tensor) -> None:
        self.belief.start_episode(which.to(self.device))

    def observe(self, step: Transitions, which: Tensor) -> None:
        self.belief.observe(step.map(lambda part: part.to(self.device)), which.to(self.device))

    def act(self, observations: Tensor) -> Tensor:
        actions = self.belief.act(observations.to(self.device), sample=False).cpu()
        if not actions.isfinite().all():
            raise UsageError("The agent has no finite action in a held-out unit. Check that log's units of measure.")
        return actions.clamp(-1, 1)


@dataclass(frozen=True)
class Rollouts:
    returns: Tensor  # (copy,)
    steps: Transitions  # (step, copy)
    alive: Tensor  # (step, copy): the chance that the episode lasts that long

    def of_copies(self, copies: Tensor) -> "Rollouts":
        return Rollouts(self.returns[copies], self.steps.map(lambda part: part[:, copies]), self.alive[:, copies])


def of_agent(model: Model, units: Tensor, starts: Sequence[Episode], agent: Copies) -> Rollouts:
    """A copy begins as its logged episode did, and has as long. If that terminated, it has its unit's time limit."""
    terminated = torch.tensor([start.terminated for start in starts])
    lengths = torch.where(terminated, model.time_limits[units], torch.tensor([len(start) for start in starts]))
    agent.start_episode(lengths > 0)
    return _rolled(model, units, starts, lengths, lambda _, observations: agent.act(observations), agent.observe)


def replay_error(model: Model, unit: int, episodes: Sequence[Episode]) -> float:
    """The model's return for those episodes' own actions, minus the logged one, per episode.

    Actions that are replayed blindly drift from the states that they answered, so each stretch starts from the log.
    """
    stretches = [
        Episode(Transitions(*parts), False)
        for episode in episodes
        for parts in zip(*(part.split(STRETCH) for part in episode.steps), strict=True)
    ] * MEMBERS
    logged, valid = side_by_side(stretches)
    units = torch.full((len(stretches),), unit)
    steps = _rolled(model, units, stretches, valid.sum(0), lambda time, _: logged.actions[time], lambda *_: None).steps
    return float(((steps.rewards - logged.rewards) * valid).double().sum() / (MEMBERS * len(episodes)))


def _rolled(
    model: Model,
    units: Tensor,
    starts: Sequence[Episode],
    lengths: Tensor,
    act: Callable[[int, Tensor], Tensor],
    observe: Callable[[Transitions, Tensor], None],
) -> Rollouts:
    """The copies are shared out among the members in equal blocks, and each stays with its member throughout."""
    codes = model.codes[torch.arange(MEMBERS)[:, None], units.view(MEMBERS, -1)]
    observations = torch.stack([start.steps.observations[0] for start in starts])
    history, alive = [], [torch.ones(len(starts))]
    for time in range(int(lengths.max())):
        seen, done = (part.unflatten(0, (MEMBERS, -1)) for part in (observations, act(time, observations)))
        step, goes_on = model.step(seen, done, codes)
        history.append(step := step.map(lambda part: part.flatten(0, 1)))
        observe(step, time < lengths)
        alive.append(alive[-1] * goes_on.flatten() * (time + 1 < lengths))
        observations = step.next_observations
    steps, weights = Transitions(*map(torch.stack, zip(*history, strict=True))), torch.stack(alive[:-1])
    return Rollouts((steps.rewards * weights).double().sum(0), steps, weights)
