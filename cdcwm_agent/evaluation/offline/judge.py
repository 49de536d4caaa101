"""A model of a benchmark's held-out units, in which any number of agents can be tried."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import minari
import numpy as np
import torch

from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.independence import acting
from cdcwm_agent.evaluation.offline import confounding, logs, rollouts, support
from cdcwm_agent.evaluation.offline.evidence import Evidence, summary
from cdcwm_agent.evaluation.offline.model import MEMBERS, fitted, inferred_codes, prediction_errors
from cdcwm_agent.evaluation.offline.rollouts import Candidate

SEED = 0  # and not the run's, so that agents trained on the same data meet the same model and the same luck
FEWEST_UPDATES, MOST_UPDATES, STEPS_PER_UPDATE, CODE_UPDATES = 1000, 6000, 8, 60
ROLLOUT_STEPS, FEWEST_ROLLOUTS, MOST_ROLLOUTS = 150_000, 2, 12  # the rollouts are for each unit and member
MOST_COPIES, MOST_DONORS = 300, 10
UNLOGGED_CAUSE = (
    "The logs show an unlogged cause: something that no column holds moved both the actions and what followed them, "
    "and the model credits the actions with its effect. Add what the controller saw to the observations, or what "
    "earlier actions left behind."
)
LATE_EFFECTS = (
    "Actions take effect steps later, and the model sees only the latest, so the estimate may be far off. Add the "
    "recent actions to the observations."
)
UNDECLARED = (
    "The estimate and its interval hold only if the logged controller saw nothing that the observations lack, which "
    "logs cannot prove. If that is so, repeat the import with --controller-saw-only-these, or set "
    f"`{logs.SAW_ONLY_THESE}` to true in each Minari dataset's metadata. If not, add what it saw."
)

Datasets = Sequence[minari.MinariDataset]


class CannotJudgeError(UsageError):
    """These logs, or this method, allow no offline estimate."""


class Judge:
    """`spaces` give observations in the agents' units. Without `updates`, their number follows the size of the logs."""

    def __init__(self, splits: Mapping[str, Datasets], training: Datasets, spaces: Spaces, updates: int | None) -> None:
        self.spaces, share = spaces, logs.MOST_STEPS // sum(map(len, splits.values()))
        self.units: list[logs.Unit] = []
        self.places: dict[str, range] = {}  # of each split's units
        self.left_out: list[str] = []
        for split, datasets in splits.items():
            found = [logs.held_out_unit(dataset, spaces, share) for dataset in datasets]
            self.left_out += [unit.dataset for unit in found if not unit.context]
            first = len(self.units)
            self.units += [unit for unit in found if unit.context]
            self.places |= {split: range(first, len(self.units))} if len(self.units) > first else {}
        if not self.units:
            raise CannotJudgeError(
                "Each held-out log is one episode, and an offline estimate needs one to adapt on and others to judge "
                "on. Import the logs with --episode or --horizon."
            )
        judged = {unit.dataset for unit in self.units}
        held_out = [dataset for datasets in splits.values() for dataset in datasets if dataset.id in judged]
        training = [dataset for dataset in training if dataset.id not in judged]
        others = logs.training_logs(training, spaces)
        self._unlogged = confounding.unlogged(logs.openings(held_out, spaces), logs.openings(training, spaces))
        self._withheld = [LATE_EFFECTS] * (self._unlogged == "delay")
        self._withheld += [UNDECLARED] * (not logs.is_declared(itertools.chain(training, *splits.values())))
        rests = [unit.rest for unit in self.units]
        steps = sum(len(episode) for log in (*rests, *others) for episode in log)
        self.updates = updates or min(max(steps // STEPS_PER_UPDATE, FEWEST_UPDATES), MOST_UPDATES)
        self._is_brief = self.updates < FEWEST_UPDATES
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(SEED)
            self.model = fitted(rests, others, self.updates, spaces.observation_coding.counts)
            self._prediction_errors = list(self._predictions([each for log in others or rests for each in log]))
            self._familiarity = [support.Familiarity(rest, self.model.states) for rest in rests]
            self._replay_errors = [
                rollouts.replay_error(self.model, place, unit.context) for place, unit in enumerate(self.units)
            ]

    def findings(self, agent: Candidate) -> dict[str, dict[str, Any]]:
        """By split: the `summary` of all its units, and under "units" that of each."""
        found = {}
        for split, places in self.places.items():
            doubts = [f"The model had only {self.updates} updates. Give more as --model-updates."] * self._is_brief
            doubts += ["These units are not held out: the agent may have been trained on them."] * (split == "train")
            doubts += [UNLOGGED_CAUSE] * (self._unlogged == "cause")
            with acting(agent.method, SEED):
                evidence = list(self._evidence(agent, places))
            found[split] = summary(evidence, doubts, self._withheld) | {
                "units": [_about(each.unit) | summary([each], doubts, self._withheld) for each in evidence]
            }
        return found

    def _donors(self, place: int) -> list[int]:
        """Other units of the same split, spread over it."""
        others = [other for places in self.places.values() if place in places for other in places if other != place]
        return [others[index] for index in logs.spread(len(others), MOST_DONORS)]

    def _predictions(self, everyone: logs.Log) -> Iterator[dict[str, float]]:
        """Having no context is having the one code that best fits `everyone`."""
        contexts = [*(unit.context for unit in self.units), everyone]
        codes = inferred_codes(self.model, contexts, min(self.updates // 10 + 1, CODE_UPDATES))
        for place, unit in enumerate(self.units):
            own, none, *others = prediction_errors(self.model, unit.rest, codes[:, [place, -1, *self._donors(place)]])
            yield {"own": own, "none": none} | ({"other": float(np.mean(others))} if others else {})

    def _evidence(self, agent: Candidate, places: range) -> Iterator[Evidence]:
        horizon = int(self.model.time_limits.max())
        affordable = 0 if self._is_brief else ROLLOUT_STEPS // (len(self.units) * MEMBERS * horizon)
        count = min(max(affordable, FEWEST_ROLLOUTS), MOST_ROLLOUTS)
        at_once = MOST_COPIES // (MEMBERS * count)
        for group in (places[first : first + at_once] for first in range(0, len(places), at_once)):
            tried = dict(self._tried(agent, group, count))
            gaps = support.action_distances(agent, [self.units[place] for place in group])
            distances = self.spaces.action_distances(gaps.numpy())
            copies = torch.arange(MEMBERS * len(group) * count).view(MEMBERS, len(group), count)
            for place, its, distance in zip(group, copies.unbind(1), distances, strict=True):
                own = tried["own"].of_copies(its.flatten())
                yield Evidence(
                    self.units[place],
                    {context: each.returns[its].numpy() for context, each in tried.items()},
                    self._replay_errors[place],
                    self._prediction_errors[place],
                    distance,
                    self._familiarity[place].unfamiliar_share(own.steps, own.alive),
                )

    def _tried(self, agent: Candidate, group: range, count: int) -> Iterator[tuple[str, rollouts.Rollouts]]:
        """Copies are ordered (member, unit, rollout). Each kind of context meets the same starts and the same noise."""
        copies = [
            (place, MEMBERS * turn + member) for member in range(MEMBERS) for place in group for turn in range(count)
        ]
        orders = {place: torch.randperm(len(self.units[place].rest)).tolist() for place in group}
        starts = [self.units[place].rest[_cycled(orders[place], turn)] for place, turn in copies]
        own = [self.units[place].context for place, _ in copies]
        contexts: dict[str, list[list[logs.Episode]]] = {"own": own, "none": [[] for _ in copies]}
        if all(donors := [self._donors(place) for place, _ in copies]):
            contexts["other"] = [
                self.units[_cycled(its, turn)].context for its, (_, turn) in zip(donors, copies, strict=True)
            ]
        places, seed = torch.tensor([place for place, _ in copies]), int(torch.randint(2**31, ()))
        for name, given in contexts.items():
            adapted = agent.adapted(given)
            torch.manual_seed(seed)
            yield name, rollouts.of_agent(self.model, places, starts, adapted)


def _cycled(values: Sequence[int], turn: int) -> int:
    return values[turn % len(values)]


def _about(unit: logs.Unit) -> dict[str, Any]:
    sizes = {"context_episodes": len(unit.context), "judged_episodes": len(unit.rest)}
    return {"unit": unit.name, "dataset": unit.dataset} | sizes
