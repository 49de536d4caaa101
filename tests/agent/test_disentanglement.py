"""DCI and InfoMEC, against worked examples and z whose relation to the tasks is known."""

import itertools

import numpy as np
import pytest
from scipy import stats

from cdcwm_agent.evaluation.disentanglement import dci, infomec, separation

BITS = np.array(list(itertools.product([0, 1], repeat=2)) * 250)
GRID = np.array(list(itertools.product(range(5), range(4))), float)


def scores(z, factors, steps=20):
    """From one z and one row of factors for each task. Within a task, z hardly moves."""
    latents = z.repeat(steps, 0) + 0.01 * z.std() * np.random.default_rng(0).normal(size=(len(z) * steps, z.shape[1]))
    return dci(latents, factors.repeat(steps, 0)) | infomec(latents, factors.repeat(steps, 0))


@pytest.mark.parametrize(
    "importances, expected",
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
def test_worked_dci(importances, expected):
    assert tuple(separation(np.array(importances, float)).values()) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "encode, modularity, compactness",
    [
        (lambda a, b: (a, a, b), 1, 0.625),
        (lambda a, b: (2 * a + b, b), 0.5, 0.5),
        (lambda a, b: (a, b, 0.04 * (2 * a + b) / 3), 1, 1),  # the last has under a twentieth of the range
    ],
)
def test_worked_infomec(encode, modularity, compactness):
    latents = np.stack(encode(*BITS.T), 1) + np.random.default_rng(0).normal(0, 1e-4, (len(BITS), 1))
    expected = {"modularity": modularity, "explicitness": None, "compactness": compactness}  # four tasks are too few
    assert infomec(latents, BITS) == pytest.approx(expected, abs=0.03)


def test_modularity_of_noisy_latents_follows_their_true_information():
    """One latent is the first bit. The other holds that too, and the second bit under Gaussian noise."""
    first, second = (bits := np.tile(BITS, (10, 1))).T
    noisy = second + np.random.default_rng(0).normal(0, 0.5, len(bits))
    density = stats.norm.pdf(grid := np.linspace(-4, 5, 2000), [[0], [1]], 0.5).mean(0)
    kept = (np.trapezoid(-density * np.log(density), grid) - stats.norm.entropy(0, 0.5)) / np.log(2)
    modularity = infomec(np.stack([first, first + noisy / 20], 1), bits)["modularity"]
    assert modularity == pytest.approx(1 / (1 + kept), abs=0.03)


def test_a_random_z_for_each_task_tells_nothing():
    rng = np.random.default_rng(0)
    for factors in (GRID, rng.uniform(size=(20, 2))):
        found = [scores(rng.normal(size=(20, size)), factors) for size in (2, 5, 16)]
        for name in ("informativeness", "explicitness", "modularity", "compactness"):
            assert np.mean([each[name] or 0 for each in found]) < 0.1, name
    assert found[0]["modularity"] is None and found[0]["tasks"] == 20


def test_z_scores_by_how_it_mixes_the_factors():
    clean, mixed, constant = (scores(z, GRID) for z in (GRID, GRID @ [[1, 0.7], [0.8, -1]], 0 * GRID))
    assert min(clean.values()) > 0.9
    assert mixed["explicitness"] > 0.99 and max(mixed["disentanglement"], mixed["modularity"]) < 0.3
    assert constant["modularity"] is None and constant["disentanglement"] is None and constant["informativeness"] == 0


def test_accuracy_is_the_share_of_the_variance_that_z_holds():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(200, 1))
    assert scores(factors + rng.normal(size=(200, 1)), factors, 12)["explicitness"] == pytest.approx(0.5, abs=0.1)
