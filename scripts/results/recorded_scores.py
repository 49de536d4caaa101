"""The recorded runs' scores, for the scripts that write the docs' tables and figures."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from record_results import DISENTANGLEMENT

from cdcwm_agent.evaluation.adaptation import RANDOM, Scale
from cdcwm_agent.evaluation.results import SCORE
from cdcwm_agent.evaluation.standard_error import standard_error
from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.tables import number
from contextual_envs.datasets import floors

SEEDS = 3

Rows = list[list[str]]


class Score(NamedTuple):
    value: float
    error: float | None = None  # its standard error


class Scores:
    """From `record_results.scored`. Without a `preset`, a method has its newest version on each benchmark."""

    def __init__(self, scored: Iterable[tuple[dict[str, Any], dict[str, Any]]], preset: str | None = None) -> None:
        self._preset = preset
        self._values: dict[tuple[str, ...], dict[int, Score]] = defaultdict(dict)
        self._curves: dict[tuple[str, ...], dict[int, list[float]]] = defaultdict(dict)
        self._newest: dict[tuple[str, ...], str] = defaultdict(str)
        for line, entry in scored:
            way = tuple(line[key] for key in ("preset", "benchmark", "method", "protocol", "split"))
            self._newest[way[1:3]] = max(self._newest[way[1:3]], line["preset"])
            for metric, key, factor in (("return", "return", 1), ("success", "success", 100), ("adaptation", SCORE, 1)):
                if entry.get(key) is not None:
                    error = standard_error(entry, key)
                    self._values[*way, metric][line["seed"]] = Score(factor * entry[key], error and factor * error)
            if entry.get(DISENTANGLEMENT) is not None:
                self._values[*way, DISENTANGLEMENT][line["seed"]] = Score(entry[DISENTANGLEMENT])
            if curve := entry.get("returns_by_episode"):
                self._curves[way][line["seed"]] = curve

    def at(self, preset: str | None) -> "Scores":
        other = copy.copy(self)
        other._preset = preset
        return other

    def by_seed(
        self, benchmark: str, method: str, protocol: str = "few_shot", split: str = "id", metric: str = "return"
    ) -> dict[int, Score]:
        return self._values[self._preset or self._newest[benchmark, method], benchmark, method, protocol, split, metric]

    def curves(self, benchmark: str, method: str) -> dict[int, list[float]]:
        """Each seed's returns by episode, under `in_context` on `id`."""
        return self._curves[self._preset or self._newest[benchmark, method], benchmark, method, "in_context", "id"]

    def over_episodes(self, benchmark: str, method: str, span: slice) -> dict[int, Score]:
        return {seed: Score(float(np.mean(curve[span]))) for seed, curve in self.curves(benchmark, method).items()}


def shipped_scale(benchmark: str, split: str) -> Scale:
    means = floors.split_means(benchmark.removeprefix("contextual/").partition("/")[0], split)
    return Scale(ceiling=means.pop("ceiling"), random=means[RANDOM]).floored(means)


def shared_means(parts: list[dict[int, Score]]) -> dict[int, Score]:
    """The mean over the parts, for each seed that all of them have."""

    def mean(seed: int) -> Score:
        values, errors = zip(*(each[seed] for each in parts), strict=True)
        return Score(float(np.mean(values)), None if None in errors else math.hypot(*errors) / len(errors))

    return {seed: mean(seed) for seed in sorted(set.intersection(*map(set, parts)))} if parts else {}


def mean_of(by_seed: dict[int, Score]) -> float:
    return float(np.mean([each.value for each in by_seed.values()]))


def cell(by_seed: dict[int, Score], theirs: float | None = None, digits: int = 0, seeds: int = SEEDS) -> str:
    scores = list(by_seed.values())
    text = number(mean_of(by_seed), digits) if scores else "not run"
    if (half := statistics.half_interval([each.value for each in scores])) is not None:
        text += f" ± {number(half, digits)}"
    elif len(scores) == 1 and scores[0].error is not None:
        text += f", s.e. {number(scores[0].error, digits)}"
    if scores and len(scores) != seeds:
        text += f", {len(scores)} of {seeds} seeds"
    return text if theirs is None else f"{text} (*{number(theirs, digits)}*)"
