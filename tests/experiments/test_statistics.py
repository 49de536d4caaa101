"""The report's statistics and the disentanglement scores, against SciPy and worked examples."""

import itertools
import math
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

from cdcwm_agent.evaluation import disentanglement, scoring
from cdcwm_agent.reporting import statistics
from cdcwm_agent.reporting.figures import covered_ranges


@pytest.mark.parametrize("seed", range(20))
def test_intervals_and_tests_are_scipys(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0, 1, rng.integers(2, 9)), rng.normal(1, 3, rng.integers(2, 9))
    low, high = stats.ttest_1samp(first, 0).confidence_interval(0.95)
    assert statistics.half_interval(first) == pytest.approx((high - low) / 2)
    assert statistics.p_value(first, second) == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)


def test_a_worked_interval():
    assert statistics.half_interval([1, 2, 3]) == pytest.approx(4.3027 / math.sqrt(3), abs=1e-4)
    assert statistics.half_interval([5, 5, 5]) == 0
    assert statistics.half_interval([5]) is None


@pytest.mark.parametrize(
    "scores, best",
    [
        ({"a": [10, 11, 12], "b": [1, 2, 3]}, "a"),
        ({"a": [1, 2, 3], "b": [100, 100, 100]}, "b"),
        ({"a": [10, 11, 12], "b": [1, 2, 3], "c": [9, 10, 12]}, None),
        ({"a": [100], "b": [1, 2, 3]}, None),
        ({"a": [10, 11, 12], "b": [1]}, None),
        ({"a": [0.1, 0.1, 0.1], "b": [0.1, 0.1]}, None),
        ({"a": [10, 11, 12]}, None),
    ],
)
def test_bold_needs_the_t_test(scores, best):
    assert statistics.clear_best(scores) == best


def test_worked_aggregates():
    estimates = statistics.aggregates([[0.0, 0.2, 0.4, 0.6], [0.5, 0.7], [1.0, 1.4]])
    values = {name: estimate.value for name, estimate in estimates.items()}
    assert values == pytest.approx({"Median": 0.6, "IQM": 0.55, "Mean": 0.7, "Optimality gap": 1.1 / 3})


def test_the_bootstrap_is_stratified_as_scipys_is():
    scores = np.random.default_rng(0).normal([[0], [5], [10]], 0.3, (3, 8))
    theirs = stats.bootstrap(
        scores, lambda *each: stats.trim_mean(np.hstack(each), 0.25), method="percentile", rng=0, n_resamples=3000
    )
    _, *ours = statistics.aggregates(scores)["IQM"]
    assert ours == pytest.approx(list(theirs.confidence_interval), abs=0.015)


@pytest.mark.parametrize("scores", [[[0.2], [0.9]], [[0.2, 0.2], [0.9, 0.9]]])
def test_one_seed_or_equal_scores_leave_no_width(scores):
    assert statistics.aggregates(scores)["Mean"] == pytest.approx((0.55, 0.55, 0.55))


def test_training_ranges_part_at_wide_gaps():
    assert covered_ranges(np.array([3, 4, 5, 7, 8, 8])) == [(3, 8)]
    assert covered_ranges(np.array([-10, -9, -8, -1, 0, 1, 8, 9, 10])) == [(-10, -8), (-1, 1), (8, 10)]


@pytest.mark.parametrize(
    "importances, scores",
    [
        (np.eye(3), (1, 1)),
        (np.ones((3, 2)), (0, 0)),
        ([[3, 1], [1, 3]], (0.188722, 0.188722)),
        ([[1, 0], [1, 0], [0, 2]], (1, 0.684535)),
        ([[1], [0]], (None, 1)),
        ([[1, 1]], (0, None)),
        (np.zeros((2, 2)), (None, None)),
    ],
)
def test_worked_dci(importances, scores):
    assert tuple(disentanglement.separation(np.array(importances, float)).values()) == pytest.approx(scores, abs=1e-6)


def infomec_of_a_run(latents, factors):
    """By the way that `evaluate` takes, with one task for each distinct row of `factors`."""
    contexts, tasks = np.unique(factors, axis=0, return_inverse=True)
    datasets = [Mock(storage=Mock(metadata={"context": {"factors": each.tolist()}})) for each in contexts]
    histories = np.stack([latents[tasks == task] for task in range(len(contexts))])
    scores = scoring._disentanglement({"id": histories}, Mock(tasks=lambda split: datasets))["disentanglement"]["id"]
    return tuple(scores[name] for name in ("modularity", "explicitness", "compactness"))


BITS = np.array(list(itertools.product([0, 1], repeat=2)) * 250)


@pytest.mark.parametrize(
    "encode, scores",
    [
        (lambda a, b: (a, a, b), (1, 1, 0.625)),
        (lambda a, b: (2 * a + b, b), (0.5, 1, 0.5)),
        (lambda a, b: (a, b, 0.04 * (2 * a + b) / 3), (1, 1, 1)),  # the last has under a twentieth of the range
        (lambda a, b: (a, 2 * a + (a ^ b)), (0.5, 0.5, 0.5)),  # b is all there, but no straight line finds it
    ],
)
def test_worked_infomec(encode, scores):
    latents = np.stack(encode(*BITS.T), 1) + np.random.default_rng(0).normal(0, 1e-4, (len(BITS), 1))
    assert infomec_of_a_run(latents, BITS) == pytest.approx(scores, abs=0.03)


def test_infomec_of_noisy_latents_follows_their_true_information():
    """One latent is the first bit. The other holds that too, and the second bit under Gaussian noise."""
    first, second = (bits := np.tile(BITS, (10, 1))).T
    noisy = second + np.random.default_rng(0).normal(0, 0.5, len(bits))
    grid = np.linspace(-4, 5, 2000)
    density = stats.norm.pdf(grid, [[0], [1]], 0.5).mean(0)
    kept = (np.trapezoid(-density * np.log(density), grid) - stats.norm.entropy(0, 0.5)) / np.log(2)
    modularity, explicitness, _ = infomec_of_a_run(np.stack([first, 20 * first + noisy], 1) / [1, 20], bits)
    assert modularity == pytest.approx(1 / (1 + kept), abs=0.03)
    assert explicitness == pytest.approx((1 + kept) / 2, abs=0.03)


def test_infomec_of_discrete_latents():
    first, second = BITS.T
    for latents, scores in (((first, first, second), (1, 1, 0.625)), ((first, first ^ second), (None, 0.5, None))):
        measured = disentanglement.infomec(np.stack(latents, 1), BITS, discrete=True)
        assert tuple(measured.values()) == pytest.approx(scores, abs=0.005)


def test_continuous_latents_score_by_how_they_mix_the_factors():
    rng = np.random.default_rng(0)
    factors = rng.integers(4, size=(600, 2)).astype(float)
    apart = factors + 0.03 * rng.normal(size=factors.shape)
    clean, mixed, noise, constant = (
        disentanglement.dci(latents, factors) | disentanglement.infomec(latents, factors)
        for latents in (apart, apart @ [[1, 1], [1, -1]], rng.normal(size=(600, 2)), np.zeros((600, 2)))
    )
    assert min(clean.values()) > 0.9
    assert mixed["informativeness"] > 0.9 and max(mixed["disentanglement"], mixed["modularity"]) < 0.2
    assert noise["informativeness"] < 0.05 and noise["explicitness"] < 0.05
    assert constant["modularity"] is None and constant["disentanglement"] is None
