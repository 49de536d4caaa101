"""Intervals and tests over seeds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95
RESAMPLES = 5000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def half_interval(scores: Sequence[float]) -> float | None:
    """Of Student's t interval for the mean. One seed gives none."""
    if len(scores) < 2:
        return None
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, len(scores) - 1) * np.std(scores, ddof=1) / np.sqrt(len(scores)))


def p_value(first: Sequence[float], second: Sequence[float]) -> float:
    """Of Welch's two-sided t-test. It is 1 where the scores give the test nothing to go on."""
    return stratified_p_value([first], [second])


def stratified_p_value(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> float:
    """As `p_value`, for two means over the same benchmarks. Each has a sequence of seeds for every benchmark."""
    samples = [*first, *second]
    if min(map(len, samples)) < 2 or not any(map(np.ptp, samples)):
        return 1.0
    seeds = np.array(list(map(len, samples)))
    variances = np.array([np.var(each, ddof=1) for each in samples]) / seeds
    freedom = variances.sum() ** 2 / (variances**2 / (seeds - 1)).sum()  # Welch and Satterthwaite's
    difference = sum(np.mean(ours) - np.mean(theirs) for ours, theirs in zip(first, second, strict=True))
    return float(2 * stats.t.sf(abs(difference) / np.sqrt(variances.sum()), freedom))


def clear_best(scores: Mapping[str, Sequence[float]]) -> str | None:
    """The one with the highest mean, if the t-test tells it from every other."""
    if len(scores) < 2:
        return None
    best = max(scores, key=lambda name: float(np.mean(scores[name])))
    return (
        best if all(p_value(scores[best], scores[name]) < 1 - CONFIDENCE for name in scores if name != best) else None
    )


# From one array of (resample, seed) scores per benchmark to (resample,), as in Agarwal et al. (2021).
AGGREGATES: dict[str, Callable[[list[np.ndarray]], np.ndarray]] = {
    "Median": lambda scores: np.median([each.mean(1) for each in scores], axis=0),
    "IQM": lambda scores: stats.trim_mean(np.hstack(scores), 0.25, axis=1),
    "Mean": lambda scores: np.mean([each.mean(1) for each in scores], axis=0),
    "Optimality gap": lambda scores: np.mean([(1 - each).clip(min=0).mean(1) for each in scores], axis=0),
}


def can_resample(by_benchmark: Sequence[Sequence[float]]) -> bool:
    """A benchmark with one seed would seem to have no noise, and make an interval too narrow."""
    return min(map(len, by_benchmark)) > 1


def aggregates(by_benchmark: Sequence[Sequence[float]]) -> dict[str, Estimate]:
    """Percentile intervals, with seeds resampled within each benchmark."""
    rng, scores = np.random.default_rng(0), [np.array([each], float) for each in by_benchmark]
    resampled = [rng.choice(each[0], (RESAMPLES, each.size)) for each in scores]
    tails = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
    return {
        name: Estimate(float(statistic(scores)[0]), *np.quantile(statistic(resampled), tails).tolist())
        for name, statistic in AGGREGATES.items()
    }
