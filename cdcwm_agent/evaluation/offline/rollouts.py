"""The episodes that an agent would have had in place of logged ones, and what their ends are worth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.offline.logs import Episode, Unit, joined, side_by_side, spread, time_limit
from cdcwm_agent.evaluation.offline.model import MEMBERS, Disturbances, Model
from cdcwm_agent.methods.base import Belief, Inference, Method
from cdcwm_agent.methods.stepping import SteppedBelief

LEAST_MOVE = 0.05  # of an observation's standard deviation within a unit
LEAST_SPREAD = 1e-5  # within a unit, as a share of that over all units. Below it, an entry is constant there.


@dataclass(frozen=True)
class Candidate:
    """The agent that is judged. It may be on a GPU, while the logs and the model stay on the CPU."""

    method: Method
    inference: Inference

    def adapted(self, contexts: Sequence[Sequence[Episode]]) -> "Copies":
        """One copy for each context, which has seen its episodes in order and is then frozen."""
        recent = self.method.problem.recent
        copies = Copies(self.method.belief(len(contexts), self.inference), recent, self.method.device)
        names = [tuple(map(id, context)) for context in contexts]
        distinct = dict(zip(names, contexts, strict=True))
        if type(copies.belief) is SteppedBelief and len(distinct) < len(contexts):  # whose rows can simply be copied
            few = cast(SteppedBelief, self.adapted(list(distinct.values())).belief)
            copies.belief.state = few.state[list(map(list(distinct).index, names))]
            copies.belief.freeze()
            return copies
        seen = {id(episode): episode for context in contexts for episode in context}  # copies share their episodes
        seen = {key: episode.seen_with(recent) for key, episode in seen.items()}
        contexts = [[seen[id(episode)] for episode in context] for context in contexts]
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
    """They take observations that have their own `recent` steps joined."""

    belief: Belief
    recent: Recent
    device: torch.device

    def start_episode(self, which: Tensor) -> None:
        self.belief.start_episode(which.to(self.device))

    def observe(self, step: Transitions, which: Tensor) -> None:
        self.belief.observe(step.map(lambda part: part.to(self.device)), which.to(self.device))

    def act(self, observations: Tensor) -> Tensor:
        actions = self.belief.act(observations.to(self.device), sample=False).cpu()
        if not actions.isfinite().all():
            raise UsageError("The agent has no finite action in a held-out unit. Check that log's units of measure.")
        return self.recent.limited(observations, actions.clamp(-1, 1))


@dataclass(frozen=True)
class Rollouts:
    returns: Tensor  # (copy,)
    steps: Transitions  # (step, copy), of the newest observations
    alive: Tensor  # (step, copy): the chance that the episode lasts that long
    ends: Tensor  # (copy, seen), as the model sees them
    survival: Tensor  # (copy,): the chance that it never terminates


@dataclass(frozen=True)
class LeftBehind:
    worth: Tensor  # (copy,): the next episode's return from the agent's end, minus that from the logged end
    remains: Tensor  # (copy, observation): how far apart those two episodes end, in standard deviations


class Replay:
    """Up to `count` logged episodes of each unit, with their disturbances. Copies are ordered (member, episode).

    A copy has as many steps as its episode. If that terminated, it has until the time limit, and goes on with the
    disturbances of the episodes that followed.
    """

    def __init__(self, model: Model, units: dict[int, Unit], count: int) -> None:
        self.model, self.episodes, places, lengths, stretches = model, [], [], [], []
        spreads = []
        for place, unit in units.items():
            log = [episode.seen_with(model.recent) for episode in unit.rest]
            limit = time_limit(log, otherwise=unit.time_limit or int(model.time_limits[place]))
            steps, firsts = joined(log), torch.tensor([0, *map(len, log)]).cumsum(0)
            spreads.append(model.states(model.recent.newest(steps.observations)).std(0, correction=0))
            for index in spread(len(log), count):
                self.episodes.append(log[index])
                places.append(place)
                lengths.append(limit if log[index].terminated else len(log[index]))
                rows = (firsts[index] + torch.arange(lengths[-1])) % firsts[-1]
                stretches.append(Episode(Transitions(*(part[rows] for part in steps)), False))
        self.places, self.lengths = torch.tensor(places).repeat(MEMBERS), torch.tensor(lengths).repeat(MEMBERS)
        # Units may run at levels that lie far apart, which would make any move within one look small.
        of_episodes = torch.stack(spreads)[[list(units).index(place) for place in places]]
        self._spreads = of_episodes.where(of_episodes > LEAST_SPREAD, 1).repeat(MEMBERS, 1)
        self._codes, (logged, _) = model.codes[:, places], side_by_side(stretches)
        self._disturbances: list[Disturbances] = [
            model.disturbances(Transitions(*(part.expand(MEMBERS, *part.shape) for part in step)), self._codes)
            for step in zip(*logged, strict=True)
        ]
        self._logged = logged.observations.repeat(1, MEMBERS, 1)
        self.starts = self._logged[0]
        self._ends = torch.stack([each.steps.next_observations[-1] for each in self.episodes] * MEMBERS)
        self._lasted = torch.tensor([len(each) for each in self.episodes] * MEMBERS) == self.lengths

    def rolled(self, agent: Copies, starts: Tensor, first: int = 0) -> Rollouts:
        """From step `first` on. The plant keeps the past that `starts` have, while the agent begins with none."""
        state, seen = starts, agent.recent.first(self.model.recent.newest(starts))
        history, alive, survival = [], [], torch.ones(len(starts))
        agent.start_episode(self.lengths > 0)
        for time, disturbances in enumerate(self._disturbances[first:], first):
            actions, goes_on = agent.act(seen), time < self.lengths
            states, done = (part.unflatten(0, (MEMBERS, -1)) for part in (state, actions))
            step, survives = self.model.step(states, done, self._codes, disturbances)
            step = step.map(lambda part: part.flatten(0, 1))
            before, after = map(self.model.recent.newest, (state, step.next_observations))
            following = agent.recent.after(seen, actions, after)
            agent.observe(Transitions(seen, actions, step.rewards, following), goes_on)
            history.append(Transitions(before, actions, step.rewards, after))
            alive.append(survival * goes_on)
            survival = torch.where(goes_on, survival * survives.flatten(), survival)
            state, seen = torch.where(goes_on[:, None], step.next_observations, state), following
        steps, weights = Transitions(*map(torch.stack, zip(*history, strict=True))), torch.stack(alive)
        return Rollouts((steps.rewards * weights).double().sum(0), steps, weights, state, survival)

    def left_behind(self, agent: Candidate, contexts: Sequence[Sequence[Episode]], tried: Rollouts) -> LeftBehind:
        """The agent runs one more episode from its own end, and one from the logged end, under the same disturbances.

        Where episodes follow one another, this worth and the gain add up to the gain of running the agent for good.
        """
        model, chance = self.model, tried.survival * self._lasted
        if not chance.any():
            return LeftBehind(chance.double(), torch.zeros(len(chance), model.size))
        # What the agent does not move, such as a clock, starts over. `first` gives its earlier values the same mark.
        moves = self._apart(tried.ends, self._ends).abs().T @ chance / chance.sum()
        is_unmoved = (moves < LEAST_MOVE) & (torch.arange(model.size) < model.head.continuous_size)
        starts_over = model.recent.first(is_unmoved.float()) > 0
        # The model has never seen a past at an episode's opening, and there would miss the actions still under way.
        first = min(model.recent.length, len(self._logged) - 1)
        ours, logged = (
            self.rolled(agent.adapted(contexts), torch.where(starts_over, self._logged[first], ends), first)
            for ends in (tried.ends, self._ends)
        )
        return LeftBehind(
            chance * (ours.returns - logged.returns), chance[:, None] * self._apart(ours.ends, logged.ends)
        )

    def _apart(self, first: Tensor, second: Tensor) -> Tensor:
        ours, theirs = (self.model.states(self.model.recent.newest(each)) for each in (first, second))
        return (ours - theirs) / self._spreads
