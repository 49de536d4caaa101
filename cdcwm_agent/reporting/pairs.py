"""A test for each pair of methods that are ranked together."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.scores import Place
from cdcwm_agent.reporting.tables import number

LOWEST_SHOWN = 0.001


class Pair(NamedTuple):
    difference: float  # the first method's mean, less the second's
    p_value: float | None  # corrected for the number of tested pairs
    uncorrected_p_value: float | None
    probability_of_improvement: float  # that a run of the first beats one of the second

    @property
    def is_told_apart(self) -> bool:
        return self.p_value is not None and self.p_value < 1 - statistics.CONFIDENCE


def pairs(places: Sequence[Place]) -> dict[tuple[str, str], Pair]:
    """By two names, in either order. A pair whose seeds show no spread has no test."""
    every = list(itertools.combinations(places, 2))
    tested = {
        (first.name, second.name): statistics.p_value(first.seeds, second.seeds)
        for first, second in every
        if statistics.show_spread([*first.seeds, *second.seeds])
    }
    corrected, found = dict(zip(tested, statistics.holm(list(tested.values())), strict=True)), {}
    for first, second in every:
        names, difference = (first.name, second.name), first.mean - second.mean
        p_values = corrected.get(names), tested.get(names)
        improves = statistics.probability_of_improvement(first.seeds, second.seeds)
        found[names] = Pair(difference, *p_values, improves)
        found[second.name, first.name] = Pair(-difference, *p_values, 1 - improves)
    return found


def p_text(p_value: float | None) -> str:
    return "–" if p_value is None else f"< {LOWEST_SHOWN}" if p_value < LOWEST_SHOWN else number(p_value, 3)
