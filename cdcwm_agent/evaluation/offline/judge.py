"""A model of a benchmark's held-out units, in which any number of agents can be tried."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import minari
import numpy as np
import torch

from cdcwm_agent.data.history import predictive_length
from cdcwm_agent.data.recent import Recent
from cdcwm_agent.data.spaces import Spaces
from cdcwm_agent.data.store import Transitions
from cdcwm_agent.errors import UsageError
from cdcwm_agent.evaluation.independence import acting
from cdcwm_agent.evaluation.offline import advice, confounding, logs, support
from cdcwm_agent.evaluation.offline.evidence import UNCLEAR, Evidence, summary
from cdcwm_agent.evaluation.offline.model import MEMBERS, fitted, inferred_codes, prediction_errors
from cdcwm_agent.evaluation.offline.rollouts import Candidate, Replay
from contextual_envs.datasets.storage import is_simulated

SEED = 0  # and not the run's, so that agents trained on the same data meet the same model and the same luck
FEWEST_UPDATES, USUAL_UPDATES, MOST_UPDATES, STEPS_PER_UPDATE, CODE_UPDATES = 1000, 3000, 6000, 8, 60
ROLLOUT_STEPS, FEWEST_REPLAYED, MOST_REPLAYED = 150_000, 5, 60  # episodes of each unit, for every member
MOST_COPIES, MOST_DONORS = 600, 10
UNLOGGED_CAUSE = (
    "The logs show an unlogged cause: something that no column holds moved both the actions and what followed them, "
    "and the model credits the actions with its effect. Add what the controller saw to the observations, or what "
    "earlier actions left behind."
)
LATE_EFFECTS = (
    "Actions take effect later than the model's recent steps reach, so the estimate may be far off. Add what earlier "
    "actions left behind to the observations."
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
        rests = [unit.rest for unit in self.units]
        is_built = all(is_simulated(dataset.storage.metadata) for dataset in held_out)  # and so shows its whole state
        length = 0 if is_built else predictive_length(logs.as_store([*rests, *others]), spaces.plant.known)
        self.recent = Recent.of(spaces, length)
        self._openings = logs.openings(held_out, spaces)
        self._unlogged = confounding.unlogged(self._openings, logs.openings(training, spaces), self.recent)
        self._withheld = [LATE_EFFECTS] * (self._unlogged == "delay")
        self._withheld += [UNDECLARED] * (not logs.is_declared(itertools.chain(training, *splits.values())))
        steps = sum(len(episode) for log in (*rests, *others) for episode in log)
        with torch.random.fork_rng(devices=[]):
            fits = []
            for length in [updates] if updates else _lengths(steps):
                torch.manual_seed(SEED)
                fits.append(fitted(rests, others, length, spaces.observation_coding.counts, self.recent))
            self.model, self.updates, _ = min(fits, key=lambda fit: fit.error)
            self._is_brief = self.updates < FEWEST_UPDATES
            self._prediction_errors = list(self._predictions([each for log in others or rests for each in log]))
            self._familiarity = [support.Familiarity(rest, self.model.states) for rest in rests]
            self._replays = {split: list(self._replayed(places)) for split, places in self.places.items()}

    def findings(self, agent: Candidate, action_names: Sequence[str]) -> dict[str, dict[str, Any]]:
        """By split: the `summary` of all its units, what to log next, and under "units" the `summary` of each."""
        found = {}
        for split, replays in self._replays.items():
            doubts = [f"The model had only {self.updates} updates. Give more as --model-updates."] * self._is_brief
            doubts += ["These units are not held out: the agent may have been trained on them."] * (split == "train")
            doubts += [UNLOGGED_CAUSE] * (self._unlogged == "cause")
            with acting(agent.method, SEED):
                evidence = [each for replay in replays for each in self._evidence(agent, replay)]
            entry = found[split] = summary(evidence, doubts, self._withheld)
            entry["next_logs"] = None
            if entry["verdict"] == UNCLEAR and entry["gain_interval"][0] <= 0 <= entry["gain_interval"][1]:
                dithers = confounding.dithers([self._openings[place] for place in self.places[split]])
                entry["next_logs"] = advice.next_logs(evidence, entry["gain"], dithers, self.spaces, action_names)
            entry["units"] = [_about(each.unit) | summary([each], doubts, self._withheld) for each in evidence]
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

    def _replayed(self, places: range) -> Iterator[Replay]:
        """In groups of units that are small enough to run side by side."""
        horizon = max(int(self.model.time_limits.max()), *(unit.time_limit or 0 for unit in self.units))
        affordable = 0 if self._is_brief else ROLLOUT_STEPS // (len(self.units) * MEMBERS * horizon)
        count = min(max(affordable, FEWEST_REPLAYED), MOST_REPLAYED)
        at_once = MOST_COPIES // (MEMBERS * count)
        for first in range(0, len(places), at_once):
            yield Replay(self.model, {place: self.units[place] for place in places[first : first + at_once]}, count)

    def _evidence(self, agent: Candidate, replay: Replay) -> Iterator[Evidence]:
        places, contexts = replay.places.unique().tolist(), self._contexts(replay.places.tolist())
        tried = {name: replay.rolled(agent.adapted(given), replay.starts) for name, given in contexts.items()}
        own, left = tried["own"], replay.left_behind(agent, contexts["own"], tried["own"])
        logged = np.array([episode.total_reward for episode in replay.episodes])
        gaps = support.action_distances(agent, [self.units[place] for place in places])
        for place, distance in zip(places, self.spaces.action_distances(gaps.numpy()), strict=True):
            its = (replay.places == place).nonzero().view(MEMBERS, -1)
            steps = Transitions(*(part[:, its.flatten()] for part in own.steps))
            yield Evidence(
                self.units[place],
                logged[its[0].numpy()],
                {context: each.returns[its].numpy() for context, each in tried.items()},
                left.worth[its].numpy(),
                float(left.remains[its].mean((0, 1)).abs().max()),
                self._prediction_errors[place],
                distance,
                self._familiarity[place].unfamiliar_share(steps, own.alive[:, its.flatten()]),
            )

    def _contexts(self, places: list[int]) -> dict[str, list[list[logs.Episode]]]:
        """For copies in those units. Every member meets the same donor in the same episode."""
        contexts = {"own": [self.units[place].context for place in places]}
        contexts["none"] = [[] for _ in places]
        if all(donors := [self._donors(place) for place in places[: len(places) // MEMBERS]]):
            contexts["other"] = [self.units[its[turn % len(its)]].context for turn, its in enumerate(donors)] * MEMBERS
        return contexts


def _lengths(steps: int) -> list[int]:
    """The numbers of updates to try. A longer fit learns a small log's noise, or else its finer detail."""
    updates = min(steps // STEPS_PER_UPDATE, MOST_UPDATES)
    return [updates] if updates >= USUAL_UPDATES else [FEWEST_UPDATES, USUAL_UPDATES]


def _about(unit: logs.Unit) -> dict[str, Any]:
    sizes = {"context_episodes": len(unit.context), "judged_episodes": len(unit.rest)}
    return {"unit": unit.name, "dataset": unit.dataset} | sizes
